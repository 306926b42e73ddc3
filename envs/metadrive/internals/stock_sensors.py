"""The reference for the fast sensors in a logged scene."""

import math
from typing import Any
from unittest import mock

import numpy as np
from metadrive.base_class.base_object import BaseObject
from metadrive.component.map.scenario_map import ScenarioMap
from metadrive.component.sensors.distance_detector import LaneLineDetector, SideDetector
from metadrive.component.sensors.lidar import Lidar
from metadrive.constants import CollisionGroup, TerrainProperty
from metadrive.engine.physics_node import BaseRigidBodyNode
from metadrive.type import MetaDriveType
from panda3d.bullet import BulletBoxShape
from panda3d.core import Vec3

from parenv.envs.metadrive.internals.vehicle_pool import VehiclePool
from parenv.envs.scenes import sensing
from parenv.envs.scenes.records import Sensors
from parenv.envs.scenes.roads import LANE_MARGIN
from parenv.envs.scenes.scene import Scene
from parenv.envs.traffic.rays import LIDAR_HEIGHT
from parenv.envs.traffic.records import MAX_COORDINATE, Record


class StockSensors:
    """MetaDrive's own beams, and a search of every lane for lights."""

    def __init__(self, pool: VehiclePool, sensors: Sensors) -> None:
        self._beams = sensors.lidar, sensors.side, sensors.line
        self._pool = pool
        self._scene: Scene | None = None
        self._map: Any = None
        self._boxes: dict[tuple[float, float], list[Any]] = {}
        """The boxes that have been made, by size."""
        pool.before_closing(self._clear)

    def sense(self, scene: Scene, frame: int, bodies: np.ndarray, observers: np.ndarray, out: np.ndarray) -> None:
        """Write the light and the beams of `bodies[observers]` into their observations, `out`."""
        if scene is not self._scene:
            self._load(scene)
        worlds, boxes = self._pool.env.engine.physics_world, self._place_boxes(bodies)
        targets = worlds.dynamic_world, worlds.static_world, worlds.static_world
        ranges = sensing.LIDAR_RANGE, sensing.SIDE_RANGE, sensing.LINE_RANGE
        for observer, obs in zip(observers, out, strict=True):
            readings: list[float] = []
            for sensor, world, beams, max_range in zip(self._sensors, targets, self._beams, ranges, strict=True):
                readings += sensor.perceive(boxes[observer], world, beams, max_range)[0] if beams else []
            obs[sensing.LIGHT : sensing.BEAMS + len(readings)] = [0, 0, 0, 0, *readings]
            if (lane := _lane_under(scene.lanes.pieces, bodies[observer])) is not None:
                sensing.write_light(bodies[observer], lane, scene.lights[frame], obs)
        for box in boxes:
            box.detach_from_world(worlds)

    def _load(self, scene: Scene) -> None:
        self._clear()
        engine = self._pool.env.engine
        if self._map is None:
            self._sensors = Lidar(engine), SideDetector(engine), LaneLineDetector(engine)
        lines = {name: line for name, line in scene.features.items() if not MetaDriveType.is_lane(line["type"])}
        with mock.patch.object(
            TerrainProperty, "map_region_size", 2 * MAX_COORDINATE
        ):  # it leaves out the lines beyond this
            self._scene, self._map = scene, ScenarioMap(0, lines)
        self._map.attach_to_world()

    def _place_boxes(self, bodies: np.ndarray) -> list[Any]:
        engine = self._pool.env.engine
        free, placed = {size: list(boxes) for size, boxes in self._boxes.items()}, []
        for x, y, heading, length, width in bodies[["x", "y", "heading", "half_length", "half_width"]].tolist():
            if free.get(size := (length, width)):
                box = free[size].pop()
            else:
                box = engine.spawn_object(_Box, half_length=length, half_width=width, force_spawn=True)
                box.detach_from_world(engine.physics_world)
                self._boxes.setdefault(size, []).append(box)
            box.origin.setPosHpr(x, y, LIDAR_HEIGHT, math.degrees(heading), 0, 0)
            box.attach_to_world(engine.worldNP, engine.physics_world)  # only now, so that Bullet indexes it there
            placed.append(box)
        return placed

    def _clear(self) -> None:
        if self._scene is not None:
            names = [box.name for boxes in self._boxes.values() for box in boxes]
            self._pool.env.engine.clear_objects(names, force_destroy=True)
            self._map.detach_from_world()
            self._map.destroy()
            self._scene, self._boxes = None, {}


class _Box(BaseObject):
    """The box that stands for a road user in MetaDrive's lidar."""

    COLLISION_MASK = CollisionGroup.Vehicle

    def __init__(self, half_length: float, half_width: float, **seed: Any) -> None:
        super().__init__(**seed)
        self._half_length, self._half_width = half_length, half_width
        body = BaseRigidBodyNode(self.name, MetaDriveType.VEHICLE)
        body.addShape(BulletBoxShape(Vec3(half_length, half_width, 0.5)))
        self.add_body(body)

    LENGTH = property(lambda self: 2 * self._half_length)
    WIDTH = property(lambda self: 2 * self._half_width)


def _lane_under(lanes: np.ndarray, car: Record) -> Record:
    dx, dy, ux, uy = car["x"] - lanes["x"], car["y"] - lanes["y"], lanes["ux"], lanes["uy"]
    distances = np.hypot(np.maximum(np.abs(dx * ux + dy * uy) - lanes["half_length"], 0), dy * ux - dx * uy)
    distances[ux * car["ux"] + uy * car["uy"] <= sensing.MIN_ALIGNMENT] = math.inf
    return lanes[distances.argmin()] if len(lanes) and distances.min() < LANE_MARGIN else None
