import pytest

from uploads import Project


@pytest.fixture
def project(local_cluster, tmp_path):
    return Project(local_cluster, tmp_path)
