"""Nested state as JSON and a flat set of tensors, so that keeping it needs no pickle."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor


def flatten(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    """Return JSON data for `value`. Its arrays go into `tensors`, uncopied, under names that begin with `name`."""
    if isinstance(value, Tensor):
        tensors[name] = value
        return {"tensor": name}
    if isinstance(value, np.ndarray):
        tensors[name] = torch.from_numpy(np.require(value, requirements=["C", "W"]))
        return {"array": name}
    if isinstance(value, Mapping):  # It is stored as pairs, since an optimizer's keys are numbers.
        pairs = [[flatten(key, name, tensors), flatten(value[key], f"{name}/{key!r}", tensors)] for key in value]
        return {"dict": pairs}
    if isinstance(value, list | tuple):
        items = [flatten(item, f"{name}/{index}", tensors) for index, item in enumerate(value)]
        return {"tuple": items} if isinstance(value, tuple) else items
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, int | float | str | None):
        hint = "keep numbers, text, arrays and tensors, in lists, tuples and dictionaries"
        raise TypeError(f"a checkpoint cannot hold {value!r:.80}, at {name}; {hint}")
    return value


def unflatten(data: Any, tensors: Mapping[str, Tensor]) -> Any:
    """Rebuild a value from the result of `flatten` and its tensors."""
    match data:
        case {"tensor": name}:
            return tensors[name]
        case {"array": name}:
            return tensors[name].numpy()
        case {"dict": pairs}:
            return {unflatten(key, tensors): unflatten(item, tensors) for key, item in pairs}
        case {"tuple": items}:
            return tuple(unflatten(items, tensors))
        case list():
            return [unflatten(item, tensors) for item in data]
    return data
