"""Draws a board of exponents [4, 4], as text or as an image."""

import colorsys

import numpy as np

from parenv.envs.digits import Colour, draw_number
from parenv.envs.game2048.rules import MAX_EXPONENT

TILE, GAP, HEADER = 80, 8, 40
WIDTH = 4 * TILE + 5 * GAP
BACKGROUND, EMPTY, DARK_INK, LIGHT_INK = (30, 34, 44), (48, 54, 68), (20, 22, 28), (235, 238, 245)


def as_text(board: np.ndarray, score: int) -> str:
    """Return the board's tiles and the score as lines of text."""
    lines = ["".join(f"{1 << exponent if exponent else '.':>7}" for exponent in row) for row in board.tolist()]
    return "\n".join([*lines, f"score {score:,}", ""])


def as_image(board: np.ndarray, score: int) -> np.ndarray:
    """Draw the board with the score above it, as [height, width, 3] uint8."""
    image = np.full((HEADER + WIDTH, WIDTH, 3), BACKGROUND, np.uint8)
    draw_number(image, score, ((HEADER + GAP) // 2, WIDTH // 2), 4, LIGHT_INK)
    for (row, column), exponent in np.ndenumerate(board.astype(int)):
        top, left = HEADER + GAP + row * (TILE + GAP), GAP + column * (TILE + GAP)
        image[top : top + TILE, left : left + TILE] = _colour(exponent) if exponent else EMPTY
        if exponent:
            scale = min(6, (TILE - 4) // (4 * len(str(1 << exponent))))
            draw_number(image, 1 << exponent, (top + TILE // 2, left + TILE // 2), scale, DARK_INK)
    return image


def _colour(exponent: int) -> Colour:
    """Return a tile's colour. It starts from pale blue for a 2, and goes round the colour wheel, growing stronger."""
    share = (exponent - 1) / (MAX_EXPONENT - 1)
    red, green, blue = colorsys.hsv_to_rgb((0.58 - 0.85 * share) % 1, 0.2 + 0.55 * share**0.5, 0.95)
    return int(255 * red), int(255 * green), int(255 * blue)
