"""All that parenv asks of numba-cuda: rules bound again for the GPU, and launched on torch's memory and stream."""

import dis
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from numba import config, cuda
from numba.extending import is_jitted
from torch import Tensor

from parenv.errors import require_extra

THREADS_PER_BLOCK = 128
SIMULATED = bool(config.ENABLE_CUDASIM)  # type: ignore[attr-defined]
"""By NUMBA_ENABLE_CUDASIM=1. The rules then run as Python, on the host's memory."""


def open_device(name: object) -> torch.device:
    """Where the worlds' tensors are to be."""
    if SIMULATED:
        return torch.device("cpu")
    device = torch.device(str(name))
    if (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"torch {torch.__version__} finds no device '{device}' here; use device='cpu'")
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


def launch(tick: Callable[..., None], count: int, arguments: Sequence[Any], device: torch.device) -> None:
    """Queue a tick behind torch's own work, and return at once. A CUDA graph can capture it."""
    blocks = -(-count // THREADS_PER_BLOCK)
    if SIMULATED:
        kernel_of(tick)[count, 1](count, tuple(arguments))
        return
    with torch.cuda.device(device), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")  # a small batch leaves most of a GPU idle, as its user knows
        stream = cuda.external_stream(torch.cuda.current_stream(device).cuda_stream)
        kernel_of(tick)[blocks, THREADS_PER_BLOCK, stream](count, tuple(arguments))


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
