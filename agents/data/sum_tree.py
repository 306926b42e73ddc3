"""A sum tree, for prioritised replay."""

import numpy as np

from parenv.agents.jit import kernel

FANOUT = 8
"""A node's children fill one cache line."""


class SumTree:
    """A sum tree samples indices in proportion to weights that keep changing. Indexing reads and sets the weights."""

    def __init__(self, size: int) -> None:
        counts: list[int] = []
        while size > 1 or not counts:
            size = -(-size // FANOUT)
            counts.append(FANOUT * size)
        self._starts = np.cumsum([0, *counts])
        """Each level starts at this index in `_nodes`, from the leaves up. The last level is the root alone."""
        self._nodes = np.zeros(self._starts[-1] + 1)

    @property
    def total(self) -> float:
        """The sum of all weights."""
        return float(self._nodes[-1])

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        return self._nodes[indices]

    def __setitem__(self, indices: np.ndarray, weights: np.ndarray | float) -> None:
        self._nodes[indices] = weights
        _sum_upwards(self._nodes, self._starts, indices)

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Sample indices [count] with replacement. An index whose weight is 0 is never drawn."""
        return _find(self._nodes, self._starts, random.random(count))


@kernel
def _sum_upwards(nodes: np.ndarray, starts: np.ndarray, leaves: np.ndarray) -> None:
    """Recompute the sums above `leaves`. Each is summed from scratch, so that rounding errors never accumulate."""
    parents = leaves.copy()
    for level in range(len(starts) - 1):
        for index in range(len(parents)):
            parents[index] //= FANOUT
            if index == 0 or parents[index] != parents[index - 1]:
                first = starts[level] + FANOUT * parents[index]
                total = 0.0
                for child in range(first, first + FANOUT):
                    total += nodes[child]
                nodes[starts[level + 1] + parents[index]] = total


@kernel
def _find(nodes: np.ndarray, starts: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Return the leaves at which the cumulative weight reaches these `fractions` of the total."""
    found = np.zeros(len(fractions), np.int64)
    remainders = fractions * nodes[-1]
    for level in range(len(starts) - 2, -1, -1):
        for index in range(len(fractions)):
            children = nodes[starts[level] + FANOUT * found[index] :]
            chosen, before, total = 0, 0.0, 0.0
            for child in range(FANOUT - 1):  # This uses arithmetic, since a branch would be unpredictable.
                total += children[child]
                passed = total <= remainders[index]
                chosen, before = chosen + passed, before + passed * children[child]
            while chosen and children[chosen] == 0:  # Rounding can overshoot the last nonzero child.
                chosen -= 1
            found[index], remainders[index] = FANOUT * found[index] + chosen, remainders[index] - before
    return found
