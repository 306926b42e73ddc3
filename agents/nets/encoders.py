"""Encoders turn observations, as envs give them, into the floats that networks take."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from parenv.agents.config import AgentConfig
from parenv.agents.nets.normalizers import LIMIT, RunningMeanStd
from parenv.agents.spaces import is_image, leaves, stored_dtype

MAX_LEVELS, MAX_CELLS = 32, 512
"""A small Box of small integers, such as a board, is treated as categories."""
MAX_CATEGORIES = 2**24
IMAGE_STRIDE = 7
"""The statistics of images come from one sample in this many, since all would cost as much as an epoch does."""


class Encoder(nn.Module):
    """An encoder turns each leaf [batch, *shape] into floats. Categories are one-hot along a new last axis."""

    def __init__(self, space: Space, config: AgentConfig) -> None:
        super().__init__()
        self.space = space
        self.frozen = False
        """If true, `update` leaves the normalisers unchanged."""
        if config.set_shape and not (isinstance(space, spaces.Box) and len(space.shape) == 1):
            raise ValueError(f"set_shape needs observations that are one vector, and these are {space}; leave it out")
        self.parts = nn.ModuleList(_part(leaf, config) for leaf, _ in leaves(space))
        if not self.parts:
            raise ValueError(f"the observation space {space} has no parts; give it one, even if it is a constant")

    def forward(self, raw: Sequence[Tensor]) -> list[Tensor]:
        """Encode one tensor [batch, *shape] for each leaf."""
        return [part(tensor) for part, tensor in zip(self.parts, raw, strict=True)]

    def update(self, raw: Sequence[Tensor], valid: Tensor | None = None) -> None:
        """Update the normalisers with a batch, or with those of its samples that are `valid` [batch]."""
        for part, tensor in zip(self.parts, raw, strict=True):
            if isinstance(part, Standardized) and not self.frozen:
                used = slice(None, None, part.stride)
                part.moments.update(part.features(tensor[used]), None if valid is None else valid[used])

    def example(self) -> list[Tensor]:
        """Return an encoded batch of one observation, from which a network can read its input shapes."""
        blanks = [np.zeros((1, *(leaf.shape or ())), stored_dtype(leaf)) for leaf, _ in leaves(self.space)]
        return self([torch.from_numpy(blank) for blank in blanks])

    def encoded_space(self) -> Space:
        """Return the observation space, with a `Box` of the encoded shape for each leaf that changes shape."""
        pairs = zip(leaves(self.space), self.parts, self.example(), strict=True)
        encoded = (leaf if leaf.shape == each.shape[1:] else _box(part, each) for (leaf, _), part, each in pairs)
        return _nest_spaces(self.space, encoded)


def _box(part: nn.Module, example: Tensor) -> spaces.Box:
    low, high = (-LIMIT, LIMIT) if isinstance(part, Standardized) else (0.0, 1.0)
    return spaces.Box(low, high, tuple(example.shape[1:]))


def _nest_spaces(space: Space, parts: Iterator[Space]) -> Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _nest_spaces(part, parts)) for key, part in space.spaces.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(_nest_spaces(part, parts) for part in space.spaces)
    return next(parts)


class OneHot(nn.Module):
    """`OneHot` encodes integers [batch, *shape] as one-hot vectors [batch, *shape, levels]."""

    lowest: Tensor

    def __init__(self, lowest: Any, levels: int) -> None:
        super().__init__()
        if levels > MAX_CATEGORIES:
            hint = "observe it as a Box, or as several smaller categories"
            raise ValueError(
                f"an observation with {levels:,} categories is past the limit of {MAX_CATEGORIES:,}; {hint}"
            )
        self.register_buffer("lowest", torch.from_numpy(np.array(lowest, np.int64)), persistent=False)
        self.levels = levels

    def forward(self, raw: Tensor) -> Tensor:
        # The zeros of an empty row may lie outside the space.
        index = (raw.long() - self.lowest).clamp_(0, self.levels - 1).unsqueeze(-1)
        return torch.zeros((*raw.shape, self.levels), device=raw.device).scatter_(-1, index, 1.0)


class _Scaled(nn.Module):
    """`_Scaled` converts a leaf to floats and multiplies it by a constant."""

    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, raw: Tensor) -> Tensor:
        return raw.float() * self.factor


class Standardized(nn.Module):
    """`Standardized` standardises a leaf with a running mean and variance."""

    def __init__(self, shape: tuple[int, ...], nearness: float, stride: int = 1) -> None:
        super().__init__()
        self.stride = stride
        self.nearness = nearness if len(shape) == 1 else 0.0
        self.moments = RunningMeanStd((2 * shape[0],) if self.nearness else shape)

    def forward(self, raw: Tensor) -> Tensor:
        """Return the standardised features of a leaf [batch, *shape]."""
        return self.moments.standardize(self.features(raw))

    def features(self, raw: Tensor) -> Tensor:
        """Return the values to standardise. With `nearness`, exp(-|x| / nearness) is appended: [batch, 2 * size]."""
        values = raw.float()
        return torch.cat([values, (values.abs() / -self.nearness).exp()], dim=1) if self.nearness else values


class _StandardizedCodes(Standardized):
    """`_StandardizedCodes` standardises a leaf's one-hot codes, so that a rare code stands out from constant ones."""

    def __init__(self, shape: tuple[int, ...], codes: OneHot) -> None:
        super().__init__((*shape, codes.levels), nearness=0.0, stride=IMAGE_STRIDE)
        self.codes = codes

    def features(self, raw: Tensor) -> Tensor:
        return self.codes(raw)


class VectorWithSet(Standardized):
    """This standardises a vector but for the set at its end, whose members must all keep one scale."""

    def __init__(self, size: int, config: AgentConfig) -> None:
        self.count, self.width = config.set_shape
        self.start = size - self.count * self.width
        if self.start < 1:
            raise ValueError(f"set_shape={config.set_shape} must cover only the end of an observation of {size} values")
        super().__init__((self.start,), config.nearness)

    def forward(self, raw: Tensor) -> Tensor:
        return torch.cat([super().forward(raw), raw[:, self.start :].float()], dim=1)

    def features(self, raw: Tensor) -> Tensor:
        return super().features(raw[:, : self.start])


def _part(leaf: Space, config: AgentConfig) -> nn.Module:
    """Choose the module that encodes one leaf."""
    if isinstance(leaf, spaces.Discrete):
        return OneHot(leaf.start, int(leaf.n))
    if isinstance(leaf, spaces.MultiDiscrete):
        return OneHot(leaf.start, int(leaf.nvec.max()))
    if not isinstance(leaf, spaces.Box) or leaf.dtype == bool:
        return _Scaled(1.0)
    if config.set_shape:
        return VectorWithSet(leaf.shape[0], config)
    if config.normalize_images and is_image(leaf):
        return Standardized(leaf.shape, config.nearness, stride=IMAGE_STRIDE)
    if leaf.low.dtype.kind in "iu":
        low, high = int(leaf.low.min()), int(leaf.high.max())
        if high - low <= 1 or (is_image(leaf) and high <= 255):
            return _Scaled(1 / max(abs(low), abs(high), 1))
        if config.categories and math.prod(leaf.shape) <= MAX_CELLS:
            codes = OneHot(0, config.categories)
            return _StandardizedCodes(leaf.shape, codes) if config.normalize_observations else codes
        if high - low < MAX_LEVELS and math.prod(leaf.shape) <= MAX_CELLS:
            return OneHot(low, high - low + 1)
    return Standardized(leaf.shape, config.nearness) if config.normalize_observations else _Scaled(1.0)
