import pytest
import torch


@pytest.fixture(autouse=True)
def scratch_folder_and_one_thread(tmp_path, monkeypatch):
    """Programs write into their working directory, and the stored runs were trained on one thread."""
    monkeypatch.chdir(tmp_path)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
