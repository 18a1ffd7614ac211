import pytest
import torch


@pytest.fixture(autouse=True)
def _one_thread():
    """On a busy machine, threads that wait for each other make small operations many times slower."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
