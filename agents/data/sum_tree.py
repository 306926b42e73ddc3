"""Draws indices in proportion to weights that keep changing."""

import numpy as np

from parenv.agents.jit import kernel

FAN = 8
"""A node's children fill one cache line."""


class SumTree:
    def __init__(self, size: int) -> None:
        counts: list[int] = []
        while size > 1 or not counts:
            size = -(-size // FAN)
            counts.append(FAN * size)
        self._starts = np.cumsum([0, *counts])
        """Of each level among the nodes, from the leaves up. The last level is the root alone."""
        self._nodes = np.zeros(self._starts[-1] + 1)

    @property
    def total(self) -> float:
        return float(self._nodes[-1])

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        return self._nodes[indices]

    def __setitem__(self, indices: np.ndarray, weights: np.ndarray | float) -> None:
        self._nodes[indices] = weights
        _sum_upwards(self._nodes, self._starts, indices)

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """With replacement, and never an index whose weight is 0."""
        return _find(self._nodes, self._starts, random.random(count))


@kernel
def _sum_upwards(nodes: np.ndarray, starts: np.ndarray, leaves: np.ndarray) -> None:
    """Each sum is made afresh, so that rounding never builds up."""
    parents = leaves.copy()
    for level in range(len(starts) - 1):
        for index in range(len(parents)):
            parents[index] //= FAN
            if index == 0 or parents[index] != parents[index - 1]:
                first = starts[level] + FAN * parents[index]
                total = 0.0
                for child in range(first, first + FAN):
                    total += nodes[child]
                nodes[starts[level + 1] + parents[index]] = total


@kernel
def _find(nodes: np.ndarray, starts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The leaves that lie these `shares` of the way through the total."""
    found, rests = np.zeros(len(shares), np.int64), shares * nodes[-1]
    for level in range(len(starts) - 2, -1, -1):
        for index in range(len(shares)):
            children = nodes[starts[level] + FAN * found[index] :]
            chosen, before, total = 0, 0.0, 0.0
            for child in range(FAN - 1):  # by arithmetic, since no branch here could be predicted
                total += children[child]
                passed = total <= rests[index]
                chosen, before = chosen + passed, before + passed * children[child]
            while chosen and children[chosen] == 0:  # rounding has carried it past the last
                chosen -= 1
            found[index], rests[index] = FAN * found[index] + chosen, rests[index] - before
    return found
