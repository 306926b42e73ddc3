"""A scene from above."""

import numpy as np

from parenv.envs.scenes.records import GREEN, RED, YELLOW
from parenv.envs.scenes.scene import Scene
from parenv.envs.traffic.canvas import AGENT, EDGE, PAINT, ROAD, Canvas
from parenv.envs.traffic.records import KERB

MARGIN = 15.0
REPLAYED, OTHER = (190, 190, 196), (255, 140, 200)
LIGHTS = {RED: (235, 60, 50), YELLOW: (250, 200, 40), GREEN: (70, 210, 100)}


class Picture:
    """Frames all that the moving vehicles drive through."""

    def __init__(self, scene: Scene) -> None:
        self._scene, tracks = scene, scene.tracks
        canvas = Canvas(tracks.bodies[:, tracks.movers][tracks.present[:, tracks.movers]], MARGIN)
        self._draw, self._roads = canvas.draw, canvas.blank()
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
