"""Flappy Bird as a batch, as a vector env, and as a single Gymnasium env."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium import spaces

from parenv.batch.protocol import SKIP, ResetOptions
from parenv.batch.rows import Rows
from parenv.batch.single import BatchOfOne
from parenv.batch.spec import WorldSpec
from parenv.batch.stores import ArrayStore
from parenv.envs.flappy import kernels, render, rules
from parenv.envs.jit.batch import NO_LIMIT, Outcomes, Portable, Views
from parenv.envs.jit.factory import make_game
from parenv.envs.jit.streams import Streams
from parenv.infos.columns import Column
from parenv.options import check_choice, check_count
from parenv.vector import VecEnv

FRAMES_PER_SECOND = 30
METADATA: dict[str, Any] = {
    "render_modes": ["rgb_array"],
    "render_fps": FRAMES_PER_SECOND,
    "figures": {"score": "pipes {mean:,.1f}"},
    "keys": {"space": 1, "up": 1},
    "idle_action": 0,
}
HARDEST_FLAP = -20
DEEPEST_STACK = 64
STATE_SPACE = spaces.Box(-2, 2, (kernels.FEATURES,), np.float32)


class FlappyBird:
    """Many games, as a `Batch`.

    Args:
        num_worlds: How many.
        obs_type: "state" for five numbers, or "pixels" for a stack of binary 52 x 36 frames.
        frame_stack: The frames in that stack, one for each step.
        gap: The height of a pipe's opening, in pixels.
        flap_speed: The speed that a flap sets, in pixels a frame. Negative is up.
        frame_skip: The frames in a step. A flap comes on the first, and the rewards are added up.
        max_episode_steps: Truncate a game after this many steps.
        max_pipes: Truncate a game at this score, so that a perfect player's ends too.
        render_mode: "rgb_array" for the full-size picture.
    """

    def __init__(
        self,
        num_worlds: int,
        *,
        obs_type: str = "state",
        frame_stack: int = 4,
        gap: int = 100,
        flap_speed: int = -9,
        frame_skip: int = 1,
        max_episode_steps: int | None = None,
        max_pipes: int | None = 1000,
        render_mode: str | None = None,
    ) -> None:
        check_choice("obs_type", obs_type, ["state", "pixels"])
        check_choice("render_mode", render_mode, [None, "rgb_array"])
        limits = {"max_episode_steps": max_episode_steps, "max_pipes": max_pipes}
        counts = {name: NO_LIMIT if limit is None else limit for name, limit in limits.items()}
        for name, count in {"frame_stack": frame_stack, "frame_skip": frame_skip, **counts}.items():
            check_count(name, count)
        if frame_stack > DEEPEST_STACK:
            raise ValueError(f"frame_stack must be at most {DEEPEST_STACK}, not {frame_stack:,}")
        _check_pixels("gap", gap, rules.BIRD_HEIGHT, rules.GROUND - rules.LOWEST_GAP)
        _check_pixels("flap_speed", flap_speed, HARDEST_FLAP, -1)
        self._settings = tuple(int(min(each, NO_LIMIT)) for each in (gap, flap_speed, frame_skip, *counts.values()))
        self._gap, self._pixels, self._render_mode = int(gap), obs_type == "pixels", render_mode

        pixels = spaces.Box(0, 255, (frame_stack, kernels.ROWS, kernels.COLUMNS), np.uint8)
        metadata = METADATA | {"render_fps": FRAMES_PER_SECOND / frame_skip, "stacked_frames": self._pixels}
        spec = WorldSpec.single(pixels if self._pixels else STATE_SPACE, spaces.Discrete(2), metadata, render_mode)
        self.specs = [replace(spec, strict_actions=True)] * num_worlds
        self._streams = Streams(num_worlds)
        self.envs = Views(spec, self._streams, self._render)
        self._worlds, self._games = np.arange(num_worlds), np.zeros(num_worlds, kernels.GAME)
        self._past = np.zeros((num_worlds, frame_stack * self._pixels, 2), np.int64)

    @property
    def state(self) -> dict[str, np.ndarray]:
        return {
            **{name: self._games[name] for name in kernels.GAME.names or ()},
            "past": self._past,
            "random": self._streams.state,
        }

    def advance(self, rows: Rows, orders: np.ndarray, seeds: Mapping[int, int], options: ResetOptions) -> list[Column]:
        actions, observations, games = rows.actions[0], rows.observations[0], self._games
        assert isinstance(actions, ArrayStore)
        assert isinstance(observations, ArrayStore)
        self._streams.seed(seeds)
        outputs = rows.rewards, rows.terminated, rows.truncated
        if (bad := kernels.advance(orders, actions.array, self._settings, games, self._streams.state, outputs)) >= 0:  # type: ignore[arg-type]
            raise ValueError(f"game {rows.worlds[bad]} got the action {actions.array[bad]}; use 0 glide or 1 flap")
        if self._pixels:
            kernels.write_pixels(orders, games, self._gap, self._past, observations.array)
        else:
            kernels.write_features(games, self._gap, observations.array)
        rows.end_single_agent_tick()
        if orders.max() == SKIP:
            moved = np.flatnonzero(orders != SKIP)
            return [Column(("score",), moved, games["score"][moved])]
        return [Column(("score",), self._worlds, games["score"].copy())]

    def last_observation(self, rows: Rows, world: int) -> Any:
        return rows.observations[0].unbatch(slice(world, world + 1))[0]

    def portable(self, orders: np.ndarray, actions: np.ndarray, outcomes: Outcomes) -> Portable:
        space = self.specs[0].groups[0].observation_space
        out = np.zeros((len(orders), *(space.shape or ())), space.dtype)
        inputs = orders, actions, self._settings, self._games, self._streams.state, outcomes
        infos = {"score": self._games["score"]}
        if not self._pixels:
            return Portable([(kernels.tick_with_features, len(orders))], (inputs, out), self._streams, out, infos, {})
        words = out.reshape(-1).view(kernels.WORD)
        phases = [(kernels.tick_before_pixels, len(orders)), (kernels.draw_word, len(words))]
        return Portable(phases, (inputs, self._past, words), self._streams, out, infos, {})

    def _render(self, world: int) -> np.ndarray | None:
        game = self._games[world]
        if self._render_mode is None:
            return None
        return render.as_image(game["key"], int(game["frame"]), int(game["y"]), int(game["speed"]), self._gap)


class FlappyBirdEnv(BatchOfOne):
    """One game. It takes `FlappyBird`'s options."""

    metadata = METADATA

    def __init__(self, **options: Any) -> None:
        super().__init__(game := FlappyBird(1, **options))
        self.metadata = game.specs[0].metadata


def make_vector_env(num_envs: int = 1, backend: str = "auto", **kwargs: Any) -> VecEnv:
    """The vector entry point, for `parenv.make_vec` and `gymnasium.make_vec`."""
    return make_game(FlappyBird, num_envs, backend, kwargs)


def _check_pixels(name: str, value: object, low: int, high: int) -> None:
    if not (isinstance(value, Integral) and low <= int(value) <= high):
        raise ValueError(f"{name} must be a whole number of pixels from {low} to {high}, not {value!r}")
