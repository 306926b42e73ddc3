"""Draws a scene from above."""

import numpy as np

from parenv.envs.scenes.records import GREEN, RED, YELLOW
from parenv.envs.scenes.scene import Scene
from parenv.envs.traffic import canvas
from parenv.envs.traffic.records import KERB

MARGIN = 15.0
REPLAYED_VEHICLE, OTHER_BODY, WINDSCREEN = (190, 190, 196), (255, 140, 200), (20, 30, 60)
LIGHT_COLOURS = {RED: canvas.RED, YELLOW: (250, 200, 40), GREEN: (70, 210, 100)}


class SceneRenderer:
    """Draws the frames of one scene. The view takes in some `points`, or everywhere that the scene's drivers go.

    Attributes:
        roads: The canvas with the roads alone.
    """

    def __init__(self, scene: Scene, points: np.ndarray | None = None) -> None:
        tracks, lanes, lines = scene.tracks, scene.lanes.pieces, scene.lines.pieces
        if points is None:
            points = tracks.bodies[:, tracks.moving][tracks.present[:, tracks.moving]]
        self.roads = canvas.Canvas(points, MARGIN)
        self.roads.draw(lanes, canvas.ROAD, min_half_size=2.0)
        self.roads.draw(lines[lines["kind"] & KERB == 0], canvas.PAINT)
        self.roads.draw(lines[lines["kind"] & KERB != 0], canvas.EDGE)
        self._stops = lanes[(lanes["light"] >= 0) & (lanes["to_light"] >= 0) & (lanes["to_light"] < 2)]
        self._lights = scene.lights[:, self._stops["light"]]

    def render(self, frame: int, bodies: np.ndarray, present: np.ndarray, replayed: np.ndarray) -> np.ndarray:
        """Return an image of a frame's lights, and of the `bodies` that are `present`. Agents are not `replayed`."""
        view, others = self.roads.copy(), bodies[present & replayed]
        for state, colour in LIGHT_COLOURS.items():
            view.draw(self._stops[self._lights[frame] == state], colour, min_half_size=1.0)
        view.draw(others[others["vehicle"]], REPLAYED_VEHICLE)
        view.draw(others[~others["vehicle"]], OTHER_BODY, min_half_size=0.5)
        view.draw(bodies[present & ~replayed], canvas.AGENT)
        return view.draw(_windscreens(bodies[present & bodies["vehicle"]]), WINDSCREEN).image


def _windscreens(cars: np.ndarray) -> np.ndarray:
    """Return a band across the front of each car, which shows its heading."""
    bands = cars.copy()
    bands["x"] += 0.55 * cars["half_length"] * cars["ux"]
    bands["y"] += 0.55 * cars["half_length"] * cars["uy"]
    bands["half_length"], bands["half_width"] = 0.18 * cars["half_length"], 0.8 * cars["half_width"]
    return bands
