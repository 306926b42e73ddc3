"""One tick of many games of Flappy Bird, and their observations. Every array is [worlds, ...]."""

import numpy as np

from parenv.batch.protocol import RESET, SKIP, STEP
from parenv.envs.compiled import kernel, next_random, rule
from parenv.envs.flappy import rules
from parenv.envs.flappy.rules import BIRD_HEIGHT, BIRD_WIDTH, BIRD_X, GROUND, PIPE_WIDTH, WIDTH, gap_top, pipe_x

ROWS, COLUMNS = 52, 36
"""The pixel observation, which shows everything above the ground."""
FEATURES = 5
GAME = np.dtype([("key", np.uint64), *((name, np.int64) for name in ("frame", "y", "speed", "steps", "score"))])


@kernel
def advance(
    orders: np.ndarray,
    actions: np.ndarray,
    settings: tuple[int, int, int, int, int],
    games: np.ndarray,
    random_state: np.ndarray,
    outputs: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> int:
    """Step or reset each world. Returns -1, or with nothing changed the first world whose action is not 0 or 1."""
    gap, flap_speed, frame_skip, max_steps, max_pipes = settings
    rewards, terminated, truncated = outputs
    for world in range(len(orders)):
        if orders[world] == STEP and actions[world] >> 1:
            return world
    for world in range(len(orders)):
        game, reward, dead = games[world], 0.0, False
        if orders[world] == SKIP:
            continue
        if orders[world] == RESET:
            game.key, game.y, game.speed = next_random(random_state, world), rules.START_Y, rules.START_SPEED
            game.frame, game.steps, game.score = 0, 0, 0
        else:
            game.steps += 1
            for repeat in range(frame_skip):
                game.frame += 1
                game.y, game.speed = rules.fly(game.y, game.speed, actions[world] == 1 and repeat == 0, flap_speed)
                before, game.score = game.score, rules.score_at(game.frame)
                dead = rules.has_crashed(game.key, game.frame, game.y, gap)
                reward += (
                    rules.DEATH_REWARD if dead else rules.PIPE_REWARD if game.score > before else rules.FRAME_REWARD
                )
                if dead or game.score >= max_pipes:
                    break
        rewards[world], terminated[world] = reward, dead
        truncated[world] = game.steps >= max_steps or game.score >= max_pipes
    return -1


@kernel
def write_features(games: np.ndarray, gap: int, out: np.ndarray) -> None:
    """Height, speed, the distance to the next pipe's far side, and how far below the bird the next two gaps lie."""
    for world in range(len(games)):
        game = games[world]
        pipe = rules.first_pipe_past(BIRD_X, game.frame)
        out[world, 0] = game.y / GROUND
        out[world, 1] = game.speed / rules.FASTEST_FALL
        out[world, 2] = (pipe_x(pipe, game.frame) + PIPE_WIDTH - BIRD_X) / WIDTH
        for ahead in range(2):
            out[world, 3 + ahead] = (gap_top(game.key, pipe + ahead) + (gap - BIRD_HEIGHT) / 2 - game.y) / GROUND


@kernel
def write_pixels(orders: np.ndarray, games: np.ndarray, gap: int, past: np.ndarray, out: np.ndarray) -> None:
    """Draw the stacks `out` [worlds, frames, ROWS, COLUMNS], oldest first, and keep their frames and heights in `past`.

    Drawing a frame again from those two numbers is as quick as copying it, and needs no store of pictures.
    """
    frames = past.shape[1]
    for world in range(len(games)):
        if orders[world] == SKIP:
            continue
        game = games[world]
        for place in range(frames):
            if place == frames - 1 or orders[world] == RESET:
                past[world, place, 0], past[world, place, 1] = game.frame, game.y
            else:
                past[world, place, 0], past[world, place, 1] = past[world, place + 1, 0], past[world, place + 1, 1]
            _draw(out[world, place], game.key, past[world, place, 0], past[world, place, 1], gap)


@rule
def _draw(picture: np.ndarray, key: np.uint64, frame: int, y: int, gap: int) -> None:
    _fill(picture, 0, WIDTH, 0, GROUND, 0)
    first = rules.first_pipe_past(0, frame)
    for pipe in range(first, first + rules.PIPES_IN_VIEW):
        x, top = pipe_x(pipe, frame), gap_top(key, pipe)
        _fill(picture, x, x + PIPE_WIDTH, 0, top, 255)
        _fill(picture, x, x + PIPE_WIDTH, top + gap, GROUND, 255)
    _fill(picture, BIRD_X, BIRD_X + BIRD_WIDTH, y, y + BIRD_HEIGHT, 255)


@rule
def _fill(picture: np.ndarray, left: int, right: int, top: int, bottom: int, value: int) -> None:
    """Set the cells whose centres lie in a rectangle of the full-size screen."""
    first, last = _first_cell(left, WIDTH, COLUMNS), _first_cell(right, WIDTH, COLUMNS)
    for row in range(_first_cell(top, GROUND, ROWS), _first_cell(bottom, GROUND, ROWS)):
        for column in range(first, last):
            picture[row, column] = value


@rule
def _first_cell(edge: int, pixels: int, cells: int) -> int:
    """The first whose centre is at or past `edge`."""
    return min(max(-((pixels - 2 * edge * cells) // (2 * pixels)), 0), cells)
