"""One tick of many games of Flappy Bird, and their observations. Every array is [worlds, ...]."""

from typing import Any

import numpy as np

from parenv.batch.protocol import RESET, SKIP, STEP
from parenv.envs.flappy import rules
from parenv.envs.flappy.rules import BIRD_HEIGHT, BIRD_WIDTH, BIRD_X, GROUND, PIPE_WIDTH, WIDTH, gap_top, pipe_x
from parenv.envs.jit.batch import Outcomes
from parenv.envs.jit.decorators import kernel, rule
from parenv.envs.jit.streams import next_random

ROWS, COLUMNS = 52, 36
"""The pixel observation, which shows everything above the ground."""
WORD = np.uint32
"""A GPU's thread draws as many pixels as fit in one of these, so that neighbouring threads make one wide store."""
PIXELS_PER_WORD = np.dtype(WORD).itemsize
WORDS_PER_ROW = COLUMNS // PIXELS_PER_WORD
FEATURES = 5
GAME = np.dtype(
    [("key", np.uint64), *((name, np.int64) for name in ("frame", "y", "speed", "steps", "score"))], align=True
)
Settings = tuple[int, int, int, int, int]
"""The gap, the flap's speed, the frames in a step, and the most steps and pipes."""
Rectangle = tuple[int, int, int, int]
"""Left, right, top and bottom, of which the right and the bottom are excluded."""


@kernel
def advance(
    orders: np.ndarray,
    actions: np.ndarray,
    settings: Settings,
    games: np.ndarray,
    random_state: np.ndarray,
    outputs: Outcomes,
) -> int:
    """Step or reset each world. Returns -1, or with nothing changed the first world whose action is not 0 or 1."""
    for world in range(len(orders)):
        if orders[world] == STEP and actions[world] >> 1:
            return world
    for world in range(len(orders)):
        if orders[world] != SKIP:
            _play(world, orders[world], actions[world], settings, games[world], random_state, outputs)
    return -1


@kernel
def write_features(games: np.ndarray, gap: int, out: np.ndarray) -> None:
    for world in range(len(games)):
        _describe(games[world], gap, out[world])


@kernel
def write_pixels(orders: np.ndarray, games: np.ndarray, gap: int, past: np.ndarray, out: np.ndarray) -> None:
    for world in range(len(games)):
        if orders[world] != SKIP:
            _draw_stack(orders[world], games[world], gap, past[world], out[world])


@rule
def tick_with_features(world: int, inputs: Any, out: np.ndarray) -> None:
    """`advance`, whose arguments are `inputs`, and `write_features`, as a GPU's thread makes them for one world."""
    orders, actions, settings, games, random_state, outputs = inputs
    if orders[world] != SKIP:
        _play(world, orders[world], actions[world], settings, games[world], random_state, outputs)
        _describe(games[world], settings[0], out[world])


@rule
def tick_before_pixels(world: int, inputs: Any, past: np.ndarray, words: np.ndarray) -> None:
    """The first of a GPU's two phases for pixel observations, with a thread for each world."""
    orders, actions, settings, games, random_state, outputs = inputs
    if orders[world] != SKIP:
        _play(world, orders[world], actions[world], settings, games[world], random_state, outputs)
        _push_frame(orders[world], games[world], past[world])


@rule
def draw_word(index: int, inputs: Any, past: np.ndarray, words: np.ndarray) -> None:
    """The second phase, with a thread for each of `words`, which is the flattened observations."""
    orders, _, settings, games, _, _ = inputs
    picture, word = divmod(index, ROWS * WORDS_PER_ROW)
    world, place = divmod(picture, past.shape[1])
    if orders[world] == SKIP:
        return
    row, column = word // WORDS_PER_ROW, word % WORDS_PER_ROW * PIXELS_PER_WORD
    key, frame, y = games[world].key, past[world, place, 0], past[world, place, 1]
    pixels = _covered_pixels(_bird_cells(y), row, column)
    for number in range(rules.PIPES_IN_VIEW):
        upper, lower = _pipe_cells(number, key, frame, settings[0])
        pixels |= _covered_pixels(upper, row, column) | _covered_pixels(lower, row, column)
    words[index] = pixels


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
def _play(
    world: int, order: int, action: int, settings: Settings, game: Any, random_state: np.ndarray, outputs: Outcomes
) -> None:
    gap, flap_speed, frame_skip, max_steps, max_pipes = settings
    rewards, terminated, truncated = outputs
    reward, dead = 0.0, False
    if order == RESET:
        game.key, game.y, game.speed = next_random(random_state, world), rules.START_Y, rules.START_SPEED
        game.frame, game.steps, game.score = 0, 0, 0
    else:
        game.steps += 1
        for repeat in range(frame_skip):
            game.frame += 1
            game.y, game.speed = rules.fly(game.y, game.speed, action == 1 and repeat == 0, flap_speed)
            before, game.score = game.score, rules.score_at(game.frame)
            dead = rules.has_crashed(game.key, game.frame, game.y, gap)
            reward += rules.DEATH_REWARD if dead else rules.PIPE_REWARD if game.score > before else rules.FRAME_REWARD
            if dead or game.score >= max_pipes:
                break
    rewards[world], terminated[world] = reward, dead
    truncated[world] = game.steps >= max_steps or game.score >= max_pipes


@rule
def _describe(game: Any, gap: int, out: np.ndarray) -> None:
    """Height, speed, the distance to the next pipe's far side, and how far below the bird the next two gaps lie."""
    pipe = rules.first_pipe_past(BIRD_X, game.frame)
    out[0] = game.y / GROUND
    out[1] = game.speed / rules.FASTEST_FALL
    out[2] = (pipe_x(pipe, game.frame) + PIPE_WIDTH - BIRD_X) / WIDTH
    for ahead in range(2):
        out[3 + ahead] = (gap_top(game.key, pipe + ahead) + (gap - BIRD_HEIGHT) / 2 - game.y) / GROUND


@rule
def _draw_stack(order: int, game: Any, gap: int, past: np.ndarray, out: np.ndarray) -> None:
    """Add the newest frame to `past`, and draw all of them into `out` [frames, ROWS, COLUMNS]."""
    _push_frame(order, game, past)
    for place in range(len(past)):
        _draw(out[place], game.key, past[place, 0], past[place, 1], gap)


@rule
def _push_frame(order: int, game: Any, past: np.ndarray) -> None:
    """Add the game's frame number and height to `past` [frames, 2], oldest first. A reset fills it with them.

    Drawing a frame again from those two numbers is as quick as copying it, and needs no store of pictures.
    """
    frames = len(past)
    for place in range(frames):
        if place == frames - 1 or order == RESET:
            past[place, 0], past[place, 1] = game.frame, game.y
        else:
            past[place, 0], past[place, 1] = past[place + 1, 0], past[place + 1, 1]


@rule
def _draw(picture: np.ndarray, key: np.uint64, frame: int, y: int, gap: int) -> None:
    _fill(picture, (0, COLUMNS, 0, ROWS), 0)
    for number in range(rules.PIPES_IN_VIEW):
        upper, lower = _pipe_cells(number, key, frame, gap)
        _fill(picture, upper, 255)
        _fill(picture, lower, 255)
    _fill(picture, _bird_cells(y), 255)


@rule
def _fill(picture: np.ndarray, cells: Rectangle, value: int) -> None:
    left, right, top, bottom = cells
    for row in range(top, bottom):
        for column in range(left, right):
            picture[np.uint64(row), np.uint64(column)] = value  # Numba checks signed indices for being negative.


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
    return (
        _first_cell(left, WIDTH, COLUMNS),
        _first_cell(right, WIDTH, COLUMNS),
        _first_cell(top, GROUND, ROWS),
        _first_cell(bottom, GROUND, ROWS),
    )


@rule
def _first_cell(edge: int, pixels: int, cells: int) -> int:
    """The first whose centre is at or past `edge`."""
    return min(max(-((pixels - 2 * edge * cells) // (2 * pixels)), 0), cells)
