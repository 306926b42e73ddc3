"""The spaces that a model works in, and the arrays that a nested space is made of."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor

from parenv.agents.device import on_device
from parenv.batch.rows import mask_width

MIN_IMAGE_SIDE = 20
ARRAY_SPACES = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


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
        for key, part in parts_of(space):
            yield from leaves(part, None if value is None else value[key])
    elif isinstance(space, ARRAY_SPACES):
        yield space, value
    else:
        raise ValueError(f"a network cannot take {space}; wrap the env so that it observes arrays of a fixed size")


def parts_of(space: spaces.Dict | spaces.Tuple) -> Iterable[tuple[Any, Space]]:
    """Return the key or the position of each part of a nested space, together with the part."""
    return space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)


def unusable_parts(space: Space, path: str = "") -> list[str]:
    """Name the parts of an observation space that no network takes, such as text, as in "['mission']"."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return [name for key, part in parts_of(space) for name in unusable_parts(part, f"{path}[{key!r}]")]
    return [] if isinstance(space, ARRAY_SPACES) else [path]


def usable(space: Space) -> Space:
    """Return an observation space without its `unusable_parts`, unless that would leave nothing.

    `leaves` reads whole observations by the result. So a part of a `Tuple` leaves an empty one in its place.
    """
    if not unusable_parts(space):
        return space
    return kept if (kept := _pruned(space)) is not None and any(True for _ in leaves(kept)) else space


def _pruned(space: Space) -> Space | None:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, kept) for key, part in parts_of(space) if (kept := _pruned(part)) is not None])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(spaces.Tuple(()) if (kept := _pruned(part)) is None else kept for part in space)
    return space if isinstance(space, ARRAY_SPACES) else None


def take(space: Space, batch: Any, index: Any) -> Any:
    """Return the samples at `index` of a batch from `space`."""
    return nest(space, (np.asarray(part)[index] for _, part in leaves(space, batch)))


def put(space: Space, batch: Any, index: Any, samples: Any) -> Any:
    """Return a copy of a batch from `space`, with `samples` at `index`."""
    parts = [part.copy() for _, part in leaves(space, batch)]
    for part, (_, given) in zip(parts, leaves(space, samples), strict=True):
        part[index] = given
    return nest(space, iter(parts))


def batch_size(space: Space, batch: Any) -> int:
    """Return the number of observations, or raise `ValueError` unless they are a batch from `space`."""
    try:
        shapes = [(leaf.shape, np.shape(part)) for leaf, part in leaves(space, batch)]
    except (LookupError, TypeError):
        raise ValueError(f"act takes a batch of observations from {space}") from None
    for wanted, given in shapes:
        if not given or given != (*shapes[0][1][:1], *(wanted or ())):
            hint = "for one observation, add a first axis"
            raise ValueError(f"act takes a batch of observations of shape {wanted}, but got the shape {given}; {hint}")
    return shapes[0][1][0]


def total_mask_width(space: Space) -> int:
    """Return the length of an action space's mask. The masks of a nested space's parts are joined end to end."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(total_mask_width(part) for _, part in parts_of(space))
    return mask_width(space)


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
