"""Draws the game at full size and in colour."""

from functools import cache

import numpy as np

from parenv.envs.digits import Colour, draw_number
from parenv.envs.flappy import rules
from parenv.envs.flappy.rules import BIRD_HEIGHT, BIRD_WIDTH, BIRD_X, GROUND, HEIGHT, PIPE_WIDTH, WIDTH

ZENITH, HORIZON, SUN, HILLS = (58, 66, 128), (250, 176, 132), (255, 226, 170), (132, 96, 134)
STONE, STONE_LIGHT, STONE_DARK = (46, 112, 120), (84, 156, 156), (28, 72, 88)
EARTH, EARTH_LIGHT = (52, 40, 66), (78, 60, 90)
FEATHERS, BREAST, WING, BEAK, INK = (250, 250, 244), (240, 120, 84), (176, 190, 214), (255, 196, 60), (24, 22, 40)

_Y, _X = np.mgrid[:HEIGHT, :WIDTH]


def as_image(key: np.uint64, frame: int, y: int, speed: int, gap: int) -> np.ndarray:
    """Draw one frame of a game, as [512, 288, 3] uint8."""
    image = _sky().copy()
    first = rules.first_pipe_past(0, frame)
    for pipe in range(first, first + rules.PIPES_IN_VIEW):
        _draw_pillars(image, rules.pipe_x(pipe, frame), rules.gap_top(key, pipe), gap)
    image[GROUND:] = EARTH
    image[GROUND : GROUND + 14][(_X + _Y + rules.PIPE_SPEED * frame)[:14] % 24 < 12] = EARTH_LIGHT
    _draw_bird(image, y, rising=speed < 0)
    draw_number(image, rules.score_at(frame), (GROUND + 60, WIDTH // 2), 7, SUN)
    return image


@cache
def _sky() -> np.ndarray:
    depth = np.minimum(_Y // 34 * 34 / GROUND, 1)[..., None]  # in bands, which also suits a GIF's few colours
    image = ((1 - depth) * ZENITH + depth * HORIZON).astype(np.uint8)
    image[np.hypot(_X - 206, _Y - 326) < 44] = SUN
    image[350 + 16 * np.sin(_X / 37) + 9 * np.sin(_X / 15 + 1) < _Y] = HILLS
    return image


def _draw_pillars(image: np.ndarray, x: int, top: int, gap: int) -> None:
    for rows, cap in ((slice(0, top), top - 10), (slice(top + gap, GROUND), top + gap)):
        image[rows, max(x, 0) : x + PIPE_WIDTH] = STONE
        for flute in range(x + 7, x + PIPE_WIDTH - 4, 11):
            image[rows, max(flute, 0) : max(flute + 4, 0)] = STONE_LIGHT
        image[cap : cap + 10, max(x, 0) : x + PIPE_WIDTH] = STONE_DARK


def _draw_bird(image: np.ndarray, y: int, rising: bool) -> None:
    """Draw the bird so that it fills its collision box."""
    area = slice(max(y, 0), max(y + BIRD_HEIGHT, 0)), slice(BIRD_X, BIRD_X + BIRD_WIDTH)
    across, down = _X[area] - BIRD_X + 0.5, _Y[area] - y + 0.5

    def oval(x: float, y: float, width: float, height: float) -> np.ndarray:
        return np.hypot((across - x) / width, (down - y) / height) < 1

    body = oval(16, 12, 13, 12)
    parts: list[tuple[np.ndarray, Colour]] = [
        ((across < 8) & (abs(down - 10) < 6 - across / 2), WING),
        ((across > 26) & (abs(down - 11) < (BIRD_WIDTH - across) / 2), BEAK),
        (body, FEATHERS),
        (body & oval(23, 21, 10, 7), BREAST),
        (oval(12, 16 if rising else 9, 7, 4), WING),
        (oval(22, 8, 2.2, 2.2), INK),
    ]
    for shape, colour in parts:
        image[area][shape] = colour
