"""How the agents' own Numba kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

from parenv.jit.cache import cached

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile and cache `function` with Numba. Sums may be reordered so that they use SIMD, but NaN is still NaN."""
    return cached(numba.njit(function, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"}))
