"""Encoding an MLP's inputs with few calls."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import nn

from parenv.agents.accel.cpu import simd
from parenv.agents.jit import kernel
from parenv.agents.nets.encoders import Encoder, OneHot, Standardized
from parenv.agents.nets.normalizers import LIMIT, MIN_VARIANCE
from parenv.agents.spaces import leaves

MIN_LEVELS = 8
"""With fewer categories, multiplying by one-hot vectors is as fast as looking their weights up."""


Inputs = tuple[np.ndarray, np.ndarray]
"""A network's inputs [batch, width], or the positions [batch, cells] of the ones among one-hot inputs.

The other array is empty. From the positions, a layer adds up the weights that it needs, and skips the zeros.
"""
_NO_INPUTS, _NO_ONES = np.zeros((0, 0), np.float32), np.zeros((0, 0), np.uint32)


class FusedEncoder:
    """This encodes raw observations. It reads the encoder's own normalisers, and so follows them."""

    def __init__(self, encoder: Encoder) -> None:
        first, *others = encoder.parts
        self._parts = [_fuse_part(part) for part in encoder.parts]
        self._levels = 0
        if isinstance(first, OneHot) and first.levels >= MIN_LEVELS and not others:
            ((leaf, _),) = leaves(encoder.space)
            self._levels, self._lowest = first.levels, np.broadcast_to(first.lowest.numpy(), leaf.shape or ()).flatten()

    def __call__(self, obs: Sequence[np.ndarray], rows: np.ndarray) -> Inputs:
        """Encode some `rows` of as many of the leaves as the encoder takes."""
        if self._levels:
            return _NO_INPUTS, _positions(obs[0].reshape(len(obs[0]), -1), rows, self._lowest, self._levels)
        if len(self._parts) == 1:
            return self._parts[0](obs[0], rows), _NO_ONES
        return np.hstack([part(leaf, rows) for part, leaf in zip(self._parts, obs, strict=False)]), _NO_ONES


def _fuse_part(part: nn.Module) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    if type(part) is not Standardized:
        return lambda raw, rows: part.forward(torch.from_numpy(raw.take(rows, axis=0))).numpy().reshape(len(rows), -1)
    mean, variance = (each.view(-1).numpy() for each in (part.moments.mean, part.moments.variance))
    nearness = float(part.nearness)

    def standardize(raw: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if raw.dtype != np.float32:
            raw, rows = raw.take(rows, axis=0).astype(np.float32), np.arange(len(rows))
        return _standardize(raw.reshape(len(raw), -1), rows, mean, variance, nearness)

    return standardize


@kernel
def _positions(categories: np.ndarray, rows: np.ndarray, lowest: np.ndarray, levels: int) -> np.ndarray:
    positions = np.empty((len(rows), len(lowest)), np.uint32)
    for row in range(len(rows)):
        own = categories[rows[row]]
        for cell in range(len(lowest)):
            positions[row, cell] = cell * levels + min(max(np.int64(own[cell]) - lowest[cell], 0), levels - 1)
    return positions


@kernel
def _standardize(
    values: np.ndarray, rows: np.ndarray, mean: np.ndarray, variance: np.ndarray, nearness: float
) -> np.ndarray:
    """Do as `Standardized.forward` does for some `rows` of `values`."""
    out, limit = np.empty((len(rows), len(mean)), np.float32), np.float32(LIMIT)
    scale = np.float32(1) / np.sqrt(variance + np.float32(MIN_VARIANCE))
    rate = np.float32(-1 / nearness if nearness else 0)
    for row in range(len(rows)):
        raw, features = values[rows[row]], out[row]
        near = features[len(raw) :]
        for column in range(len(raw)):
            features[column] = raw[column]
        for column in range(len(near)):
            near[column] = simd.exp(abs(raw[column]) * rate)
        for column in range(len(mean)):
            value = (features[column] - mean[column]) * scale[column]
            features[column] = limit if value > limit else -limit if value < -limit else value
    return out
