"""Draws a map and its cars from above."""

import math

import numpy as np

from parenv.envs.drive.slots import DRIVING, ENDED, SPAWNED, WRECK
from parenv.envs.traffic.canvas import AGENT, EDGE, PAINT, RED, ROAD, Canvas
from parenv.envs.traffic.lanes import from_lane
from parenv.envs.traffic.records import KERB, RECTANGLE, YELLOW
from parenv.envs.traffic.roadmap import RoadMap

MARGIN = 5.0
PIECE_LENGTH = 1.0
YELLOW_PAINT, WALL = (240, 200, 70), (150, 110, 80)


def draw_map(map: RoadMap) -> Canvas:
    """Return a canvas with the map's roads, lines and buildings on it."""
    canvas, kinds = Canvas(map.corners, MARGIN), map.lines["kind"]
    canvas.draw(np.array([piece for lane in map.lanes for piece in _pieces(lane)], RECTANGLE), ROAD)
    for mask, colour in ((kinds & KERB == 0, PAINT), (kinds & YELLOW != 0, YELLOW_PAINT), (kinds == KERB, EDGE)):
        canvas.draw(map.lines[mask], colour)
    return canvas.draw(map.buildings, WALL)


def draw_cars(background: Canvas, cars: np.ndarray, status: np.ndarray) -> np.ndarray:
    """Return an image of a map with the cars of one world's slots, given each one's body and status."""
    canvas = background.copy().draw(cars[np.isin(status, (WRECK, ENDED))], RED)
    return canvas.draw(cars[np.isin(status, (SPAWNED, DRIVING))], AGENT).image


def _pieces(lane: np.void) -> list[tuple[float, ...]]:
    """Cover a lane with rectangles. They overlap, so that a bend has no cracks."""
    marks, step = np.linspace(0, lane["length"], math.ceil(lane["length"] / PIECE_LENGTH) + 1, retstep=True)
    points = np.array([from_lane(lane, along, 0.0) for along in marks])
    centres, directions = (points[1:] + points[:-1]) / 2, np.diff(points, axis=0) / step
    return [(*xy, *unit, 0.7 * step, lane["width"] / 2, 0) for xy, unit in zip(centres, directions, strict=True)]
