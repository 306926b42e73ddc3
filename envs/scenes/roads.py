"""A scene's painted lines, road edges, lanes and lights."""

import heapq
from collections import defaultdict
from typing import Any

import numpy as np

from parenv.envs.scenes.records import GREEN, LANE_PIECE, NO_LIGHT, RED, YELLOW
from parenv.envs.traffic.grid import IndexedShapes, index_shapes
from parenv.envs.traffic.records import BROKEN, KERB, RECTANGLE, SOLID

PIECE, LINE_HALF_WIDTH = 2.0, 0.0375
"""MetaDrive builds lines from pieces of this length and width, and leaves out every other piece of a broken one."""
LANE_MARGIN = 2.5
"""A car that is further than this from a lane's middle is not on it."""
LIGHT_RANGE = 50.0
COLOURS = {"STOP": RED, "RED": RED, "CAUTION": YELLOW, "YELLOW": YELLOW, "GO": GREEN, "GREEN": GREEN}
"""A light's colour by the last word of its state, such as LANE_STATE_ARROW_STOP or TRAFFIC_LIGHT_RED."""

Features = dict[str, dict[str, Any]]
Stops = dict[str, tuple[int, np.ndarray]]
"""For each lane that has a light, its number and where to stop for it."""


def read_lines(features: Features) -> IndexedShapes:
    """Cut the painted lines and the roads' edges into rectangles."""
    parts = [np.zeros(0, RECTANGLE)]
    for name, feature in features.items():
        kind, points = feature["type"], feature["polyline"]
        if not (kind.startswith(("ROAD_LINE", "ROAD_EDGE")) or kind in ("UNKNOWN_LINE", "UNKNOWN")):
            continue
        along = _distances(points)
        if along[-1] > 2 * PIECE:
            marks = np.arange(0, along[-1], PIECE)  # MetaDrive drops the rest, which leaves a gap between two blocks.
            points = _at(np.append(marks, along[-1]) if feature.get("is_block") else marks, along, points)
        pieces = _pieces(points, RECTANGLE)
        pieces["half_width"] = LINE_HALF_WIDTH
        # MetaDrive takes an UNKNOWN line for an edge, and several converters give their edges the type of a line.
        is_edge = kind.startswith("ROAD_EDGE") or kind == "UNKNOWN" or name.startswith("boundary")
        pieces["kind"] = BROKEN if "BROKEN" in kind else SOLID | KERB * is_edge
        parts.append(pieces[:-1:2] if "BROKEN" in kind else pieces)
    return index_shapes(np.concatenate(parts))


def read_lights(lights: dict[Any, Any], frames: int, origin: np.ndarray) -> tuple[np.ndarray, Stops]:
    """Return each light's colour [frames, lights], and where the lanes stop for them."""
    colours, stops = np.zeros((frames, len(lights)), np.int64), {}
    for number, (name, light) in enumerate(lights.items()):
        states = np.asarray(light["state"]["object_state"])
        colours[:, number] = [_colour(str(state)) for state in states]
        point = np.asarray(light["stop_point"] if "stop_point" in light else light["state"]["stop_point"], float)
        point = np.atleast_2d(point)  # older sets give one for each frame, which is zero where it is unknown
        stops[str(light.get("lane") or name)] = number, point[np.abs(point).sum(axis=1).argmax(), :2] - origin
    return colours, stops


def _colour(state: str) -> int:
    """Return a light's colour. As in MetaDrive, a flashing red one has none, since a car may go on after stopping."""
    return NO_LIGHT if state.endswith("FLASHING_STOP") else COLOURS.get(state.rpartition("_")[2], NO_LIGHT)


def read_lanes(features: Features, stops: Stops) -> IndexedShapes:
    """Cut the lanes that cars drive on into pieces, each of which knows the light that it leads to."""
    lanes = {name: lane for name, lane in features.items() if lane["type"].startswith("LANE")}
    ahead, parts = _lights_ahead(lanes, stops), [np.zeros(0, LANE_PIECE)]
    for name, lane in lanes.items():
        if "BIKE" in lane["type"]:
            continue
        along = _distances(lane["polyline"])
        marks = np.linspace(0, along[-1], int(along[-1] / PIECE) + 2)
        pieces = _pieces(_at(marks, along, lane["polyline"]), LANE_PIECE)
        distance, pieces["light"] = ahead.get(name, (0.0, -1))
        pieces["to_light"] = distance - (np.arange(len(pieces)) + 0.5) * marks[1]
        parts.append(pieces)
    return index_shapes(np.concatenate(parts), LANE_MARGIN)


def _lights_ahead(lanes: Features, stops: Stops) -> dict[str, tuple[float, int]]:
    """Return, for each lane that leads to a light, the distance from its start to the nearest one and its number.

    Where lanes fork at one stop line, the straightest lane's light is taken.
    """
    entries, frontier, found = defaultdict(list), [], {}
    for name, lane in lanes.items():
        for following in lane["exit_lanes"]:
            entries[following].append(name)
        if name in stops:
            points, (light, stop) = lane["polyline"], stops[name]
            along = _distances(points)
            distance, bend = along[np.hypot(*(points - stop).T).argmin()], along[-1] - np.hypot(*points[-1] - points[0])
            found[name] = distance, light
            frontier.append((distance + 1e-3 * bend, distance, light, name))
    heapq.heapify(frontier)
    while frontier:
        rank, distance, light, name = heapq.heappop(frontier)
        for earlier in entries[name] if distance < LIGHT_RANGE else ():
            if earlier not in found:
                length = _distances(lanes[earlier]["polyline"])[-1]
                found[earlier] = distance + length, light
                heapq.heappush(frontier, (rank + length, distance + length, light, earlier))
    return found


def _distances(points: np.ndarray) -> np.ndarray:
    return np.r_[0.0, np.hypot(*np.diff(points, axis=0).T).cumsum()]


def _at(marks: np.ndarray, along: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.stack([np.interp(marks, along, values) for values in points.T], axis=1)


def _pieces(points: np.ndarray, dtype: np.dtype) -> np.ndarray:
    steps = np.diff(points, axis=0)
    lengths, pieces = np.hypot(*steps.T), np.zeros(len(steps), dtype)
    pieces["x"], pieces["y"] = (points[:-1] + steps / 2).T
    pieces["ux"], pieces["uy"] = steps.T / np.maximum(lengths, 1e-12)
    pieces["half_length"] = lengths / 2
    return pieces[lengths > 0]
