"""A map from above."""

import math

import numpy as np

from parenv.envs.traffic.canvas import AGENT, EDGE, PAINT, ROAD, Canvas
from parenv.envs.traffic.lanes import from_lane
from parenv.envs.traffic.records import KERB, RECTANGLE, YELLOW
from parenv.envs.traffic.roadmap import RoadMap

MARGIN, PIECE = 5.0, 1.0
YELLOW_PAINT, WALL, WRECK = (240, 200, 70), (150, 110, 80), (235, 60, 50)


class MapPicture:
    def __init__(self, map: RoadMap) -> None:
        canvas = Canvas(map.corners, MARGIN)
        self._draw, self._roads, kinds = canvas.draw, canvas.blank(), map.lines["kind"]
        self._draw(self._roads, np.array([piece for lane in map.lanes for piece in _pieces(lane)], RECTANGLE), ROAD)
        for chosen, shade in ((kinds & KERB == 0, PAINT), (kinds & YELLOW != 0, YELLOW_PAINT), (kinds == KERB, EDGE)):
            self._draw(self._roads, map.lines[chosen], shade)
        self._draw(self._roads, map.buildings, WALL)

    def of(self, cars: np.ndarray, wrecks: np.ndarray) -> np.ndarray:
        image = self._roads.copy()
        self._draw(image, wrecks, WRECK)
        self._draw(image, cars, AGENT)
        return image


def _pieces(lane: np.void) -> list[tuple[float, ...]]:
    """They overlap, so that a bend has no cracks."""
    marks, step = np.linspace(0, lane["length"], math.ceil(lane["length"] / PIECE) + 1, retstep=True)
    points = np.array([from_lane(lane, along, 0.0) for along in marks])
    middles, directions = (points[1:] + points[:-1]) / 2, np.diff(points, axis=0) / step
    return [(*middle, *way, 0.7 * step, lane["width"] / 2, 0) for middle, way in zip(middles, directions, strict=True)]
