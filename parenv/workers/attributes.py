"""Reads and writes an env's attributes through its wrappers. Workers run these functions in `Runner.apply`."""

from typing import Any


def get_attribute(env: Any, name: str) -> Any:
    """Return an attribute of the outermost wrapper that has it."""
    return env.get_wrapper_attr(name) if hasattr(env, "get_wrapper_attr") else getattr(env, name)


def call_attribute(env: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Return a method's result, or any other attribute's value, as Gymnasium's `call` does."""
    attribute = get_attribute(env, name)
    return attribute(*args, **kwargs) if callable(attribute) else attribute


def set_attribute(env: Any, name: str, value: Any) -> None:
    """Set an attribute on the outermost wrapper that has it."""
    if hasattr(env, "set_wrapper_attr"):
        env.set_wrapper_attr(name, value)
        return
    # A PettingZoo wrapper forwards reads but not writes, so find the layer that has the attribute.
    layer = env
    while layer is not None and name not in dir(layer):
        inner = getattr(layer, "__dict__", {})
        layer = inner.get("env", inner.get("aec_env"))
    setattr(getattr(env, "unwrapped", env) if layer is None else layer, name, value)
