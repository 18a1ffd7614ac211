import pytest

from uploads import three_workers


@pytest.fixture(scope="session")
def local_cluster():
    with three_workers() as cluster:
        yield cluster
