"""Draws rectangles from above."""

import math

import numpy as np

from parenv.envs.jit.decorators import kernel
from parenv.envs.traffic.records import RECTANGLE

SIDE = 800
GROUND, ROAD, PAINT, EDGE = (232, 236, 226), (96, 100, 108), (226, 226, 226), (40, 42, 46)
AGENT = (64, 156, 255)


class Canvas:
    """A square that frames the centres of `things`, with `margin` metres round them."""

    def __init__(self, things: np.ndarray, margin: float) -> None:
        low, high = (np.array([bound(things["x"]), bound(things["y"])]) for bound in (np.min, np.max))
        self._centre, self._scale = (low + high) / 2, SIDE / ((high - low).max() + 2 * margin)

    def blank(self) -> np.ndarray:
        return np.full((SIDE, SIDE, 3), GROUND, np.uint8)

    def draw(self, image: np.ndarray, things: np.ndarray, shade: tuple[int, int, int], least: float = 0.0) -> None:
        """Each is at least `least` metres, and half a pixel, from its middle to any side."""
        shapes = np.zeros(len(things), RECTANGLE)
        shapes["x"] = SIDE / 2 + (things["x"] - self._centre[0]) * self._scale
        shapes["y"] = SIDE / 2 - (things["y"] - self._centre[1]) * self._scale
        shapes["ux"], shapes["uy"] = things["ux"], -things["uy"]
        for name in ("half_length", "half_width"):
            shapes[name] = np.maximum(np.maximum(things[name], least) * self._scale, 0.5)
        _fill(image, shapes, np.array(shade, np.uint8))


@kernel
def _fill(image: np.ndarray, shapes: np.ndarray, shade: np.ndarray) -> None:
    for shape in shapes:
        reach = math.hypot(shape.half_length, shape.half_width) + 1
        for row in range(max(int(shape.y - reach), 0), min(int(shape.y + reach), len(image))):
            for column in range(max(int(shape.x - reach), 0), min(int(shape.x + reach), len(image))):
                dx, dy = column - shape.x, row - shape.y
                along, across = dx * shape.ux + dy * shape.uy, dy * shape.ux - dx * shape.uy
                if abs(along) <= shape.half_length and abs(across) <= shape.half_width:
                    image[row, column, 0], image[row, column, 1], image[row, column, 2] = shade[0], shade[1], shade[2]
