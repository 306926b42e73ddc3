"""The n-tuple network's passes and its optimizer's step, which touch only the table entries that a batch uses."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from parenv.agents.jit import kernel
from parenv.agents.nets.ntuple import ACTIONS, CELLS, LEVELS, SIDE, TUPLES, NTupleModel
from parenv.agents.optim import SparseAdam
from parenv.jit.threads import in_parallel

SYMMETRIES = 8
"""So many consecutive tuples share each table."""
BITS = LEVELS.bit_length() - 1
NEGLIGIBLE = 1e-4
"""A gradient below this fraction of Adam's eps is dropped. It would move an entry by under this fraction of a step."""


class FusedNTuple:
    """This runs an `NTupleModel`. It reads the model's own tables, and so follows every change to them."""

    def __init__(self, model: NTupleModel) -> None:
        self.tables = model.tables.detach().numpy()
        self.tuples = _cells(model.tuple_weights.numpy(), max(TUPLES))
        self.starts = model.table_starts.numpy().astype(np.uint32)
        self._slid_lines = model.slid_lines.numpy()
        self._lines = _cells(model.line_weights.numpy(), SIDE)

    def forward(self, obs: Sequence[np.ndarray], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return some `rows`' afterstates' values [batch, actions], and the largest legal ones [batch, 1]."""
        self.afterstates, self._legal = _slide(obs[0].reshape(-1, CELLS), rows, self._lines, self._slid_lines)
        outputs = _look_up(self.afterstates, self.tuples, self.starts, self.tables).reshape(-1, ACTIONS)
        self._results = outputs, _take_largest(outputs, self._legal)
        return self._results

    infer = forward

    def backward(self) -> None:
        """Set `grads` [afterstates], once the results of `forward` have been overwritten with their own gradient."""
        self.grads = _through_largest(*self._results, self._legal)


class SparseGradient:
    """This adds up the gradient of the entries that a batch's shards have used, and takes the optimizer's step.

    Each thread takes whole tables, so that no two write to one entry.
    """

    def __init__(self, optimizer: SparseAdam, networks: Sequence[FusedNTuple]) -> None:
        self._optimizer = optimizer
        self._networks = networks
        self._scratch = np.zeros(len(networks[0].tables), np.float32)

    def step(self, sizes: Sequence[int], max_norm: float) -> None:
        """Average the gradients of shards of these `sizes`, clip their norm, and take `SparseAdam`'s step."""
        first, shards = self._networks[0], self._networks[: len(sizes)]
        squares, factors = self._optimizer.begin_step()
        parts = tuple(each.afterstates for each in shards), tuple(each.grads for each in shards)
        afterstates, grads = _join(*parts, NEGLIGIBLE * factors[-1])
        sums = in_parallel(
            lambda own: _sum_by_entry(afterstates, grads, first.tuples, first.starts, own, self._scratch),
            [np.arange(shard, len(first.tuples) // SYMMETRIES, len(sizes)) for shard in range(len(sizes))],
        )
        scale = min(max_norm / (math.sqrt(sum(square for *_, square in sums)) + 1e-6), 1.0)
        settings, squares_array = tuple(map(np.float32, (scale, *factors))), squares.numpy()
        in_parallel(lambda part: _adam_step(first.tables, squares_array, part[0], part[1], settings), sums)
        self._optimizer.end_step()


def _cells(weights: np.ndarray, length: int) -> np.ndarray:
    """Turn index weights [cells, groups] into each group's cells, highest digit first, padded in front with `CELLS`."""
    order = np.argsort(weights.T, axis=1)[:, ::-1]
    sizes = np.count_nonzero(weights, axis=0)
    return np.array([[CELLS] * (length - size) + list(own[:size]) for own, size in zip(order, sizes, strict=True)])


@kernel
def _slide(
    boards: np.ndarray, rows: np.ndarray, lines: np.ndarray, slid_lines: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the afterstates [cells + 1, batch * actions], whose last row is 0, and the legal actions [batch, actions].

    Each cell has a row, so that a tuple's entries are computed for many afterstates at once.
    """
    afterstates = np.zeros((CELLS + 1, len(rows) * ACTIONS), np.uint8)
    legal = np.zeros((len(rows), ACTIONS), np.bool_)
    for row in range(len(rows)):
        board, has_move = boards[rows[row]], False
        for action in range(ACTIONS):
            changes = 0
            for line in range(SIDE):
                before = after = 0
                for digit in range(SIDE):
                    before = before << BITS | min(board[np.uint32(lines[action * SIDE + line, digit])], LEVELS - 1)
                for cell in range(SIDE):
                    level = slid_lines[np.uint32(before), cell]
                    afterstates[line * SIDE + cell, row * ACTIONS + action] = level
                    after |= level << BITS * cell
                changes |= before ^ after
            legal[row, action] = changes != 0
            has_move |= changes != 0
        if not has_move:
            legal[row] = True
    return afterstates, legal


@kernel
def _find_entries(afterstates: np.ndarray, tuples: np.ndarray, start: int, out: np.ndarray) -> None:
    """Fill `out` [symmetries, afterstates] with the entries that one table's tuples of cells pick."""
    for symmetry in range(SYMMETRIES):
        cells, entries = tuples[symmetry], out[symmetry]
        a, b, c = afterstates[cells[0]], afterstates[cells[1]], afterstates[cells[2]]
        d, e, f = afterstates[cells[3]], afterstates[cells[4]], afterstates[cells[5]]
        for index in range(len(entries)):
            high = (a[index] << BITS | b[index]) << BITS | c[index]
            entries[index] = start + (((high << BITS | d[index]) << BITS | e[index]) << BITS | f[index])


@kernel
def _look_up(afterstates: np.ndarray, tuples: np.ndarray, starts: np.ndarray, tables: np.ndarray) -> np.ndarray:
    values = np.zeros(afterstates.shape[1], np.float32)
    entries = np.empty((SYMMETRIES, len(values)), np.uint32)
    for first in range(0, len(tuples), SYMMETRIES):
        _find_entries(afterstates, tuples[first:], starts[first], entries)
        for column in range(len(values)):
            total = values[column]
            for symmetry in range(SYMMETRIES):
                total += tables[entries[symmetry, column]]
            values[column] = total
    return values


@kernel
def _take_largest(outputs: np.ndarray, legal: np.ndarray) -> np.ndarray:
    """Return each row's largest legal output [batch, 1], and leave `legal` true only for the actions that have it."""
    values = np.full((len(outputs), 1), -np.inf, np.float32)
    for row in range(len(outputs)):
        for action in range(ACTIONS):
            values[row, 0] = max(values[row, 0], outputs[row, action] if legal[row, action] else np.float32(-np.inf))
        for action in range(ACTIONS):
            legal[row, action] &= outputs[row, action] == values[row, 0]
    return values


@kernel
def _through_largest(output_grads: np.ndarray, value_grads: np.ndarray, is_largest: np.ndarray) -> np.ndarray:
    """Add each value's gradient to those of the outputs that it came from, and return them [batch * actions]."""
    for row in range(len(output_grads)):
        ties = 0
        for action in range(ACTIONS):
            ties += is_largest[row, action]
        share = value_grads[row, 0] / np.float32(ties)
        for action in range(ACTIONS):
            output_grads[row, action] += share * is_largest[row, action]
    return output_grads.reshape(-1)


@kernel
def _join(afterstates: Any, grads: Any, least: float) -> tuple[np.ndarray, np.ndarray]:
    """Join the shards' afterstates and their gradients, weighted by size, and leave out those under `least`."""
    total = sum([len(each) for each in grads])
    kept, kept_grads = np.zeros((CELLS + 1, total + 1), np.uint8), np.empty(total + 1, np.float32)
    count = np.uint32(0)
    for shard in range(len(grads)):
        own, own_grads = afterstates[shard], grads[shard]
        for column in range(len(own_grads)):
            kept_grads[count] = grad = own_grads[column] * np.float32(len(own_grads) / total)
            for cell in range(CELLS):
                kept[cell, count] = own[cell, column]
            count += np.uint32(not abs(grad) <= least)
    return kept, kept_grads[:count]


@kernel
def _sum_by_entry(
    afterstates: np.ndarray, grads: np.ndarray, tuples: np.ndarray, starts: np.ndarray, own: Any, scratch: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the entries in use in the tables `own`, their gradients, and its squared norm. `scratch` stays zeros."""
    entries = np.empty((SYMMETRIES, len(grads)), np.uint32)
    used = np.empty(entries.size * len(own) + 1, np.uint32)
    sums = np.empty(len(used), np.float32)
    count, square = 0, np.float32(0)
    for table in own:
        first = count
        _find_entries(afterstates, tuples[table * SYMMETRIES :], starts[table * SYMMETRIES], entries)
        for column in range(len(grads)):
            for symmetry in range(SYMMETRIES):
                used[np.uint32(count)] = entry = entries[symmetry, column]
                count += scratch[entry] == 0  # One that cancels to 0 is listed again, and then has no gradient left.
                scratch[entry] += grads[column]
        for position in range(first, count):
            sums[position], scratch[used[position]] = scratch[used[position]], 0
            square += sums[position] * sums[position]
    return used[:count], sums[:count], float(square)


@kernel
def _adam_step(tables: np.ndarray, squares: np.ndarray, used: np.ndarray, grads: np.ndarray, settings: Any) -> None:
    """Do as `SparseAdam.step` does, with the gradient times `scale`."""
    scale, weight, correction, lr, eps = settings
    for position in range(len(used)):
        entry, grad = used[position], grads[position] * scale
        squares[entry] += weight * grad * grad
        tables[entry] -= lr * grad / (np.sqrt(squares[entry] * correction) + eps)
