"""2048 as a batch, as a vector env, and as a single Gymnasium env."""

from collections.abc import Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from parenv.batch.protocol import SKIP
from parenv.batch.rows import Rows
from parenv.batch.spec import WorldSpec
from parenv.envs.game2048 import kernels, render
from parenv.envs.game2048.rules import MAX_EXPONENT
from parenv.envs.jit.batch import CompiledBatch, Portable, array_of, parse_limit
from parenv.envs.jit.entry_points import CompiledEnv, make_game
from parenv.options import check_choice


def line_moves(levels: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the moves as data, for a network that evaluates afterstates. Cells are capped at `levels - 1`.

    Returns:
        Each move's lines [moves, 4, 4], as indices of cells, starting from the end that the tiles slide towards.
        What a slide makes of each line [levels ** 4, 4], indexed by the number in base `levels` whose last digit is
        the line's first cell.
    """
    grid = np.arange(16).reshape(4, 4)
    lines = np.ascontiguousarray(np.indices([levels] * 4, np.uint8).reshape(4, -1)[::-1].T)
    kernels.slide_lines(lines.view("<i4").reshape(-1))
    return np.stack([grid.T, grid[:, ::-1], grid.T[:, ::-1], grid]), np.minimum(lines, levels - 1)


METADATA = {
    "line_moves": f"{__name__}:line_moves",  # by name, so that the metadata stays plain data
    "render_modes": ["ansi", "rgb_array", "human"],
    "render_fps": 10,
    "figures": {"score": "score {mean:,.0f}", "max_tile": "largest tile {most:,.0f}"},
    "keys": {"up": 0, "right": 1, "down": 2, "left": 3},
}


class Game2048(CompiledBatch):
    """A batch of 2048 games.

    Args:
        num_worlds: The number of games.
        score_features: Observe `{"board", "features"}`. The features are the score over 50,000 and the board's quality
            over 200, each capped at 1.
        shaped_reward: Reward the rise in the sum of those two features, in place of the points.
        late_starts: For training: this share of the games starts from a board that the world reached shortly before an
            earlier game ended, with the score that it had there.
        max_episode_steps: Truncate a game after this many steps, illegal moves included.
        render_mode: "ansi" for text, "human" to print that text, or "rgb_array".
    """

    _kernel = staticmethod(kernels.advance)
    _phases = ((kernels.step_world, 1),)

    def __init__(
        self,
        num_worlds: int,
        *,
        score_features: bool = False,
        shaped_reward: bool = False,
        late_starts: float = 0.0,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        check_choice("score_features", score_features, [False, True])
        check_choice("shaped_reward", shaped_reward, [False, True])
        if not (isinstance(late_starts, Real) and 0 <= late_starts < 1):
            raise ValueError(f"late_starts must be a share of the games, from 0 to below 1, not {late_starts!r}")
        max_steps = parse_limit("max_episode_steps", max_episode_steps)
        self._params = kernels.Params(
            max_steps, int(score_features), int(shaped_reward), int(late_starts * kernels.CERTAIN)
        )
        space: Space = spaces.Box(0, MAX_EXPONENT, (4, 4), np.uint8)
        if score_features:
            space = spaces.Dict(board=space, features=spaces.Box(0, 1, (2,), np.float32))
        super().__init__(num_worlds, WorldSpec.single(space, spaces.Discrete(4), METADATA, render_mode))
        boards, results, masks = (np.zeros(size * num_worlds, "<i4") for size in (4, 1, 1))
        scores, moves, steps = (np.zeros(num_worlds, np.int64) for _ in range(3))
        features, finals = np.zeros((num_worlds, 2)), np.zeros((3, num_worlds), np.int64)
        late = np.zeros_like(boards), np.zeros_like(scores)
        self._state = kernels.State(
            boards, results, masks, scores, moves, steps, features, finals, self._streams, *late
        )

    def seed(self, seeds: Mapping[int, int]) -> None:
        """Seed some worlds, which forget their late positions, so that their games depend on the seeds alone."""
        super().seed(seeds)
        self._state.late_scores[list(seeds)] = 0

    def infos(self) -> dict[str, np.ndarray]:
        """Return each game's mask of legal moves."""
        return {"action_mask": self._state.masks.view(bool).reshape(-1, 4)}

    def final_infos(self) -> dict[str, np.ndarray]:
        """Return each finished game's score, largest tile and number of legal moves."""
        finals = self._state.finals
        return {"score": finals[0], "max_tile": finals[1], "moves": finals[2]}

    def portable(self, actions: np.ndarray) -> Portable:
        """Describe the step for a GPU, where the observations are the boards themselves."""
        step = super().portable(actions)
        out = step.out._replace(observations=np.zeros((len(actions), 2), np.float32))
        return step._replace(out=out, observations=self._observations(out.observations))

    @property
    def _cells(self) -> np.ndarray:
        return self._state.boards.view(np.uint8).reshape(-1, 4, 4)

    def _observations(self, features: np.ndarray) -> Any:
        return {"board": self._cells, "features": features} if self._params.score_features else self._cells

    def _run(self, rows: Rows, orders: np.ndarray) -> None:
        self._call_kernel(rows, orders, array_of(rows.actions[0]), self._state.features)
        rows.observations[0].write_batch(slice(None), len(orders), self._observations(self._state.features))
        if self.spec.render_mode == "human":
            for world in np.flatnonzero(orders != SKIP).tolist():
                self._render(world)

    def _saved_arrays(self) -> dict[str, np.ndarray]:
        state = self._state
        arrays = {name: getattr(state, name) for name in ("scores", "moves", "steps", "results", "masks", "features")}
        if self._params.late_starts:
            arrays |= {"late_boards": state.late_boards.reshape(-1, 4), "late_scores": state.late_scores}
        return {"cells": self._cells, "random": self._streams, **arrays}

    def _render(self, world: int) -> str | np.ndarray | None:
        draw = render.as_image if self.spec.render_mode == "rgb_array" else render.as_text
        frame = draw(self._cells[world], int(self._state.scores[world]))
        if self.spec.render_mode != "human":
            return frame
        print(frame)
        return None


class Game2048Env(CompiledEnv):
    """One game of 2048. It takes `Game2048`'s options."""

    game = Game2048
    metadata = METADATA
    action_hint = "; use 0 up, 1 right, 2 down or 3 left"


make_vector_env = partial(make_game, Game2048)
