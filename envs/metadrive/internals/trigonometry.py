"""Makes MetaDrive build the same map on every processor.

The last bit of a sine or an arctangent depends on the processor and the C library. NumPy's `arctan`, for example, has
its own code for AVX-512. MetaDrive magnifies that bit: it samples a lane at whole metres, so a lane of
10.000000000000002 m gets one more sample than a lane of 10 m, and it wraps an angle just past pi to -pi. A correctly
rounded function has only one possible result, as does the rest of MetaDrive's arithmetic.
"""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any
from unittest import mock

import mpmath
import numpy as np

PRECISION = 128
"""The number of bits to which a result is computed, before it is rounded to a float's 53."""


@contextlib.contextmanager
def correctly_rounded_trigonometry() -> Iterator[None]:
    """Within this context, the MetaDrive modules that are already imported use correctly rounded trigonometry."""
    precise = mpmath.MPContext()
    precise.prec = PRECISION
    replacements = {
        "math": _Overlay(math, sin=precise.sin, cos=precise.cos, atan2=precise.atan2),
        "np": _Overlay(np, arctan=precise.atan, arctan2=precise.atan2),
    }
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("metadrive.")]
    with contextlib.ExitStack() as patches:
        for module in modules:
            for name, overlay in replacements.items():
                if vars(module).get(name) is overlay.module:
                    patches.enter_context(mock.patch.object(module, name, overlay))
        yield


class _Overlay:
    """A view of a module in which some functions of scalars are computed by mpmath."""

    def __init__(self, module: ModuleType, **functions: Callable[..., Any]) -> None:
        self.module = module
        for name, precise in functions.items():
            setattr(self, name, _rounded(precise, getattr(module, name)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.module, name)


def _rounded(precise: Callable[..., Any], original: Callable[..., float]) -> Callable[..., float]:
    def function(*args: float) -> float:
        # mpmath has no negative zero. IEEE 754 fixes the result for a zero, so the original function is safe there.
        return original(*args) if 0 in args else float(precise(*map(float, args)))

    return function
