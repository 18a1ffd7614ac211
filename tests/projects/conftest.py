import pytest

from uploads import Project, three_workers


@pytest.fixture(scope="session")
def local_cluster():
    with three_workers() as cluster:
        yield cluster


@pytest.fixture
def project(local_cluster, tmp_path):
    return Project(local_cluster, tmp_path)
