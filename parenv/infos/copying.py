"""Copies what an env returns, before that env or another in its process can change it."""

import contextlib
import sys
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np

IMMUTABLE = frozenset({int, float, bool, str, bytes, type(None), *np.sctypeDict.values()} - {np.void, np.object_})


def copy_info(info: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return a dictionary that shares nothing changeable with `info`."""
    copied = {**info}
    for key, value in copied.items():
        if type(value) not in IMMUTABLE:
            copied[key] = copy_value(value)
    return copied


def copy_value(value: Any) -> Any:
    """Return a deep copy, with shortcuts for the usual types. What cannot be copied, such as a lock, is passed on."""
    kind = type(value)
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.copy()
    if kind in IMMUTABLE:
        return value
    if kind is dict:
        return copy_info(value)
    if kind is list or kind is tuple:
        return kind(map(copy_value, value))
    if (torch := sys.modules.get("torch")) and kind is getattr(torch, "Tensor", None):
        return value.clone()
    with contextlib.suppress(Exception):
        return deepcopy(value)
    if isinstance(value, Mapping):
        return copy_info(value)
    return value
