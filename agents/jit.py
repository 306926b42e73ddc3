"""How the agents' own Numba kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Sums may be reordered, which lets them use SIMD, but NaN is still NaN."""
    return numba.njit(function, cache=True, error_model="numpy", fastmath={"reassoc", "contract"})  # type: ignore[return-value]
