"""Checks that a value fits a shape and a dtype. Nothing is broadcast, wrapped around or truncated to make it fit."""

from typing import Any

import numpy as np

from parenv.errors import ContractError

MULTI_AGENT_HINT = 'If its dictionaries are by agent, set its metadata["multi_agent"] = True.'


class SpaceMismatchError(Exception):
    """A value does not fit its space. The message continues "an observation ..." or "actions ..."."""

    def __init__(self, problem: str, index: int | None = None) -> None:
        super().__init__(problem)
        self.index = index
        """The index, along the first axis, of the item that is at fault, if there is just one."""


def validate_array(value: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return `value` as an array that `dtype` can hold, or raise `SpaceMismatchError`. Only floats may be rounded."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise SpaceMismatchError(
            f"that NumPy cannot read as one array ({error})", _first_misshapen(value, shape)
        ) from None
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
    """Convert a reward to a float. It may be a number, or an array or a tensor with one element."""
    try:
        number = value.item() if hasattr(value, "item") else np.asarray(value).item()
        if not isinstance(number, str | bytes):
            return float(number)
    except (TypeError, ValueError, RuntimeError):
        pass
    hint = f" {MULTI_AGENT_HINT}" if isinstance(value, dict) else ""
    raise ContractError(f"returned the reward {value!r}, but a reward is one number.{hint}")


def describe_value(value: object) -> str:
    """Name a value's type, for an error message."""
    if isinstance(value, tuple):
        return f"({', '.join(type(item).__name__ for item in value)})"
    return "None" if value is None else f"a value of type {type(value).__name__}"


def _first_misshapen(items: Any, shape: tuple[int, ...]) -> int | None:
    """Return the index of the first item of a ragged list whose shape is not `shape[1:]`."""
    for index, item in enumerate(items if isinstance(items, list | tuple) else ()):
        try:
            if np.shape(item) != shape[1:]:
                return index
        except (ValueError, TypeError, RuntimeError):
            return index
    return None
