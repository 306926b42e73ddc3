"""N-tuple networks over afterstates (Szubert and Jaśkowski 2014).

An action's *afterstate* is the board that it leaves, before the random tile appears. Its value is a sum of table
entries, one for each small group of cells in each of the board's eight symmetries.
"""

import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces as gym_spaces
from torch import Tensor, nn

from parenv.agents.config import AgentConfig
from parenv.agents.nets.model import ActorCriticModel, Model
from parenv.agents.spaces import Spaces

SIDE = ACTIONS = 4
LEVELS = 16
"""A cell above the last level counts as the last."""
CELLS = SIDE * SIDE
TUPLES: dict[int, list[tuple[int, ...]]] = {
    4: [(0, 1, 2, 3), (4, 5, 6, 7), (0, 1, 4, 5), (1, 2, 5, 6), (5, 6, 9, 10)],
    5: [(0, 1, 2, 3, 4), (4, 5, 6, 7, 8), (0, 1, 2, 4, 5), (1, 2, 5, 6), (5, 6, 9, 10)],
    6: [(0, 1, 2, 3, 4, 5), (4, 5, 6, 7, 8, 9), (0, 1, 2, 4, 5, 6), (4, 5, 6, 8, 9, 10)],
}
"""The tuples of cells, by the size of the largest. Cells are numbered row by row."""


class Afterstates(Model):
    """The part of a model that finds the table entries of each action's afterstate.

    It has no rules built in. `read_metadata` gets them from the env, and the policy file stores them.
    """

    line_weights: Tensor
    """A board times this [cells, actions * lines] gives the index of each line, as each action reads it."""
    slid_lines: Tensor
    """This table [line index, cells of a line] holds each line after an action has slid it."""
    tuple_weights: Tensor
    """An afterstate times this [cells, tuples] gives each tuple's index in its table."""
    table_starts: Tensor
    _digits: Tensor

    def add_tuples(self, tuple_cells: int) -> int:
        """Lay out the tables for tuples of up to `tuple_cells` cells, and return the number of their entries."""
        spaces, board = self.spaces, self.spaces.observation
        is_board = isinstance(board, gym_spaces.Box) and board.shape == (SIDE, SIDE) and board.low.dtype.kind == "u"
        if not is_board or spaces.action != gym_spaces.Discrete(ACTIONS) or spaces.state is not None:
            raise ValueError(f"net='afterstates' needs a bare 4x4 board and four actions, not {board}; use 'mlp'")
        grid = np.arange(CELLS).reshape(SIDE, SIDE)
        shapes = TUPLES[tuple_cells]
        symmetries = [np.rot90(side, turns).ravel() for side in (grid, grid.T) for turns in range(4)]
        starts = np.cumsum([0, *(LEVELS ** len(shape) for shape in shapes)])
        tuples = [cells[list(shape)] for shape in shapes for cells in symmetries]
        self.register_buffer("tuple_weights", _index_weights(tuples), persistent=False)
        self.register_buffer("table_starts", torch.tensor(starts[:-1].repeat(len(symmetries))).int(), persistent=False)
        self.register_buffer("_digits", float(LEVELS) ** torch.arange(SIDE), persistent=False)
        self.register_buffer("line_weights", torch.zeros(CELLS, ACTIONS * SIDE))
        self.register_buffer("slid_lines", torch.zeros((LEVELS**SIDE, SIDE), dtype=torch.uint8))
        return int(starts[-1])

    def read_metadata(self, metadata: Mapping[str, Any]) -> None:
        """Copy the table of how lines slide from the env's `metadata["line_moves"]`."""
        if "line_moves" not in metadata:
            raise ValueError("net='afterstates' needs an env whose metadata has line_moves, as 2048's has; use 'mlp'")
        lines, slid = pkgutil.resolve_name(metadata["line_moves"])(LEVELS)
        self.line_weights.copy_(_index_weights(lines.reshape(-1, SIDE)))
        self.slid_lines.copy_(torch.from_numpy(slid))

    def find_entries(self, boards: Tensor) -> tuple[Tensor, Tensor]:
        """Return each afterstate's entries [batch * actions, tuples], and the illegal actions [batch, actions]."""
        # The indices are computed in floats, since GPUs cannot multiply integer matrices. They are exact below 2**24.
        lines = (boards.flatten(1).clamp(max=LEVELS - 1).float() @ self.line_weights).int()
        # An afterstate stays rotated as its action read it. The symmetries make its value the same.
        after = self.slid_lines.index_select(0, lines.view(-1)).float()
        entries = (after.view(-1, CELLS) @ self.tuple_weights).int().add_(self.table_starts)
        return entries, (after @ self._digits == lines.view(-1)).view(-1, ACTIONS, SIDE).all(dim=2)


class NTupleModel(Afterstates, ActorCriticModel):
    """An n-tuple network that is both actor and critic.

    The afterstates' values are the policy's logits, and the largest is the board's value, so whatever the critic learns
    improves the actor at once.
    """

    def __init__(self, spaces: Spaces, config: AgentConfig, tuple_cells: int) -> None:
        super().__init__(spaces, config)
        # NumPy asks for huge pages, in which scattered entries are found much faster.
        self.tables = nn.Parameter(torch.from_numpy(np.zeros(self.add_tuples(tuple_cells), np.float32)))

    def forward(self, raw: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the afterstates' values [batch, actions], and the largest among the legal actions [batch]."""
        entries, unchanged = self.find_entries(raw[0])
        values = Lookup.apply(self.tables, entries).view(-1, ACTIONS)
        return values, values.masked_fill(unchanged & ~unchanged.all(dim=1, keepdim=True), -torch.inf).amax(dim=1)


class Lookup(torch.autograd.Function):
    """This sums `tables[entries]` along each row. Torch's own gradient would sort the entries and wait for the host."""

    @staticmethod
    def forward(ctx: Any, tables: Tensor, entries: Tensor) -> Tensor:
        """Return [rows, ...], from `tables` [entries, ...] and `entries` [rows, tuples]."""
        ctx.entries, ctx.shape = entries, tables.shape
        if tables.ndim == 2:
            return nn.functional.embedding_bag(entries.long(), tables.detach(), mode="sum")  # ONNX needs int64.
        return tables.index_select(0, entries.view(-1)).view(entries.shape).sum(dim=1)

    @staticmethod
    def backward(ctx: Any, grads: Tensor) -> tuple[Tensor, None]:
        """Add each row's gradient to all of its entries."""
        spread = grads.unsqueeze(1).expand(*ctx.entries.shape, *ctx.shape[1:]).flatten(0, 1)
        index = ctx.entries.view(-1, *[1] * (grads.ndim - 1)).long().expand_as(spread)
        return grads.new_zeros(ctx.shape).scatter_add_(0, index, spread), None


def _index_weights(groups: Any) -> Tensor:
    """Return weights [cells, groups]. A board times them gives each group of cells its index, lowest digit first."""
    weights = torch.zeros(CELLS, len(groups))
    for column, cells in enumerate(groups):
        weights[list(cells), column] = float(LEVELS) ** torch.arange(len(cells))
    return weights
