"""Exports one of MetaDrive's maps with its spawn points and routes, as the driving simulator takes it."""

import math
from contextlib import closing
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np
from metadrive.component.lane.circular_lane import CircularLane
from metadrive.component.lane.straight_lane import StraightLane
from metadrive.component.navigation_module.node_network_navigation import NodeNetworkNavigation
from metadrive.type import MetaDriveType

from parenv.envs.metadrive.internals.engine import CLASSES, Engine, check_settings
from parenv.envs.metadrive.internals.export import LINE_KINDS, ExportedMap, block_lanes, export_scoring, export_sensing
from parenv.envs.metadrive.internals.trigonometry import correctly_rounded_trigonometry
from parenv.envs.traffic.rays import LIDAR_HEIGHT
from parenv.envs.traffic.records import BUILDING
from parenv.envs.traffic.roadmap import TABLES, RoadMap

DRAWS = 200
"""The number of destinations that are drawn for each starting road, to find the few that MetaDrive picks among."""
SOLID_NODES = (MetaDriveType.BOUNDARY_SIDEWALK, MetaDriveType.BUILDING)
"""The solid objects that a block may hold."""


@correctly_rounded_trigonometry()
def export_road_map(kind: str, settings: dict[str, Any]) -> RoadMap:
    """Build a map in MetaDrive and convert it, or raise `ValueError` if the simulator cannot represent it."""
    if uncovered := (setup := check_settings(kind, settings)).uncovered:
        _refuse(", ".join(uncovered), "give beams=52, or " * any("side beams" in each for each in uncovered))
    with closing(Engine(setup, fast=True)) as engine:
        engine.reset(settings["start_seed"], np.random.default_rng(0))
        _check_features(engine.env.current_map)
        exported, config = ExportedMap(engine.env.current_map), engine.config
        corners = [(*corner, lane) for lane, outline in exported.outlines for corner in outline]
        routes, journeys, points = _journeys(exported, engine.env.engine.spawn_manager, settings["start_seed"])
        layout, buildings = exported.layout, [_footprint(box) for box in exported.buildings]
        defaults = min(CLASSES[kind].default_config()["num_agents"], len(points)), config["delay_done"]
        geometry = layout.lanes, layout.roads, corners, layout.lines.pieces, buildings, routes, journeys, points
        spaces = getattr(exported.map, "parking_space", ())
        parking = [(exported.road_numbers[road.start_node, road.end_node],) for road in spaces]
        tables = *geometry, export_scoring(kind, config), export_sensing(kind, config), [defaults], parking
        return RoadMap(*(np.array(rows, dtype) for rows, dtype in zip(tables, TABLES.values(), strict=True)))


def _check_features(map: Any) -> None:
    for block in map.blocks:
        for lane in block_lanes(block):
            if not isinstance(lane, StraightLane | CircularLane):
                _refuse(f"a lane that is neither straight nor an arc ({type(lane).__name__})")
        for node in (*block.static_nodes, *block.dynamic_nodes):
            if not ((name := node.getName()) in (*LINE_KINDS, *SOLID_NODES) or MetaDriveType.is_lane(name)):
                _refuse(f"the {name} in the block {block.name}")


def _journeys(exported: ExportedMap, spawner: Any, seed: int) -> tuple[list[Any], list[Any], list[Any]]:
    """Return the rows of a `RoadMap`'s routes, journeys and spawn points."""
    routes: list[Any] = []
    journeys: list[Any] = []
    points, by_road = [], {}
    lengths = exported.layout.lanes["length"][exported.layout.roads["first_lane"]]
    for point in spawner.available_agent_configs:
        start = point["config"].get_dict()
        lane = start["spawn_lane_index"]
        if not isinstance(exported.lanes[exported.lane_numbers[lane]], StraightLane):
            _refuse("cars that start on a bend")
        if lane[:2] not in by_road:
            goals = {_draw_destination(spawner, start) for _ in range(DRAWS)}
            by_road[lane[:2]] = len(journeys), len(goals)
            assigned = (NodeNetworkNavigation.auto_assign_task(exported.map, lane, each, seed) for each in goals)
            for goal in sorted(assigned):
                if len(nodes := exported.map.road_network.shortest_path(lane, goal)) < 2:
                    _refuse(f"a journey from {lane[0]} to {goal}, which no road joins")
                roads = [exported.road_numbers[road] for road in pairwise(nodes)]
                journeys.append((lengths[roads].sum(), len(routes), len(roads)))
                routes += [(road,) for road in roads]
        entrance = point["identifier"] in spawner.safe_spawn_places
        points.append((start["spawn_longitude"], exported.lane_numbers[lane], *by_road[lane[:2]], entrance))
    return routes, journeys, points


def _draw_destination(spawner: Any, start: dict[str, Any]) -> str | None:
    destination = spawner.update_destination_for("", dict(start)).get("destination")
    for car in list(getattr(spawner, "v_dest_pair", ())):  # A parking lot keeps a space for each car until it ends.
        spawner.after_vehicle_done(car)
    return destination


def _footprint(box: np.void) -> tuple[float, ...]:
    (x, y, z), (right, _, top), half = box["centre"], box["axes"], box["half"]
    if not (math.isclose(top[2], 1, abs_tol=1e-6) and abs(z - LIDAR_HEIGHT) < half[2]):
        _refuse("a building that leans, or that lidar passes over")
    return x, y, *right[:2], half[0], half[1], BUILDING


def _refuse(feature: str, hint: str = "") -> NoReturn:
    raise ValueError(f"the driving simulator cannot represent {feature}; {hint}use parenv.envs.metadrive for this map")
