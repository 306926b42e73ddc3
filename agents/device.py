"""Choosing the device that the networks run on, and copying arrays to it and back."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.vector import VectorEnv, VectorWrapper

from parenv.batch.protocol import DeviceVectorEnv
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
    is_usable = array.flags.writeable and min(array.strides, default=0) >= 0
    tensor = torch.from_numpy(array if is_usable else array.copy())
    return tensor if device.type == "cpu" else tensor.to(device)


class _OnHost(VectorWrapper):
    """This wrapper copies the results of envs on a GPU into NumPy arrays."""

    def reset(self, **arguments: Any) -> Any:
        return _as_numpy(self.env.reset(**arguments))

    def step(self, actions: Any) -> Any:
        return _as_numpy(self.env.step(actions))


def on_host(envs: VectorEnv) -> VectorEnv:
    """Return `envs` in a form that gives NumPy arrays, whichever device the worlds are on."""
    if isinstance(envs, DeviceVectorEnv):
        return _OnHost(envs)
    if isinstance(getattr(envs, "unwrapped", None), DeviceVectorEnv):
        raise ValueError("agents step a game on a GPU directly, past any vector wrapper; drop it, or use device='cpu'")
    return envs


def _as_numpy(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_numpy(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_as_numpy, value))
    return value.to("cpu", copy=True).numpy() if isinstance(value, torch.Tensor) else value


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
    """Limit torch to one thread if `envs` has several workers or threads, on whose cores its idle ones would spin."""
    return one_thread(getattr(envs.unwrapped, "num_workers", 1) > 1 or envs.metadata.get("num_threads", 1) > 1)


@contextlib.contextmanager
def one_thread(wanted: bool) -> Iterator[None]:
    """Limit torch to one thread within the block, if `wanted`."""
    if not wanted or (threads := torch.get_num_threads()) == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
