"""Draws indices in proportion to weights that keep changing."""

import numpy as np

FAN = 32
"""A wide tree is shallow, and each level costs a few NumPy calls however wide it is."""


class SumTree:
    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []
        """From the leaves up, each [parents, FAN]."""
        while size > 1 or not self._levels:
            size = -(-size // FAN)
            self._levels.append(np.zeros((size, FAN)))

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        return self._levels[0].reshape(-1)[indices]

    def __setitem__(self, indices: np.ndarray, weights: np.ndarray | float) -> None:
        for level in self._levels:
            level.reshape(-1)[indices] = weights
            indices = indices // FAN
            weights = level[indices].sum(axis=1)  # afresh, so that rounding never builds up

    def fill(self, weights: np.ndarray) -> None:
        """Set the first so many at once."""
        for level in self._levels:
            level.reshape(-1)[: len(weights)] = weights
            weights = level.sum(axis=1)

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """With replacement, and never an index whose weight is 0."""
        indices = np.zeros(count, np.int64)
        for level, uniform in zip(reversed(self._levels), random.random((len(self._levels), count, 1)), strict=True):
            sums = level[indices].cumsum(axis=1)
            indices = FAN * indices + (sums > uniform * sums[:, -1:]).argmax(axis=1)
        return indices
