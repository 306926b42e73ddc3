"""Nested state as JSON and a flat set of tensors, so that keeping it needs no pickle."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor


def flatten(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    """JSON for `value`. Its arrays are not copied, and go into `tensors` under names that begin with `name`."""
    if isinstance(value, Tensor):
        tensors[name] = value
        return {"tensor": name}
    if isinstance(value, np.ndarray):
        tensors[name] = torch.from_numpy(np.require(value, requirements=["C", "W"]))
        return {"array": name}
    if isinstance(value, Mapping):  # as pairs, since an optimiser's keys are numbers
        return {
            "dict": [
                [flatten(key, name, tensors), flatten(item, f"{name}/{key!r}", tensors)] for key, item in value.items()
            ]
        }
    if isinstance(value, list | tuple):
        items = [flatten(item, f"{name}/{index}", tensors) for index, item in enumerate(value)]
        return {"tuple": items} if isinstance(value, tuple) else items
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, int | float | str | None):
        raise TypeError(
            f"a checkpoint cannot hold {value!r:.80}, at {name}; keep numbers, text, arrays and tensors, in lists, "
            "tuples and dictionaries"
        )
    return value


def unflatten(data: Any, tensors: Mapping[str, Tensor]) -> Any:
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
