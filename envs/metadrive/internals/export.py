"""Converts MetaDrive's map and settings to the arrays that the traffic rules read."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely
from metadrive.component.lane.circular_lane import CircularLane
from metadrive.component.road_network import Road
from metadrive.constants import CollisionGroup
from metadrive.type import MetaDriveType

from parenv.envs.traffic import records
from parenv.envs.traffic.layout import build_layout
from parenv.envs.traffic.records import BROKEN, BUILDING, KERB, OFF_LANE, OFF_ROUTE, SOLID, VEHICLE, WHITE, YELLOW

LINE_KINDS = {
    MetaDriveType.LINE_SOLID_SINGLE_WHITE: WHITE,
    MetaDriveType.LINE_SOLID_SINGLE_YELLOW: YELLOW,
    MetaDriveType.LINE_BROKEN_SINGLE_WHITE: BROKEN,
    MetaDriveType.LINE_BROKEN_SINGLE_YELLOW: BROKEN,
}
ROAD_KINDS = {"$": records.TOLL, "y": records.TAPER, "Y": records.TAPER}
TOLERANCE = 1e-6
"""Distances under this many metres are treated as rounding error."""


class ExportedMap:
    """A map's `layout`, and the index in it of each of MetaDrive's lanes and roads."""

    def __init__(self, map: Any) -> None:
        self.map, network = map, map.road_network
        by_road = {(start, end): lanes for start, ends in network.graph.items() for end, lanes in ends.items()}
        self.road_numbers = {nodes: number for number, nodes in enumerate(by_road)}
        self.lanes = [lane for lanes in by_road.values() for lane in lanes]
        indices = [(*nodes, position) for nodes, lanes in by_road.items() for position in range(len(lanes))]
        self.lane_numbers = {index: number for number, index in enumerate(indices)}
        lanes = [_lane(lane, self.road_numbers[index[:2]]) for lane, index in zip(self.lanes, indices, strict=True)]
        starts = {node: number for number, node in enumerate(network.graph)}
        roads = [self._road(Road(*nodes), len(each), starts) for nodes, each in by_road.items()]
        located = (lane for block in map.blocks for lane in block_lanes(block) if lane.need_lane_localization)
        self.outlines = outlines = [(self.lane_numbers[lane.index], _hull(lane.polygon)) for lane in located]
        lines = np.array([line for block in map.blocks for line in (*_lines(block), *_kerbs(block))], records.RECTANGLE)
        self.layout = build_layout(np.array(lanes, records.LANE), np.array(roads, records.ROAD), outlines, lines)
        self.buildings = np.array([_box(each) for block in map.blocks for each in block._block_objects], records.BOX)

    def _road(self, road: Any, num_lanes: int, starts: dict[str, int]) -> tuple[int, ...]:
        first_lane = self.lane_numbers.get((road.start_node, road.end_node, 0), 0)
        kind = ROAD_KINDS.get(road.block_ID(), records.PLAIN)
        return first_lane, num_lanes, starts[road.start_node], kind, road.is_negative_road()


def block_lanes(block: Any) -> Iterator[Any]:
    """Yield the lanes of one block of a map."""
    return (lane for ends in block.block_network.graph.values() for lanes in ends.values() for lane in lanes)


def export_scoring(kind: str, config: Any) -> np.ndarray:
    """Return an array of one `SCORING` record, from MetaDrive's config for a kind of map."""
    yellow = YELLOW * config.get("cross_yellow_line_done", True)
    lines = OFF_ROUTE if config["out_of_route_done"] else (WHITE | YELLOW | KERB) * config["on_continuous_line_done"]
    off_road_by_map = {
        "tollgate": KERB | yellow,
        "bottleneck": OFF_LANE | KERB | WHITE | yellow,
        "parking_lot": OFF_LANE | KERB | YELLOW,
    }
    narrowing = kind in ("tollgate", "bottleneck")
    values = config.get_dict() | {
        "horizon": config["horizon"] or math.inf,
        "min_pass_steps": config["vehicle_config"].get("min_pass_steps", 0),
        "off_road": off_road_by_map.get(kind, OFF_LANE | lines | BROKEN * config["on_broken_line_done"]),
        "harmless": 0 if config["crash_done"] else VEHICLE if kind == "tollgate" else VEHICLE | BUILDING | KERB,
        "toll": kind == "tollgate",
        "oncoming_penalised": not narrowing,
        "kerb_penalised": not narrowing,
    }
    return records.record_from(records.SCORING, values)


def export_sensing(kind: str, config: Any) -> np.ndarray:
    """Return an array of one `SENSING` record, from MetaDrive's config for a kind of map."""
    vehicle = config["vehicle_config"]
    sensors = vehicle["lidar"], vehicle["side_detector"], vehicle["lane_line_detector"]
    ranges, beams = ([sensor[key] for sensor in sensors] for key in ("distance", "num_lasers"))
    return np.array([(*ranges, vehicle.get("min_pass_steps", 0), *beams, kind == "tollgate")], records.SENSING)


def _lane(lane: Any, road: int) -> tuple[float, ...]:
    if isinstance(lane, CircularLane):
        shape, turn = (*lane.center, 0, 0, lane.radius, lane.start_phase, lane.end_phase, lane.angle), lane.direction
    else:
        shape, turn = (*lane.start, *lane.direction, 0, 0, 0, 0), 0
    return *shape, lane.length, lane.width, lane.speed_limit, turn, road


def _hull(polygon: Any) -> np.ndarray:
    """Return the corners [n, 2] of the convex hull, anticlockwise, ending with the leftmost of the lowest.

    MetaDrive gives Bullet a lane's convex hull, so a bend's outline takes in the ground inside it.
    """
    ring = shapely.multipoints(polygon).convex_hull.exterior
    points = np.array(ring.coords)[:-1][:: 1 if ring.is_ccw else -1]
    # Shapely starts at the lowest point, but on a level side, rounding error decides which point that is.
    lowest = np.flatnonzero(points[:, 1] < points[:, 1].min() + TOLERANCE)
    points = np.roll(points, -lowest[points[lowest, 0].argmin()], axis=0)
    return np.array(shapely.LineString([*points, points[0]]).simplify(TOLERANCE).coords)[1:]


def _lines(block: Any) -> Iterator[tuple[float, ...]]:
    for node in block.static_nodes:
        if kind := LINE_KINDS.get(node.getName()):
            pose, half = node.getTransform().getMat(), node.getShape(0).getHalfExtentsWithMargin()
            solid = node.getIntoCollideMask() == CollisionGroup.ContinuousLaneLine
            yield pose[3][0], pose[3][1], pose[0][0], pose[0][1], half[0], half[1], kind | SOLID * solid


def _kerbs(block: Any) -> Iterator[tuple[float, ...]]:
    """Yield each side of each pavement. A pavement is too narrow for a car to stand on it clear of them all."""
    for pavement in block.sidewalks.values():
        corners = pavement["polygon"]
        for (x, y), (next_x, next_y) in zip(corners, [*corners[1:], corners[0]], strict=True):
            if length := math.hypot(next_x - x, next_y - y):
                direction = (next_x - x) / length, (next_y - y) / length
                yield (x + next_x) / 2, (y + next_y) / 2, *direction, length / 2, 0, KERB


def _box(building: Any) -> tuple[np.ndarray, ...]:
    pose = np.array(building.origin.getMat())
    return pose[3, :3], pose[:3, :3], np.array(building.body.getShape(0).getHalfExtentsWithMargin())
