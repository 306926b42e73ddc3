"""Reach an env's attributes through its wrappers. These run in the worker, as `Runner.apply`'s function."""

from typing import Any


def get_attribute(env: Any, name: str) -> Any:
    return env.get_wrapper_attr(name) if hasattr(env, "get_wrapper_attr") else getattr(env, name)


def call_attribute(env: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Gymnasium's `call`: a method's result, or any other attribute's value."""
    attribute = get_attribute(env, name)
    return attribute(*args, **kwargs) if callable(attribute) else attribute


def set_attribute(env: Any, name: str, value: Any) -> None:
    if hasattr(env, "set_wrapper_attr"):
        env.set_wrapper_attr(name, value)
        return
    # A PettingZoo wrapper forwards reads but not writes, so find the layer that has the attribute.
    layer = env
    while layer is not None and name not in dir(layer):
        inner = getattr(layer, "__dict__", {})
        layer = inner.get("env", inner.get("aec_env"))
    setattr(getattr(env, "unwrapped", env) if layer is None else layer, name, value)


def has_attribute(env: Any, name: str) -> bool:
    try:
        get_attribute(env, name)
    except AttributeError:
        return False
    return True


def is_wrapped(env: Any, wrapper: type) -> bool:
    while env is not None and not isinstance(env, wrapper):
        env = getattr(env, "__dict__", {}).get("env")
    return env is not None
