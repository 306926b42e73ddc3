"""Turns a game's rules into numba-cuda kernels, and torch's memory into their arrays."""

import dis
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from numba import config, cuda
from numba.extending import is_jitted
from torch import Tensor

from parenv.envs.jit.batch import Phase
from parenv.errors import require_extra
from parenv.gpus import check_usable

SIMULATED = bool(config.ENABLE_CUDASIM)  # type: ignore[attr-defined]
"""Whether NUMBA_ENABLE_CUDASIM=1 is set. The rules then run as Python, on the host's memory."""


def open_device(name: object) -> torch.device:
    """Check that a CUDA device can be used, and return the torch device for the worlds' tensors."""
    if SIMULATED:
        return torch.device("cpu")
    device = torch.device(str(name))
    check_usable(device)
    require_extra("cuda", "numba_cuda")
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)


@cache
def kernel_of(phase: Callable[..., None]) -> Any:
    """Return a CUDA kernel in which each of `count` threads calls the rule `phase(index, *arguments)`."""
    function = _device_function(phase)

    def kernel(count: int, arguments: tuple[Any, ...]) -> None:
        index: int = cuda.grid(1)  # type: ignore[call-arg]
        if index < count:
            function(index, *arguments)

    return cuda.jit(kernel)


def as_array(memory: Tensor, like: np.ndarray) -> Any:
    """Wrap `memory`, without a copy, as a kernel's array with the shape and dtype of `like`, structured or not."""
    if SIMULATED:
        return np.ndarray(like.shape, like.dtype, memory.numpy()).view(np.recarray if like.dtype.names else np.ndarray)
    layout = {"shape": like.shape, "typestr": like.dtype, "data": (memory.data_ptr(), False), "version": 2}
    with torch.cuda.device(memory.device):  # Numba takes whichever context is current
        return cuda.from_cuda_array_interface(layout, owner=memory, sync=False)


def launcher(phases: Sequence[Phase], arguments: tuple[Any, ...], device: torch.device) -> Callable[[], None]:
    """Compile a game's phases, and return a function that queues them for one step."""
    kernels = [(kernel_of(phase), count) for phase, count in phases]
    if SIMULATED:
        return partial(_simulate, kernels, arguments)
    from parenv.envs.jit.cuda.launcher import Launcher  # It needs numba-cuda, which `open_device` has checked for.

    return Launcher(kernels, arguments, device)


def _simulate(kernels: Sequence[tuple[Any, int]], arguments: tuple[Any, ...]) -> None:
    for kernel, count in kernels:
        kernel[count, 1](count, arguments)


@cache
def _device_function(rule: Any) -> Any:
    """Compile a rule's own code as a device function, along with every rule that it names."""
    source: FunctionType = rule.py_func
    used, names = _names(source.__code__, "LOAD_GLOBAL"), _names(source.__code__, "LOAD_ATTR", "LOAD_METHOD")
    scope = {name: _for_device(it, names) if name in used else it for name, it in source.__globals__.items()}
    cells = tuple(CellType(_for_device(cell.cell_contents, names)) for cell in source.__closure__ or ())
    function = FunctionType(source.__code__, scope, source.__name__, source.__defaults__, cells)
    return cuda.jit(function, device=True, **({} if SIMULATED else {"forceinline": True}))


def _for_device(value: Any, names: frozenset[str]) -> Any:
    if is_jitted(value):
        return _device_function(value)
    if isinstance(value, ModuleType):  # as in `rules.fly`
        used = {name: member for name, member in vars(value).items() if name in names}
        if any(map(is_jitted, used.values())):
            value = ModuleType(value.__name__)
            vars(value).update({name: _for_device(member, frozenset()) for name, member in used.items()})
    return value


def _names(code: CodeType, *operations: str) -> frozenset[str]:
    """Return the names that some operations read. A field may have a rule's name, so the operation matters."""
    names = frozenset(each.argval for each in dis.get_instructions(code) if each.opname in operations)
    return names.union(*(_names(each, *operations) for each in code.co_consts if isinstance(each, CodeType)))
