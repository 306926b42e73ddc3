"""One of MetaDrive's maps with its spawn places and routes, as the driving simulator takes it."""

import math
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np
from metadrive.component.lane.circular_lane import CircularLane
from metadrive.component.lane.straight_lane import StraightLane
from metadrive.component.navigation_module.node_network_navigation import NodeNetworkNavigation
from metadrive.type import MetaDriveType

from parenv.envs.metadrive.internals.engine import CLASSES, Engine, inspect
from parenv.envs.metadrive.internals.export import LINE_KINDS, ExportedMap, export_scoring, export_sensing
from parenv.envs.metadrive.internals.trigonometry import correctly_rounded_trigonometry
from parenv.envs.traffic.rays import LIDAR_HEIGHT
from parenv.envs.traffic.records import BUILDING, RECTANGLE
from parenv.envs.traffic.roadmap import TYPES, RoadMap

DRAWS = 200
"""Of a destination for each road that cars start on, which MetaDrive picks evenly among a few."""
KERBS = (MetaDriveType.BOUNDARY_SIDEWALK, MetaDriveType.BUILDING)
"""The solid things that a block may hold."""


@correctly_rounded_trigonometry()
def survey(kind: str, settings: dict[str, Any]) -> RoadMap:
    if kind == "parking_lot":
        _refuse("a parking lot, where cars reverse and take turns at the spaces")
    if (plan := inspect(kind, settings)).uncovered:
        _refuse(", ".join(plan.uncovered), "give beams=52, or " * any("side beams" in each for each in plan.uncovered))
    engine = Engine(plan, bare=True)
    try:
        engine.reset(settings["start_seed"], np.random.default_rng(0))
        _check_features(engine.env.current_map)
        exported, config = ExportedMap(engine.env.current_map), engine.config
        corners = [(*corner, lane) for lane, outline in exported.outlines for corner in outline]
        routes, journeys, slots = _journeys(exported, engine.env.engine.spawn_manager, settings["start_seed"])
        usual = min(CLASSES[kind].default_config()["num_agents"], len(slots)), config["delay_done"]
        lists = {"corners": corners, "routes": routes, "journeys": journeys, "slots": slots, "usual": [usual]}
        return RoadMap(
            lanes=exported.layout.lanes,
            roads=exported.layout.roads,
            lines=exported.layout.lines.pieces,
            buildings=np.array([_footprint(box) for box in exported.buildings], RECTANGLE),
            scoring=export_scoring(kind, config),
            sensing=export_sensing(kind, config),
            **{name: np.array(rows, TYPES[name]) for name, rows in lists.items()},
        )
    finally:
        engine.close()


def _check_features(map: Any) -> None:
    for block in map.blocks:
        for lane in (lane for ends in block.block_network.graph.values() for own in ends.values() for lane in own):
            if not isinstance(lane, StraightLane | CircularLane):
                _refuse(f"a lane that is neither straight nor an arc ({type(lane).__name__})")
        for node in (*block.static_nodes, *block.dynamic_nodes):
            if not ((name := node.getName()) in (*LINE_KINDS, *KERBS) or MetaDriveType.is_lane(name)):
                _refuse(f"the {name} in the block {block.name}")


def _journeys(exported: ExportedMap, spawner: Any, seed: int) -> tuple[list[Any], list[Any], list[Any]]:
    """The rows of a `RoadMap`'s routes, journeys and slots."""
    routes: list[Any] = []
    journeys: list[Any] = []
    slots, by_road, layout = [], {}, exported.layout
    for place in spawner.available_agent_configs:
        start = place["config"].get_dict()
        lane = start["spawn_lane_index"]
        if not isinstance(exported.lanes[exported.lane_numbers[lane]], StraightLane):
            _refuse("cars that start on a bend")
        if lane[:2] not in by_road:
            goals = {spawner.update_destination_for("", dict(start)).get("destination") for _ in range(DRAWS)}
            by_road[lane[:2]] = len(journeys), len(goals)
            for goal in sorted(
                NodeNetworkNavigation.auto_assign_task(exported.map, lane, each, seed) for each in goals
            ):
                if len(nodes := exported.map.road_network.shortest_path(lane, goal)) < 2:
                    _refuse(f"a journey from {lane[0]} to {goal}, which no road joins")
                roads = [exported.road_numbers[road] for road in pairwise(nodes)]
                journeys.append(
                    (layout.lanes["length"][layout.roads["first_lane"][roads]].sum(), len(routes), len(roads))
                )
                routes += [(road,) for road in roads]
        entrance = place["identifier"] in spawner.safe_spawn_places
        slots.append((start["spawn_longitude"], exported.lane_numbers[lane], *by_road[lane[:2]], entrance))
    return routes, journeys, slots


def _footprint(box: np.void) -> tuple[float, ...]:
    (x, y, z), (right, _, top), half = box["centre"], box["axes"], box["half"]
    if not (math.isclose(top[2], 1, abs_tol=1e-6) and abs(z - LIDAR_HEIGHT) < half[2]):
        _refuse("a building that leans, or that lidar passes over")
    return x, y, *right[:2], half[0], half[1], BUILDING


def _refuse(feature: str, other_cure: str = "") -> NoReturn:
    raise ValueError(
        f"the driving simulator cannot represent {feature}; {other_cure}use parenv.envs.metadrive for this map"
    )
