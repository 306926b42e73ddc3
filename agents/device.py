"""Where the networks run."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch
from gymnasium.vector import VectorEnv


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """ "auto" is CUDA if there is one, else MPS, else the CPU."""
    available = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    if name == "auto":
        return torch.device(next(kind for kind, count in available.items() if count))
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise ValueError(f"device must be 'auto', 'cpu', 'mps', 'cuda' or 'cuda:N', not {name!r}") from None
    if (device.index or 0) >= available.get(device.type, 0):
        raise ValueError(f"torch {torch.__version__} finds no device '{device}' here; use 'auto' or 'cpu'")
    return device


class Whereabouts:
    """Notices when a module's tensors move or are frozen, as `share_memory`, `to` and `requires_grad_` have them do."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        self._note()

    def changed(self) -> bool:
        """Since it was last asked."""
        if changed := self._marks != [(each.data_ptr(), each.requires_grad) for each in self._tensors]:
            self._note()
        return changed

    def _note(self) -> None:
        self._tensors = [*self._module.parameters(), *self._module.buffers()]
        self._marks = [(each.data_ptr(), each.requires_grad) for each in self._tensors]


def on_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.to(device)


def leave_cores_to(envs: VectorEnv) -> contextlib.AbstractContextManager[None]:
    """Torch's idle threads spin, on the very cores that the workers need next."""
    return one_thread(getattr(envs.unwrapped, "num_workers", 1) > 1)


@contextlib.contextmanager
def one_thread(wanted: bool) -> Iterator[None]:
    if not wanted or (threads := torch.get_num_threads()) == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
