"""Draws a scene from above."""

import numpy as np

from parenv.envs.scenes.records import GREEN, RED, YELLOW
from parenv.envs.scenes.scene import Scene
from parenv.envs.traffic import canvas
from parenv.envs.traffic.records import KERB

MARGIN = 15.0
REPLAYED_VEHICLE, OTHER_BODY = (190, 190, 196), (255, 140, 200)
LIGHT_COLOURS = {RED: canvas.RED, YELLOW: (250, 200, 40), GREEN: (70, 210, 100)}


class SceneRenderer:
    """Draws the frames of one scene. The view takes in everywhere that its moving vehicles go."""

    def __init__(self, scene: Scene) -> None:
        tracks, lanes, lines = scene.tracks, scene.lanes.pieces, scene.lines.pieces
        self._roads = canvas.Canvas(tracks.bodies[:, tracks.moving][tracks.present[:, tracks.moving]], MARGIN)
        self._roads.draw(lanes, canvas.ROAD, min_half_size=2.0)
        self._roads.draw(lines[lines["kind"] & KERB == 0], canvas.PAINT)
        self._roads.draw(lines[lines["kind"] & KERB != 0], canvas.EDGE)
        self._stops = lanes[(lanes["light"] >= 0) & (lanes["to_light"] >= 0) & (lanes["to_light"] < 2)]
        self._lights = scene.lights[:, self._stops["light"]]

    def render(self, frame: int, bodies: np.ndarray, present: np.ndarray, replayed: np.ndarray) -> np.ndarray:
        """Return an image of a frame's lights, and of the `bodies` that are `present`. Agents are not `replayed`."""
        view, others = self._roads.copy(), bodies[present & replayed]
        for state, colour in LIGHT_COLOURS.items():
            view.draw(self._stops[self._lights[frame] == state], colour, min_half_size=1.0)
        view.draw(others[others["vehicle"]], REPLAYED_VEHICLE)
        view.draw(others[~others["vehicle"]], OTHER_BODY, min_half_size=0.5)
        return view.draw(bodies[present & ~replayed], canvas.AGENT).image
