"""Reads and writes an env's attributes through its wrappers. Workers run these functions in `Runner.apply`."""

from typing import Any

import numpy as np


def get_attribute(env: Any, name: str) -> Any:
    """Return an attribute of the outermost wrapper that has it."""
    if hasattr(type(env), "get_wrapper_attr"):
        return env.get_wrapper_attr(name)
    try:
        return getattr(env, name)
    except AttributeError:  # Some of PettingZoo's wrappers forward nothing, and none forwards a private name.
        return getattr(_owner(env, name), name)


def call_attribute(env: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Return a method's result, or any other attribute's value, as Gymnasium's `call` does."""
    attribute = get_attribute(env, name)
    if not callable(attribute):
        return attribute
    result = attribute(*args, **kwargs)
    return result.copy() if type(result) is np.ndarray else result  # The next env may draw on the same canvas.


def set_attribute(env: Any, name: str, value: Any) -> None:
    """Set an attribute on the outermost wrapper that has it."""
    if hasattr(type(env), "set_wrapper_attr"):
        env.set_wrapper_attr(name, value)
    else:
        setattr(_owner(env, name), name, value)


def _owner(env: Any, name: str) -> Any:
    """Return the outermost layer of a multi-agent env that has an attribute of its own, or else the unwrapped env."""
    layer = env
    while layer is not None and name not in dir(layer):
        inner = getattr(layer, "__dict__", {})
        layer = inner.get("env", inner.get("aec_env"))
    return getattr(env, "unwrapped", env) if layer is None else layer
