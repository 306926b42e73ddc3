"""Settings from a TOML file, whose keys are the flags' names."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from parenv.options import suggestion
from parenv.tools.target import number

_WORDS = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    Path: "a path",
    NoneType: '"none"',
}


def read(path: Path) -> dict[str, Any]:
    """Return a TOML file's settings, with underscores for dashes in keys, and None for the value "none"."""
    try:
        return _tidy(tomllib.loads(path.read_text("utf-8-sig"), parse_float=number), path)
    except OSError as error:
        raise type(error)(f"cannot read the settings in {path} ({error.strerror}); check the path") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        example = 'a setting is one line, such as agent = "c51", steps = 1e6 or hidden = [64, 64]'
        raise ValueError(f"{path} is not valid TOML: {error}; {example}") from None


def typed(settings: Mapping[str, Any], hints: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Convert each setting to the type of its flag, or raise `ValueError` for an unknown key or a wrong type."""
    found = {}
    for key, value in settings.items():
        if key not in hints:
            flat = "; put each setting at the top, above any [table]" if isinstance(value, dict) else ""
            hint = suggestion(key, hints) or flat or "; --help lists them"
            raise ValueError(f"{path} has the unknown key {key!r}{hint}")
        try:
            found[key] = _convert(value, hints[key], path)
        except TypeError:
            raise ValueError(f"{key} in {path} must be {_describe(hints[key])}, not {value!r}") from None
    return found


def _tidy(table: Mapping[str, Any], path: Path) -> dict[str, Any]:
    tidied = {}
    for key, value in table.items():
        if (name := key.replace("-", "_")) in tidied:
            raise ValueError(f"{path} sets {name} twice, with - and with _; remove one")
        tidied[name] = None if value in ("none", "None") else value
    return tidied


def _convert(value: Any, hint: Any, path: Path) -> Any:
    origin, options = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):  # Every union is of one type and None.
        return None if value is None and "none" not in get_args(options[0]) else _convert(value, options[0], path)
    if origin is Literal and (word := "none" if value is None else value) in options:
        return word
    if origin is dict and isinstance(value, dict):
        return _tidy(value, path)
    if origin is tuple:
        items = value if isinstance(value, list) else [value]
        kinds = options[:1] * len(items) if ... in options else options
        if len(kinds) == len(items):
            return tuple(_convert(item, kind, path) for item, kind in zip(items, kinds, strict=True))
    if hint is Path and isinstance(value, str):
        return Path(value).expanduser()
    if hint is str and type(value) is int:  # This allows env = 2048.
        return str(value)
    is_whole = isinstance(value, float) and value.is_integer()
    if type(value) is hint or (hint is float and type(value) is int) or (hint is int and is_whole):
        return hint(value)
    raise TypeError


def _describe(hint: Any) -> str:
    origin, options = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return " or ".join(map(_describe, options))
    if origin is Literal:
        return "one of " + ", ".join(f'"{option}"' for option in options)
    return (
        "a table" if origin is dict else "a list, such as [64, 64]" if origin is tuple else _WORDS.get(hint, str(hint))
    )
