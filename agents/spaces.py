"""The spaces that a model works in, and the arrays that a nested space is made of."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor

from parenv.agents.device import on_device

MIN_IMAGE_SIDE = 20


class Spaces(NamedTuple):
    """`Spaces` holds the spaces that one group's model works in."""

    observation: Space
    action: Space
    state: Space | None = None
    """The space of the world's state, if a central critic sees it."""

    @property
    def inputs(self) -> Space:
        """The space of everything that the model sees. The observation's leaves come first."""
        return self.observation if self.state is None else spaces.Tuple((self.observation, self.state))


def leaves(space: Space, value: Any = None) -> Iterator[tuple[Space, Any]]:
    """Yield each array space inside `space`, depth first, together with its part of `value`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from leaves(part, None if value is None else value[key])
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield space, value
    else:
        raise ValueError(f"a network cannot take {space}; wrap the env so that it observes arrays of a fixed size")


def nest(space: Space, parts: Iterator[Any]) -> Any:
    """Arrange `parts` in the dictionaries and tuples of `space`. This is the inverse of `leaves`."""
    if isinstance(space, spaces.Dict):
        return {key: nest(part, parts) for key, part in space.spaces.items()}
    return tuple(nest(part, parts) for part in space.spaces) if isinstance(space, spaces.Tuple) else next(parts)


def stored_dtype(leaf: Space) -> np.dtype:
    """Return the dtype that a leaf is stored in. Bytes stay bytes, and the rest become float32 or int64."""
    dtype = np.dtype(leaf.dtype)
    return dtype if dtype.itemsize == 1 else np.dtype(np.float32 if dtype.kind == "f" else np.int64)


def stored_torch_dtype(leaf: Space) -> torch.dtype:
    """Return `stored_dtype` as a torch dtype."""
    return getattr(torch, stored_dtype(leaf).name)


def to_tensors(space: Space, batch: Any, device: torch.device) -> list[Tensor]:
    """Convert a batch from `space` to one tensor [batch, *shape] for each leaf, in its stored dtype."""
    return [on_device(np.require(part, stored_dtype(leaf), "C"), device) for leaf, part in leaves(space, batch)]


def is_image(leaf: Space) -> bool:
    """Tell whether a leaf is a `Box` with the shape of an image."""
    shape = leaf.shape or ()
    return isinstance(leaf, spaces.Box) and len(shape) in (2, 3) and sorted(shape)[-2] >= MIN_IMAGE_SIDE
