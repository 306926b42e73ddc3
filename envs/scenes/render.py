"""A scene from above."""

import math

import numpy as np

from parenv.envs.compiled import kernel
from parenv.envs.driving.records import KERB, RECTANGLE
from parenv.envs.scenes.records import GREEN, RED, YELLOW
from parenv.envs.scenes.scene import Scene

SIDE, MARGIN = 800, 15.0
GROUND, ROAD, PAINT, EDGE = (232, 236, 226), (96, 100, 108), (226, 226, 226), (40, 42, 46)
AGENT, REPLAYED, OTHER = (64, 156, 255), (190, 190, 196), (255, 140, 200)
LIGHTS = {RED: (235, 60, 50), YELLOW: (250, 200, 40), GREEN: (70, 210, 100)}


class Picture:
    """Frames all that the moving vehicles drive through."""

    def __init__(self, scene: Scene) -> None:
        self._scene, tracks = scene, scene.tracks
        driven = tracks.bodies[:, tracks.movers][tracks.present[:, tracks.movers]]
        low, high = (np.array([bound(driven["x"]), bound(driven["y"])]) for bound in (np.min, np.max))
        self._centre, self._scale = (low + high) / 2, SIDE / ((high - low).max() + 2 * MARGIN)
        self._roads = np.full((SIDE, SIDE, 3), GROUND, np.uint8)
        lanes, lines = scene.lanes.pieces, scene.lines.pieces
        self._draw(self._roads, lanes, ROAD, least=2.0)
        self._draw(self._roads, lines[lines["kind"] & KERB == 0], PAINT)
        self._draw(self._roads, lines[lines["kind"] & KERB != 0], EDGE)
        self._stops = lanes[(lanes["light"] >= 0) & (lanes["to_light"] >= 0) & (lanes["to_light"] < 2)]

    def of(self, frame: int, agents: np.ndarray, others: np.ndarray) -> np.ndarray:
        image, colours = self._roads.copy(), self._scene.lights[frame, self._stops["light"]]
        for colour, shade in LIGHTS.items():
            self._draw(image, self._stops[colours == colour], shade, least=1.0)
        self._draw(image, others[others["vehicle"]], REPLAYED)
        self._draw(image, others[~others["vehicle"]], OTHER, least=0.5)
        self._draw(image, agents, AGENT)
        return image

    def _draw(self, image: np.ndarray, things: np.ndarray, shade: tuple[int, int, int], least: float = 0.0) -> None:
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
