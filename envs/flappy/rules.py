"""The classic game's rules, in whole pixels with y down. The pipes follow from a game's key and its frame alone."""

import numpy as np

from parenv.envs.jit.decorators import rule
from parenv.envs.jit.streams import GOLDEN_GAMMA, below, mix

WIDTH, HEIGHT, GROUND = 288, 512, 404
BIRD_X, BIRD_WIDTH, BIRD_HEIGHT = 57, 34, 24
START_Y, START_SPEED = 244, -9
GRAVITY, FASTEST_FALL = 1, 10
CEILING = -2 * BIRD_HEIGHT
"""A flap above this does nothing."""
PIPE_WIDTH, PIPE_SPACING, PIPE_SPEED = 52, 144, 4
PIPES_IN_VIEW = 3
HIGHEST_GAP, LOWEST_GAP = 100, 170
"""The range of a gap's top."""
FRAME_REWARD, PIPE_REWARD, DEATH_REWARD = 0.1, 1.0, -1.0


@rule
def fly(y: int, speed: int, flap: bool, flap_speed: int) -> tuple[int, int]:
    """Return the bird's height and speed one frame later."""
    speed = flap_speed if flap and y > CEILING else min(speed + GRAVITY, FASTEST_FALL)
    return min(y + speed, GROUND - BIRD_HEIGHT), speed


@rule
def pipe_x(pipe: int, frame: int) -> int:
    """Return a pipe's left edge. Pipes count from 0."""
    return WIDTH + PIPE_SPACING * pipe - PIPE_SPEED * frame


def first_pipe_distance(frame: int) -> int:
    """Return the pixels from the bird's front to the first pipe at a frame. They are negative once it is reached."""
    return pipe_x(0, frame) - BIRD_X - BIRD_WIDTH


@rule
def gap_top(key: np.uint64, pipe: int) -> int:
    """Return the top of a pipe's gap, which is drawn from the game's random key."""
    return HIGHEST_GAP + below(mix(key + GOLDEN_GAMMA * np.uint64(pipe)), LOWEST_GAP - HIGHEST_GAP + 1)


@rule
def first_pipe_past(x: int, frame: int) -> int:
    """Return the first pipe that has any part to the right of `x`."""
    return max((x - PIPE_WIDTH - pipe_x(0, frame)) // PIPE_SPACING + 1, 0)


@rule
def score_at(frame: int) -> int:
    """Count the pipes whose middles had reached the bird's middle when the frame began."""
    return first_pipe_past(BIRD_X + BIRD_WIDTH // 2 + PIPE_WIDTH // 2, frame - 1)


@rule
def has_crashed(key: np.uint64, frame: int, y: int, gap: int) -> bool:
    """Tell whether the bird touches the ground or a pipe."""
    pipe = first_pipe_past(BIRD_X, frame)
    top = gap_top(key, pipe)
    level = pipe_x(pipe, frame) < BIRD_X + BIRD_WIDTH
    return y + BIRD_HEIGHT >= GROUND - 1 or (level and (y < top or y + BIRD_HEIGHT > top + gap))
