"""How the agents' own Numba kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

from parenv.jit.cache import cached

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Sums may be reordered, which lets them use SIMD, but NaN is still NaN."""
    return cached(numba.njit(function, error_model="numpy", fastmath={"reassoc", "contract"}))
