"""Page-locks the shared rows, so that a GPU can fetch observations from them while the host goes on."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from parenv.errors import require_extra


def cuda_runtime() -> Any:
    """Return torch's binding of the CUDA runtime, or raise `ValueError` if there is no GPU."""
    require_extra("train", "torch")
    import torch

    if not torch.cuda.is_available():
        raise ValueError(f"torch {torch.__version__} finds no device 'cuda' here; leave pin_memory out")
    return torch.cuda.cudart()


def pin(memory: Any, owner: object, runtime: Any) -> Callable[[], object]:
    """Page-lock `memory`, and keep it mapped, until the returned function is called or `owner` is collected."""
    span = np.frombuffer(memory, np.uint8)
    if code := int(runtime.cudaHostRegister(span.ctypes.data, span.nbytes, 0)):
        raise OSError(f"CUDA could not pin {span.nbytes:,} bytes (error {code}); leave pin_memory out")
    unpin = weakref.finalize(owner, lambda: runtime.cudaHostUnregister(span.ctypes.data))
    unpin.atexit = False  # CUDA may have shut down by then
    return unpin
