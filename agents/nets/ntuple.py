"""An n-tuple network over afterstates (Szubert and Jaśkowski 2014), as one model that both acts and judges.

A move's *afterstate* is the board that it leaves, before chance has its turn. Its worth is a sum of table entries, one
for each small group of cells in each of the board's eight symmetries. The moves' worths are the policy's logits, and
the best of them is the board's value, so whatever the critic learns improves the actor at once.
"""

import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces as gym_spaces
from torch import Tensor, nn

from parenv.agents.config import AgentConfig
from parenv.agents.nets.encoders import Spaces
from parenv.agents.nets.model import ActorCriticModel

SIDE, MOVES, LEVELS = 4, 4, 16
"""A cell above the last level counts as the last."""
CELLS = SIDE * SIDE
TUPLES: dict[int, list[tuple[int, ...]]] = {
    4: [(0, 1, 2, 3), (4, 5, 6, 7), (0, 1, 4, 5), (1, 2, 5, 6), (5, 6, 9, 10)],
    5: [(0, 1, 2, 3, 4), (4, 5, 6, 7, 8), (0, 1, 2, 4, 5), (1, 2, 5, 6), (5, 6, 9, 10)],
    6: [(0, 1, 2, 3, 4, 5), (4, 5, 6, 7, 8, 9), (0, 1, 2, 4, 5, 6), (4, 5, 6, 8, 9, 10)],
}
"""By the most cells in one. Cells are counted along the rows."""


class NTupleModel(ActorCriticModel):
    """It knows no game: the moves are data, which `read_metadata` gets from the env and the policy file keeps."""

    line_weights: Tensor
    """[cells, moves * lines]: a board times this numbers each line, as each move reads it."""
    slid_lines: Tensor
    """[line number, cells of a line]: what a move leaves of it."""
    _tuple_weights: Tensor
    _table_starts: Tensor
    _digits: Tensor

    def __init__(self, spaces: Spaces, config: AgentConfig, tuple_cells: int) -> None:
        board = spaces.observation
        is_board = isinstance(board, gym_spaces.Box) and board.shape == (SIDE, SIDE) and board.low.dtype.kind == "u"
        if not is_board or spaces.action != gym_spaces.Discrete(MOVES) or spaces.state is not None:
            raise ValueError(f"net='afterstates' needs a bare 4x4 board and four moves, not {board}; use 'mlp'")
        super().__init__(spaces, config)
        grid, shapes = np.arange(CELLS).reshape(SIDE, SIDE), TUPLES[tuple_cells]
        symmetries = [np.rot90(side, turns).ravel() for side in (grid, grid.T) for turns in range(4)]
        starts = np.cumsum([0, *(LEVELS ** len(shape) for shape in shapes)])
        tuples = [cells[list(shape)] for shape in shapes for cells in symmetries]
        self.register_buffer("_tuple_weights", _numbering(tuples), persistent=False)
        self.register_buffer("_table_starts", torch.tensor(starts[:-1].repeat(len(symmetries))).int(), persistent=False)
        self.register_buffer("_digits", float(LEVELS) ** torch.arange(SIDE), persistent=False)
        self.register_buffer("line_weights", torch.zeros(CELLS, MOVES * SIDE))
        self.register_buffer("slid_lines", torch.zeros((LEVELS**SIDE, SIDE), dtype=torch.uint8))
        self.tables = nn.Parameter(torch.zeros(int(starts[-1])))

    def read_metadata(self, metadata: Mapping[str, Any]) -> None:
        if "line_moves" not in metadata:
            raise ValueError("net='afterstates' needs an env whose metadata has line_moves, as 2048's has; use 'mlp'")
        lines, slid = pkgutil.resolve_name(metadata["line_moves"])(LEVELS)
        self.line_weights.copy_(_numbering(lines.reshape(-1, SIDE)))
        self.slid_lines.copy_(torch.from_numpy(slid))

    def forward(self, raw: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        # Float matrices do the numbering, since GPUs multiply no integers. Every sum is whole, and under 2**24.
        lines = (raw[0].flatten(1).clamp(max=LEVELS - 1).float() @ self.line_weights).int()
        # An afterstate is left turned as its move read it, which the symmetries make no matter.
        after = self.slid_lines.index_select(0, lines.view(-1)).float()
        entries = (after.view(-1, CELLS) @ self._tuple_weights).int().add_(self._table_starts)
        worths = _Lookup.apply(self.tables, entries).view(-1, MOVES)
        still = (after @ self._digits == lines.view(-1)).view(-1, MOVES, SIDE).all(dim=2)
        return worths, worths.masked_fill(still & ~still.all(dim=1, keepdim=True), -torch.inf).amax(dim=1)


class _Lookup(torch.autograd.Function):
    """Sums `tables[entries]` along each row. Torch's own gradients for that sort the entries, and wait for the host."""

    @staticmethod
    def forward(ctx: Any, tables: Tensor, entries: Tensor) -> Tensor:
        ctx.entries, ctx.size = entries, len(tables)
        return tables.index_select(0, entries.view(-1)).view(entries.shape).sum(dim=1)

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor, None]:
        spread = slopes.unsqueeze(1).expand(ctx.entries.shape).reshape(-1)
        return slopes.new_zeros(ctx.size).scatter_add_(0, ctx.entries.view(-1).long(), spread), None


def _numbering(groups: Any) -> Tensor:
    """[cells, groups]: a board times this gives each group of cells its number, lowest digit first."""
    weights = torch.zeros(CELLS, len(groups))
    for column, cells in enumerate(groups):
        weights[list(cells), column] = float(LEVELS) ** torch.arange(len(cells))
    return weights
