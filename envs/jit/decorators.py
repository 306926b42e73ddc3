"""The decorators that compile a game's code with Numba.

A *rule* is a scalar function that runs on a CPU or a GPU. A *kernel* is a loop over worlds that Python calls.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

from parenv.jit.cache import cached

RULE_OPTIONS: dict[str, Any] = {"forceinline": True, "no_cfunc_wrapper": True, "_nrt": False, "error_model": "numpy"}

Function = TypeVar("Function", bound=Callable[..., Any])


def rule(function: Function) -> Function:
    """Compile a scalar function. It is inlined and counts no references to arrays, which makes it three times as fast.

    Without reference counts, a rule can neither allocate an array nor return one.
    """
    return numba.njit(function, **RULE_OPTIONS)  # type: ignore[return-value]


def kernel(function: Function) -> Function:
    """Compile a loop over worlds. It releases the GIL, and its machine code is cached on disk."""
    return cached(numba.njit(function, nogil=True, error_model="numpy"))
