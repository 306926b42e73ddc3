"""Where the networks run."""

import contextlib
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from parenv.gpus import check_usable, why_unusable


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """Return the named device, or raise `ValueError` if it does not work. "auto" is a working CUDA GPU or the CPU."""
    if name == "auto":
        return fastest_device(is_light=lambda: False)[0]
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise ValueError(f"device must be 'auto', 'cpu', 'mps', 'cuda' or 'cuda:N', not {name!r}") from None
    if device.type == "cuda":
        check_usable(device)
    elif device.index or not (device.type == "cpu" or (device.type == "mps" and torch.backends.mps.is_available())):
        raise ValueError(f"torch {torch.__version__} finds no device '{device}' here; use 'auto' or 'cpu'")
    return device


def fastest_device(is_light: Callable[[], bool]) -> tuple[torch.device, str]:
    """Choose the device for "auto", and give the reason if that leaves a GPU unused.

    Light work stays on the CPU, where it takes less time than launching it on a GPU would. MPS is never chosen: it
    compiles and keeps a graph for each shape, and the sizes of minibatches depend on the data (pytorch#181213).
    """
    cpu, gpu = torch.device("cpu"), torch.device("cuda")
    if not torch.cuda.device_count():
        return cpu, "MPS is used only with device='mps'" if torch.backends.mps.is_available() else ""
    if is_light():
        return cpu, "the network is too small to gain from the GPU"
    if problem := why_unusable(gpu):
        reason = f"the GPU cannot be used: {problem}"
        warnings.warn(f"device='auto' takes the CPU, because {reason}", stacklevel=1)
        return cpu, reason
    return gpu, ""


def on_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Return an array as a tensor. It is copied if torch cannot use it as it is, as with a negative stride."""
    if array.flags.writeable and min(array.strides, default=0) >= 0:
        tensor = torch.from_numpy(array)
    else:
        tensor = torch.from_numpy(array.copy())
    return tensor if device.type == "cpu" else tensor.to(device)


@contextlib.contextmanager
def tensor_float_32() -> Iterator[None]:
    """Let a GPU multiply float32 matrices in TF32, which rounds their inputs to ten bits and uses its tensor cores."""
    earlier = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = earlier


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
