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
"""By NUMBA_ENABLE_CUDASIM=1. The rules then run as Python, on the host's memory."""


def open_device(name: object) -> torch.device:
    """Where the worlds' tensors are to be."""
    if SIMULATED:
        return torch.device("cpu")
    device = torch.device(str(name))
    check_usable(device)
    require_extra("cuda", "numba_cuda")
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)


@cache
def kernel_of(tick: Callable[..., None]) -> Any:
    """A thread for each world or row, which calls the rule `tick(index, *arguments)`."""
    rebound = _rebound(tick)

    def kernel(count: int, arguments: tuple[Any, ...]) -> None:
        index: int = cuda.grid(1)  # type: ignore[call-arg]
        if index < count:
            rebound(index, *arguments)

    return cuda.jit(kernel)


def as_array(memory: Tensor, like: np.ndarray) -> Any:
    """`memory` itself, as a kernel's array with the shape and dtype of `like`, which may be structured."""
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
def _rebound(rule: Any) -> Any:
    """A device function with a rule's own code, in which every rule that it names is a device function too."""
    source: FunctionType = rule.py_func
    used, names = _names(source.__code__, "LOAD_GLOBAL"), _names(source.__code__, "LOAD_ATTR", "LOAD_METHOD")
    scope = source.__globals__ | {
        name: _for_device(it, names) for name, it in source.__globals__.items() if name in used
    }
    cells = tuple(CellType(_for_device(cell.cell_contents, names)) for cell in source.__closure__ or ())
    function = FunctionType(source.__code__, scope, source.__name__, source.__defaults__, cells)
    return cuda.jit(function, device=True, **({} if SIMULATED else {"forceinline": True}))


def _for_device(value: Any, names: frozenset[str]) -> Any:
    if is_jitted(value):
        return _rebound(value)
    if isinstance(value, ModuleType):  # as in `rules.fly`
        used = {name: member for name, member in vars(value).items() if name in names}
        if any(map(is_jitted, used.values())):
            value = ModuleType(value.__name__)
            vars(value).update({name: _for_device(member, frozenset()) for name, member in used.items()})
    return value


def _names(code: CodeType, *operations: str) -> frozenset[str]:
    """A field may have a rule's name, so globals and attributes must be told apart."""
    own = frozenset(each.argval for each in dis.get_instructions(code) if each.opname in operations)
    return own.union(*(_names(each, *operations) for each in code.co_consts if isinstance(each, CodeType)))
