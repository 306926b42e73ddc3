"""Draws rectangles from above."""

import math
from copy import deepcopy
from typing import Self

import numpy as np

from parenv.envs.jit.decorators import kernel
from parenv.envs.traffic.records import RECTANGLE

SIDE = 800
GROUND, ROAD, PAINT, EDGE = (232, 236, 226), (96, 100, 108), (226, 226, 226), (40, 42, 46)
AGENT, RED = (64, 156, 255), (235, 60, 50)


class Canvas:
    """A square image that frames some `points`, with `margin` metres round them."""

    def __init__(self, points: np.ndarray, margin: float) -> None:
        low, high = (np.array([bound(points["x"]), bound(points["y"])]) for bound in (np.min, np.max))
        self._centre = (low + high) / 2
        self._scale = SIDE / ((high - low).max() + 2 * margin)
        self.image = np.full((SIDE, SIDE, 3), GROUND, np.uint8)

    def copy(self) -> Self:
        """Return a canvas with the same frame and a copy of the image."""
        return deepcopy(self)

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        """Return the column and the row [points, 2] of records that have an x and a y."""
        return SIDE / 2 + (np.stack([points["x"], points["y"]], axis=1) - self._centre) * (self._scale, -self._scale)

    def draw(self, shapes: np.ndarray, colour: tuple[int, int, int], min_half_size: float = 0.0) -> Self:
        """Fill rectangles, each at least `min_half_size` metres and half a pixel from its centre to any side."""
        pixels = np.zeros(len(shapes), RECTANGLE)
        pixels["x"], pixels["y"] = self.to_pixels(shapes).T
        pixels["ux"], pixels["uy"] = shapes["ux"], -shapes["uy"]
        for name in ("half_length", "half_width"):
            pixels[name] = np.maximum(np.maximum(shapes[name], min_half_size) * self._scale, 0.5)
        _fill(self.image, pixels, np.array(colour, np.uint8))
        return self


@kernel
def _fill(image: np.ndarray, shapes: np.ndarray, colour: np.ndarray) -> None:
    for shape in shapes:
        radius = math.hypot(shape.half_length, shape.half_width) + 1
        for row in range(max(int(shape.y - radius), 0), min(int(shape.y + radius), len(image))):
            for column in range(max(int(shape.x - radius), 0), min(int(shape.x + radius), len(image))):
                dx, dy = column - shape.x, row - shape.y
                along, across = dx * shape.ux + dy * shape.uy, dy * shape.ux - dx * shape.uy
                if abs(along) <= shape.half_length and abs(across) <= shape.half_width:
                    image[row, column, 0], image[row, column, 1], image[row, column, 2] = colour
