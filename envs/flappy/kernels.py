"""One step of many games of Flappy Bird, and their observations. Every array is [worlds, ...]."""

from typing import Any, NamedTuple

import numpy as np

from parenv.batch.protocol import RESET, SKIP
from parenv.envs.flappy import rules
from parenv.envs.flappy.rules import BIRD_HEIGHT, BIRD_WIDTH, BIRD_X, GROUND, PIPE_WIDTH, WIDTH, gap_top, pipe_x
from parenv.envs.jit.batch import Outputs
from parenv.envs.jit.decorators import rule
from parenv.envs.jit.streams import next_random

ROWS, COLUMNS = 52, 36
"""The size of a pixel observation, which shows everything above the ground."""
WORD = np.uint32
"""A GPU's thread draws as many pixels as fit in one of these, so that neighbouring threads make one wide store."""
PIXELS_PER_WORD = np.dtype(WORD).itemsize
WORDS_PER_ROW = COLUMNS // PIXELS_PER_WORD
WORDS_PER_FRAME = ROWS * WORDS_PER_ROW
FEATURES = 5
GAME = np.dtype({"names": ["key", "frame", "y", "speed", "steps", "score"], "formats": ["u8"] + 5 * ["i8"]}, align=True)

State = tuple[np.ndarray, ...]
"""The `GAME` records, the random streams and, for pixel observations, the history that `_push_frame` keeps."""
Rectangle = tuple[int, int, int, int]
"""The left, right, top and bottom edges, of which the right and the bottom are excluded."""


class Params(NamedTuple):
    """The options of `FlappyBird` that the rules read."""

    gap: int
    flap_speed: int
    frame_skip: int
    max_steps: int
    max_pipes: int


@rule
def step_with_features(
    world: int, orders: np.ndarray, actions: np.ndarray, params: Params, state: State, out: Outputs
) -> None:
    """Advance one game, and write its "state" observation.

    That is the height, the speed, the distance to the next pipe's far side, and how far below the next two gaps lie.
    """
    if orders[world] != SKIP:
        _step(world, orders[world], actions[world], params, state, out)
    game, obs = state[0][world], out.observations[world]
    pipe = rules.first_pipe_past(BIRD_X, game.frame)
    obs[0] = game.y / GROUND
    obs[1] = game.speed / rules.FASTEST_FALL
    obs[2] = (pipe_x(pipe, game.frame) + PIPE_WIDTH - BIRD_X) / WIDTH
    for ahead in range(2):
        obs[3 + ahead] = (gap_top(game.key, pipe + ahead) + (params.gap - BIRD_HEIGHT) / 2 - game.y) / GROUND


@rule
def step_before_pixels(
    world: int, orders: np.ndarray, actions: np.ndarray, params: Params, state: State, out: Outputs
) -> None:
    """Advance one game, and add the new frame to its history. A GPU then runs `draw_word`."""
    games, _, history = state
    if orders[world] != SKIP:
        _step(world, orders[world], actions[world], params, state, out)
        _push_frame(orders[world], games[world], history[world])


@rule
def step_with_pixels(
    world: int, orders: np.ndarray, actions: np.ndarray, params: Params, state: State, out: Outputs
) -> None:
    """Advance one game, and draw all the frames of its observation as a CPU does."""
    games, _, history = state
    step_before_pixels(world, orders, actions, params, state, out)
    for index in range(history.shape[1] if orders[world] != SKIP else 0):
        frame, y = history[world, index, 0], history[world, index, 1]
        _draw(out.observations[world, index], games[world].key, frame, y, params.gap)


@rule
def draw_word(word: int, orders: np.ndarray, actions: np.ndarray, params: Params, state: State, out: Outputs) -> None:
    """Draw one word of `out.observations`, which is the pixel observations as a flat array of `WORD`s."""
    games, _, history = state
    image, offset = divmod(word, WORDS_PER_FRAME)
    world, index = divmod(image, history.shape[1])
    if orders[world] == SKIP:
        return
    row, column = offset // WORDS_PER_ROW, offset % WORDS_PER_ROW * PIXELS_PER_WORD
    key, frame, y = games[world].key, history[world, index, 0], history[world, index, 1]
    pixels = _covered_pixels(_bird_cells(y), row, column)
    for number in range(rules.PIPES_IN_VIEW):
        upper, lower = _pipe_cells(number, key, frame, params.gap)
        pixels |= _covered_pixels(upper, row, column) | _covered_pixels(lower, row, column)
    out.observations[word] = pixels


@rule
def _covered_pixels(cells: Rectangle, row: int, column: int) -> int:
    """Return the word that starts at `column`, with 255 in each byte whose cell lies in the rectangle."""
    left, right, top, bottom = cells
    pixels = 0
    for byte in range(PIXELS_PER_WORD):
        if top <= row < bottom and left <= column + byte < right:
            pixels |= 255 << 8 * byte
    return pixels


@rule
def _step(world: int, order: int, action: int, params: Params, state: State, out: Outputs) -> None:
    game = state[0][world]
    reward, dead = 0.0, False
    if order == RESET:
        game.key = next_random(state[1], world)
        game.y, game.speed = rules.START_Y, rules.START_SPEED
        game.frame = game.steps = game.score = 0
    else:
        game.steps += 1
        for repeat in range(params.frame_skip):
            game.frame += 1
            game.y, game.speed = rules.fly(game.y, game.speed, action == 1 and repeat == 0, params.flap_speed)
            before, game.score = game.score, rules.score_at(game.frame)
            dead = rules.has_crashed(game.key, game.frame, game.y, params.gap)
            reward += rules.DEATH_REWARD if dead else rules.PIPE_REWARD if game.score > before else rules.FRAME_REWARD
            if dead or game.score >= params.max_pipes:
                break
    out.rewards[world], out.terminated[world] = reward, dead
    out.truncated[world] = game.steps >= params.max_steps or game.score >= params.max_pipes


@rule
def _push_frame(order: int, game: Any, history: np.ndarray) -> None:
    """Add the game's frame number and height to `history` [frames, 2], oldest first. A reset fills it with them.

    Drawing a frame again from those two numbers is as quick as copying it, and needs no store of images.
    """
    for index in range(len(history)):
        if index == len(history) - 1 or order == RESET:
            history[index, 0], history[index, 1] = game.frame, game.y
        else:
            history[index, 0], history[index, 1] = history[index + 1, 0], history[index + 1, 1]


@rule
def _draw(image: np.ndarray, key: np.uint64, frame: int, y: int, gap: int) -> None:
    _fill(image, (0, COLUMNS, 0, ROWS), 0)
    for number in range(rules.PIPES_IN_VIEW):
        upper, lower = _pipe_cells(number, key, frame, gap)
        _fill(image, upper, 255)
        _fill(image, lower, 255)
    _fill(image, _bird_cells(y), 255)


@rule
def _fill(image: np.ndarray, cells: Rectangle, value: int) -> None:
    left, right, top, bottom = cells
    for row in range(top, bottom):
        for column in range(left, right):
            image[np.uint64(row), np.uint64(column)] = value  # Numba checks signed indices for being negative.


@rule
def _bird_cells(y: int) -> Rectangle:
    return _cells(BIRD_X, BIRD_X + BIRD_WIDTH, y, y + BIRD_HEIGHT)


@rule
def _pipe_cells(number: int, key: np.uint64, frame: int, gap: int) -> tuple[Rectangle, Rectangle]:
    """Return the upper and the lower part of one of the pipes in view, counted from the left."""
    pipe = rules.first_pipe_past(0, frame) + number
    x, top = pipe_x(pipe, frame), gap_top(key, pipe)
    return _cells(x, x + PIPE_WIDTH, 0, top), _cells(x, x + PIPE_WIDTH, top + gap, GROUND)


@rule
def _cells(left: int, right: int, top: int, bottom: int) -> Rectangle:
    """Return the cells whose centres lie in a rectangle of the full-size screen."""
    columns = _first_cell(left, WIDTH, COLUMNS), _first_cell(right, WIDTH, COLUMNS)
    return columns[0], columns[1], _first_cell(top, GROUND, ROWS), _first_cell(bottom, GROUND, ROWS)


@rule
def _first_cell(edge: int, pixels: int, cells: int) -> int:
    """Return the first cell whose centre is at or past `edge`."""
    return min(max(-((pixels - 2 * edge * cells) // (2 * pixels)), 0), cells)
