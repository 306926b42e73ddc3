"""Parses an env's name and arguments from the command line."""

import ast
import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from parenv.options import suggestion

SHORT_NAMES = {
    "2048": "parenv/2048-v0",
    "flappy": "parenv/FlappyBird-v0",
    "drive": "parenv/Drive-v0",
    "metadrive": "parenv.envs.metadrive:parallel_env",
}
ENV_HELP = f"{', '.join(SHORT_NAMES)}, a Gymnasium id, module:id, or module:factory"


def resolve(name: str) -> str | Callable[[], Any]:
    """Return the Gymnasium id that a name or "module:id" stands for, or the factory that "module:factory" names."""
    name = SHORT_NAMES.get(name, name)
    module_name, _, attribute = name.partition(":")
    if not attribute:
        return name
    if os.getcwd() not in sys.path:  # As with `python -m`, the user's own files are then found.
        sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name.removesuffix(".py"))
    except ModuleNotFoundError as error:
        raise ImportError(
            f"cannot import {module_name} ({error}); install it, or run from the folder it is in"
        ) from None
    except TypeError as error:  # `register_game` raises this.
        place = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"][-1]
        raise ImportError(f"cannot import {module_name}: {error} ({place.filename}, line {place.lineno})") from None
    if not attribute.isidentifier():
        return attribute
    factory = getattr(module, attribute, None)
    if not callable(factory):
        raise ValueError(f"{module_name} has no function or class {attribute!r}{suggestion(attribute, dir(module))}")
    return factory


def resolve_call(text: str, flag: str) -> Callable[[Any], Any]:
    """Return a function of one argument, from "module:name" or "module:name(more, key=value)" with literal values."""
    name, bracket, rest = text.strip().partition("(")
    usage = f"{flag} takes module:name, or module:name(4, key='value') with literal values, not {text!r}"
    try:
        call = ast.parse(f"f({rest}" if bracket else "f()", mode="eval").body
        if not (
            isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and name.partition(":")[2].isidentifier()
        ):
            raise ValueError
        more = [ast.literal_eval(each) for each in call.args]
        named = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
    except (ValueError, SyntaxError):
        raise ValueError(usage) from None
    function: Any = resolve(name)
    try:
        inspect.signature(function).bind(None, *more, **named)
    except TypeError as error:
        raise ValueError(f"{flag} {text} cannot be called ({error}); give its arguments, as in {name}(key=4)") from None
    return partial(_call, function, more, named)


def _call(function: Callable[..., Any], more: list[Any], named: dict[str, Any], first: Any) -> Any:
    return function(first, *more, **named)


def keywords(pairs: Iterable[str]) -> dict[str, Any]:
    """Parse KEY=VALUE pairs. A value is a Python literal, or true or false, or else text."""
    found = {}
    for pair in pairs:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not (key and equals):
            raise ValueError(f"an env's argument is KEY=VALUE, such as max_episode_steps=200, not {pair!r}")
        try:
            value = ast.literal_eval(text.capitalize() if text.lower() in ("true", "false", "none") else text)
        except (ValueError, SyntaxError):
            value = float(text) if text in ("inf", "-inf") else text
        found[key.replace("-", "_")] = number(text) if isinstance(value, float) and "(" not in text else value
    return found


def number(text: str) -> int | float:
    """Parse a float, except that a whole number with an exponent, such as 1e6, becomes an int."""
    value = float(text)
    return int(value) if "e" in text.lower() and value.is_integer() else value
