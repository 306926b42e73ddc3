import pytest
import torch


@pytest.fixture(autouse=True)
def one_thread():
    """Use one thread, so that a seeded run gives the same numbers on any number of cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
