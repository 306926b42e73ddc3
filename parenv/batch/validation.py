"""Fit a value to a shape and dtype, or say why it does not fit. Nothing is broadcast, wrapped round or cut off."""

from typing import Any

import numpy as np

from parenv.errors import ContractError


class SpaceMismatchError(Exception):
    """The message continues "an observation ..." or "actions ..."."""

    def __init__(self, problem: str, index: int | None = None) -> None:
        super().__init__(problem)
        self.index = index
        """Along the first axis, where one item is at fault."""


def validate_array(value: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """`value` as an array that can be stored as `dtype`. Only floats may lose precision."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise SpaceMismatchError(f"that NumPy cannot read as one array ({error})", _odd_one(value, shape)) from None
    if array.dtype.kind not in "biuf":
        if array.dtype.hasobject and array.ndim and (plain := np.array(array.tolist())).dtype.kind in "biuf":
            return validate_array(plain, shape, dtype)
        raise SpaceMismatchError(f"of type {array.dtype if isinstance(value, np.ndarray) else type(value).__name__}")
    if array.shape != shape:
        raise SpaceMismatchError(f"of shape {array.shape}")
    if array.dtype != dtype and dtype.kind != "f":
        with np.errstate(invalid="ignore"):
            changed = array.astype(dtype) != array
        if changed.any():
            where = np.argwhere(np.atleast_1d(changed))[0]
            raise SpaceMismatchError(f"with the value {np.atleast_1d(array)[tuple(where)]}", int(where[0]))
    return array


def as_reward(value: Any) -> float:
    """A reward that is not a plain number, such as an array or a tensor with one element."""
    try:
        number = value.item() if hasattr(value, "item") else np.asarray(value).item()
        if not isinstance(number, str | bytes):
            return float(number)
    except (TypeError, ValueError, RuntimeError):
        pass
    raise ContractError(f"returned the reward {value!r}, but a reward is one number.")


def _odd_one(items: Any, shape: tuple[int, ...]) -> int | None:
    """The first item of a ragged list that is not of shape `shape[1:]`."""
    for index, item in enumerate(items if isinstance(items, list | tuple) else ()):
        try:
            if np.shape(item) != shape[1:]:
                return index
        except (ValueError, TypeError, RuntimeError):
            return index
    return None
