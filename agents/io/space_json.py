"""Spaces as JSON, so that a saved policy needs no pickle."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces


def to_json(space: Space) -> dict[str, Any]:
    """Describe a space as JSON data, or raise `ValueError` if its kind is not supported."""
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "parts": [[_key_to_json(key), to_json(part)] for key, part in space.spaces.items()]}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "parts": [to_json(part) for part in space.spaces]}
    common = {"shape": [int(side) for side in space.shape or ()], "dtype": np.dtype(space.dtype).name}
    if isinstance(space, spaces.Box):
        layout = {} if _layout(space) is None else {"layout": _layout(space)}
        return {"kind": "Box", "low": _brief(space.low), "high": _brief(space.high), **common, **layout}
    if isinstance(space, spaces.Discrete):
        return {"kind": "Discrete", "n": int(space.n), "start": int(space.start), **common}
    if isinstance(space, spaces.MultiDiscrete):
        return {"kind": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist(), **common}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "MultiBinary", **common}
    raise ValueError(f"{space} cannot be saved")


def from_json(data: dict[str, Any]) -> Space:
    """Rebuild a space from the result of `to_json`."""
    match data["kind"]:
        case "Dict":
            return spaces.Dict([(_key_from_json(key), from_json(part)) for key, part in data["parts"]])
        case "Tuple":
            return spaces.Tuple(from_json(part) for part in data["parts"])
        case "Box":
            low, high = (np.full(data["shape"], data[bound], data["dtype"]) for bound in ("low", "high"))
            box = spaces.Box(low, high, dtype=data["dtype"])
            vars(box).update({key: data[key] for key in data.keys() & {"layout"}})
            return box
        case "Discrete":
            narrow = {} if data["dtype"] == "int64" else {"dtype": data["dtype"]}  # Older Gymnasiums take none.
            return spaces.Discrete(data["n"], start=data["start"], **narrow)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["n"], data["dtype"], start=data["start"])
        case "MultiBinary":
            return spaces.MultiBinary(data["shape"])
    raise ValueError(f"unknown kind of space {data['kind']!r}")


def difference(one: Space, other: Space, ordered: bool = False) -> tuple[str, str] | None:
    """Describe each of two spaces where their values do not mean the same, or return None if they do.

    The parts of a `Dict` are paired by key, and must also come in the same order if `ordered`. A `Box` may have text in
    an attribute `layout` that says what its numbers are. If both have that, it must be equal.
    """
    pairs: Any = ()
    if isinstance(one, spaces.Dict) and isinstance(other, spaces.Dict) and one.keys() == other.keys():
        if ordered and list(one.keys()) != list(other.keys()):
            return f"keys in the order {list(one.keys())}", f"{list(other.keys())}"
        pairs = ((part, other[key]) for key, part in one.items())
    elif isinstance(one, spaces.Tuple) and isinstance(other, spaces.Tuple) and len(one) == len(other):
        pairs = zip(one, other, strict=True)
    elif one != other and not (type(one) is type(other) is spaces.MultiBinary and one.shape == other.shape):
        return f"space {one}", str(other)
    elif len({_layout(one), _layout(other)} - {None}) == 2:
        return f"layout {_layout(one)}", str(_layout(other))
    return next(filter(None, (difference(left, right, ordered) for left, right in pairs)), None)


def _layout(space: Space) -> str | None:
    return layout if isinstance(layout := getattr(space, "layout", None), str) else None


def _key_to_json(key: Any) -> Any:
    if isinstance(key, tuple):
        return list(map(_key_to_json, key))
    key = key.item() if isinstance(key, np.generic) else key
    if not isinstance(key, str | int | float | None):
        raise ValueError(f"a Dict space with the key {key!r} cannot be saved; use text, numbers or tuples of them")
    return key


def _key_from_json(key: Any) -> Any:
    return tuple(map(_key_from_json, key)) if isinstance(key, list) else key


def _brief(bounds: np.ndarray) -> Any:
    """Return the bounds as a list, or as one number if they are all the same."""
    return bounds.flat[0].item() if bounds.size and (bounds == bounds.flat[0]).all() else bounds.tolist()
