"""The decorators that compile a game's code with Numba."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

from parenv.jit.cache import cached

RULE_OPTIONS: dict[str, Any] = {"forceinline": True, "no_cfunc_wrapper": True, "_nrt": False, "error_model": "numpy"}

Function = TypeVar("Function", bound=Callable[..., Any])


def rule(function: Function) -> Function:
    """Compile a scalar helper. Inlined, and with no reference counts on its arrays, it is three times as fast."""
    return numba.njit(function, **RULE_OPTIONS)  # type: ignore[return-value]


def kernel(function: Function) -> Function:
    """Compile a loop over worlds, which releases the GIL and is cached on disk."""
    return cached(numba.njit(function, nogil=True, error_model="numpy"))
