"""2048 as a batch, as a vector env, and as a single Gymnasium env."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from parenv.batch.protocol import SKIP, ResetOptions
from parenv.batch.rows import Rows
from parenv.batch.single import BatchOfOne
from parenv.batch.spec import WorldSpec
from parenv.batch.stores import ArrayStore
from parenv.envs.game2048 import kernels, render
from parenv.envs.game2048.rules import MAX_EXPONENT
from parenv.envs.jit.batch import NO_LIMIT, Outcomes, Portable, Views
from parenv.envs.jit.factory import make_game
from parenv.envs.jit.streams import Streams
from parenv.infos.columns import Column
from parenv.options import check_choice, check_count
from parenv.vector import VecEnv


def line_moves(levels: int) -> tuple[np.ndarray, np.ndarray]:
    """The moves as data, for a network that judges the boards that they leave. Cells are capped at `levels - 1`.

    Returns each move's lines [moves, 4, 4], as cells' indices from the end that the tiles slide towards; and what any
    move leaves of a line [levels ** 4, 4], by the number that has the line's first cell as its last digit.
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


class Game2048:
    """Many games, as a `Batch`.

    Args:
        num_worlds: How many.
        score_features: Observe `{"board", "features"}`: the score over 50,000 and the board's quality over 200, each
            capped at 1.
        shaped_reward: Reward the rise in the sum of those two features, in place of the points.
        max_episode_steps: Truncate a game after this many steps, illegal ones included.
        render_mode: "ansi" for text, "human" to print that text, or "rgb_array".
    """

    def __init__(
        self,
        num_worlds: int,
        *,
        score_features: bool = False,
        shaped_reward: bool = False,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        check_choice("score_features", score_features, [False, True])
        check_choice("shaped_reward", shaped_reward, [False, True])
        check_choice("render_mode", render_mode, [None, "ansi", "rgb_array", "human"])
        if max_episode_steps is not None:
            check_count("max_episode_steps", max_episode_steps)
        self._score_features, self._shaped_reward, self._render_mode = score_features, shaped_reward, render_mode
        self._max_steps = int(max_episode_steps or NO_LIMIT)

        observations: Space = spaces.Box(0, MAX_EXPONENT, (4, 4), np.uint8)
        if score_features:
            observations = spaces.Dict(board=observations, features=spaces.Box(0, 1, (2,), np.float32))
        spec = replace(WorldSpec.single(observations, spaces.Discrete(4), METADATA, render_mode), strict_actions=True)
        self.specs = [spec] * num_worlds
        self._streams = Streams(num_worlds)
        self.envs = Views(spec, self._streams, self._render)

        self._worlds = np.arange(num_worlds)
        self._boards, self._results = np.zeros(4 * num_worlds, "<i4"), np.zeros(num_worlds, np.int32)
        self._scores, self._moves, self._steps = (np.zeros(num_worlds, np.int64) for _ in range(3))
        self._mask_words = np.zeros(num_worlds, "<i4")
        self._features, self._gains = np.zeros((num_worlds, 2)), np.zeros(num_worlds)

    # Views are made on demand, because copying or pickling a game would part stored ones from their arrays.
    @property
    def _cells(self) -> np.ndarray:
        return self._boards.view(np.uint8).reshape(-1, 4, 4)

    @property
    def _masks(self) -> np.ndarray:
        return self._mask_words.view(bool).reshape(-1, 4)

    @property
    def state(self) -> dict[str, np.ndarray]:
        counts = {"scores": self._scores, "moves": self._moves, "steps": self._steps}
        derived = {"results": self._results, "masks": self._mask_words, "features": self._features}
        return {"cells": self._cells, "random": self._streams.state, **counts, **derived}

    def advance(self, rows: Rows, orders: np.ndarray, seeds: Mapping[int, int], options: ResetOptions) -> list[Column]:
        assert isinstance(rows.actions[0], ArrayStore)
        actions = rows.actions[0].array
        self._streams.seed(seeds)
        outputs = rows.rewards, rows.terminated, rows.truncated, self._mask_words
        if (bad := kernels.advance(orders, actions, self._max_steps, self._kernel_state, outputs)) >= 0:
            raise ValueError(
                f"game {rows.worlds[bad]} got the action {actions[bad]}; use 0 up, 1 right, 2 down or 3 left"
            )
        if self._score_features or self._shaped_reward:
            gains = rows.rewards if self._shaped_reward else self._gains
            kernels.update_features(orders, self._boards, self._scores, self._features, gains)
        observations = {"board": self._cells, "features": self._features} if self._score_features else self._cells
        rows.observations[0].write_batch(slice(None), len(self._cells), observations)
        rows.end_single_agent_tick()
        if self._render_mode == "human":
            for world in np.flatnonzero(orders != SKIP).tolist():
                self._render(world)
        return self._infos(orders, rows.ended)

    def last_observation(self, rows: Rows, world: int) -> Any:
        return rows.observations[0].unbatch(slice(world, world + 1))[0]

    def portable(self, orders: np.ndarray, actions: np.ndarray, outcomes: Outcomes) -> Portable:
        count = len(orders)
        shown, finals = np.zeros((count, 2), np.float32), np.zeros((3, count), np.int64)
        extras = int(self._score_features or self._shaped_reward), int(self._shaped_reward), self._features, shown
        arguments = orders, actions, self._max_steps, self._kernel_state, (*outcomes, self._mask_words), extras, finals
        observations = {"board": self._cells, "features": shown} if self._score_features else self._cells
        infos = {"action_mask": self._masks}, dict(zip(("score", "max_tile", "moves"), finals, strict=True))
        return Portable([(kernels.tick, len(orders))], arguments, self._streams, observations, *infos)

    @property
    def _kernel_state(self) -> kernels.State:
        return self._boards, self._results, self._scores, self._moves, self._steps, self._streams.state

    def _infos(self, orders: np.ndarray, ended: np.ndarray) -> list[Column]:
        if orders.max() == SKIP:
            moved = np.flatnonzero(orders != SKIP)
            columns, over = [Column(("action_mask",), moved, self._masks[moved])], moved[ended[moved]]
        else:
            columns, over = [Column(("action_mask",), self._worlds, self._masks.copy())], np.flatnonzero(ended)
        if len(over):
            largest = np.int64(1) << self._cells[over].max(axis=(1, 2)).astype(np.int64)
            results = {"score": self._scores[over], "max_tile": largest, "moves": self._moves[over]}
            columns += [Column((key,), over, values) for key, values in results.items()]
        return columns

    def _render(self, world: int) -> str | np.ndarray | None:
        board, score = self._cells[world], int(self._scores[world])
        if self._render_mode == "human":
            print(render.as_text(board, score))
        elif self._render_mode is not None:
            return render.as_text(board, score) if self._render_mode == "ansi" else render.as_image(board, score)
        return None


class Game2048Env(BatchOfOne):
    """One game. It takes `Game2048`'s options."""

    metadata = METADATA

    def __init__(self, **options: Any) -> None:
        super().__init__(Game2048(1, **options))


def make_vector_env(num_envs: int = 1, backend: str = "auto", **kwargs: Any) -> VecEnv:
    """The vector entry point, for `parenv.make_vec` and `gymnasium.make_vec`."""
    return make_game(Game2048, num_envs, backend, kwargs)
