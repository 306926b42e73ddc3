"""Spaces as JSON, so that a saved policy needs no pickle."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces


def to_json(space: Space) -> dict[str, Any]:
    """Describe a space as JSON data, or raise `ValueError` if its kind is not supported."""
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "parts": [[key, to_json(part)] for key, part in space.spaces.items()]}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "parts": [to_json(part) for part in space.spaces]}
    common = {"shape": [int(side) for side in space.shape or ()], "dtype": np.dtype(space.dtype).name}
    if isinstance(space, spaces.Box):
        return {"kind": "Box", "low": _brief(space.low), "high": _brief(space.high), **common}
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
            return spaces.Dict([(key, from_json(part)) for key, part in data["parts"]])
        case "Tuple":
            return spaces.Tuple(from_json(part) for part in data["parts"])
        case "Box":
            low, high = (np.full(data["shape"], data[bound], data["dtype"]) for bound in ("low", "high"))
            return spaces.Box(low, high, dtype=data["dtype"])
        case "Discrete":
            narrow = {} if data["dtype"] == "int64" else {"dtype": data["dtype"]}  # Older Gymnasiums take none.
            return spaces.Discrete(data["n"], start=data["start"], **narrow)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["n"], data["dtype"], start=data["start"])
        case "MultiBinary":
            return spaces.MultiBinary(data["shape"])
    raise ValueError(f"unknown kind of space {data['kind']!r}")


def same(one: Space, other: Space) -> bool:
    """Tell whether two spaces are equal. Unlike `==`, it matches `MultiBinary(2)` with `MultiBinary([2])`."""
    return one == other or to_json(one) == to_json(other)


def _brief(bounds: np.ndarray) -> Any:
    """Return the bounds as a list, or as one number if they are all the same."""
    return bounds.flat[0].item() if bounds.size and (bounds == bounds.flat[0]).all() else bounds.tolist()
