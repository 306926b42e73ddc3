"""Flappy Bird as a batch, as a vector env, and as a single Gymnasium env."""

from functools import partial
from numbers import Integral

import numpy as np
from gymnasium import spaces

from parenv.batch.spec import WorldSpec
from parenv.envs.flappy import kernels, render, rules
from parenv.envs.jit.batch import CompiledBatch, Portable, loop_over_worlds, parse_limit
from parenv.envs.jit.entry_points import CompiledEnv, make_game
from parenv.options import check_choice, check_count

FRAMES_PER_SECOND = 30
METADATA = {
    "render_modes": ["rgb_array"],
    "render_fps": FRAMES_PER_SECOND,
    "figures": {"score": "pipes {mean:,.1f}"},
    "keys": {"space": 1, "up": 1},
    "idle_action": 0,
}
STRONGEST_FLAP = -20
MAX_FRAME_STACK = 64
STATE_SPACE = spaces.Box(-2, 2, (kernels.FEATURES,), np.float32)


class FlappyBird(CompiledBatch):
    """A batch of Flappy Bird games.

    Args:
        num_worlds: The number of games.
        obs_type: "state" for five numbers, or "pixels" for a stack of binary 52 x 36 frames.
        frame_stack: The number of frames in that stack, one for each step.
        gap: The height of a pipe's opening, in pixels.
        flap_speed: The speed that a flap sets, in pixels a frame. Negative is up.
        frame_skip: The number of frames in a step. A flap comes on the first, and the rewards are added up.
        max_episode_steps: Truncate a game after this many steps.
        max_pipes: Truncate a game at this score, so that a perfect player's game ends too.
        render_mode: "rgb_array" for the full-size image.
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
        check_count("frame_stack", frame_stack)
        if frame_stack > MAX_FRAME_STACK:
            raise ValueError(f"frame_stack must be at most {MAX_FRAME_STACK}, not {frame_stack:,}")
        check_count("frame_skip", frame_skip)
        _check_pixels("gap", gap, rules.BIRD_HEIGHT, rules.GROUND - rules.LOWEST_GAP)
        _check_pixels("flap_speed", flap_speed, STRONGEST_FLAP, -1)
        limits = parse_limit("max_episode_steps", max_episode_steps), parse_limit("max_pipes", max_pipes)
        self._params = kernels.Params(int(gap), int(flap_speed), parse_limit("frame_skip", frame_skip), *limits)
        self._pixels = pixels = obs_type == "pixels"

        space = spaces.Box(0, 255, (frame_stack, kernels.ROWS, kernels.COLUMNS), np.uint8) if pixels else STATE_SPACE
        metadata = METADATA | {"render_fps": FRAMES_PER_SECOND / frame_skip, "stacked_frames": pixels}
        super().__init__(num_worlds, WorldSpec.single(space, spaces.Discrete(2), metadata, render_mode))
        self._games = np.zeros(num_worlds, kernels.GAME)
        self._history = np.zeros((num_worlds, frame_stack * pixels, 2), np.int64)
        if pixels:
            self._state = self._games, self._streams, self._history
            self._phases = (kernels.step_before_pixels, 1), (kernels.draw_word, frame_stack * kernels.WORDS_PER_FRAME)
        else:
            self._state = self._games, self._streams
            self._phases = ((kernels.step_with_features, 1),)
        self._kernel = loop_over_worlds(kernels.step_with_pixels if pixels else kernels.step_with_features)

    def infos(self) -> dict[str, np.ndarray]:
        """Return each game's score."""
        return {"score": self._games["score"]}

    def portable(self, actions: np.ndarray) -> Portable:
        """Describe the step for a GPU, which draws pixel observations a word at a time."""
        step = super().portable(actions)
        words = step.out.observations.reshape(-1).view(kernels.WORD)
        return step._replace(out=step.out._replace(observations=words)) if self._pixels else step

    def _saved_arrays(self) -> dict[str, np.ndarray]:
        return {"": self._games, "past": self._history, "random": self._streams}

    def _render(self, world: int) -> np.ndarray:
        game = self._games[world]
        return render.as_image(game["key"], int(game["frame"]), int(game["y"]), int(game["speed"]), self._params.gap)


class FlappyBirdEnv(CompiledEnv):
    """One game of Flappy Bird. It takes `FlappyBird`'s options."""

    game = FlappyBird
    metadata = METADATA
    action_hint = "; use 0 glide or 1 flap"


make_vector_env = partial(make_game, FlappyBird)


def _check_pixels(name: str, value: object, low: int, high: int) -> None:
    if not (isinstance(value, Integral) and low <= int(value) <= high):
        raise ValueError(f"{name} must be a whole number of pixels from {low} to {high}, not {value!r}")
