"""Lays the maps of a pool side by side, so that the rules read them as one map."""

import math
from collections.abc import Sequence

import numpy as np

from parenv.envs.traffic.roadmap import RoadMap

GAP = 200.0
"""The metres between two maps, which no sensor reaches across."""
POINTERS = {
    "lanes": {"road": "roads"},
    "roads": {"first_lane": "lanes"},
    "corners": {"lane": "lanes"},
    "routes": {"road": "roads"},
    "journeys": {"route": "routes"},
    "spawn_points": {"lane": "lanes", "first_journey": "journeys"},
    "parking_spaces": {"road": "roads"},
}
"""For each table, the fields that are indices, and the tables that they point into."""
SETTINGS = ("scoring", "sensing", "defaults")


def spread_out(maps: Sequence[RoadMap]) -> list[RoadMap]:
    """Return copies of the maps that lie apart, in a square grid. The first stays where it is."""
    boxes = np.array([[(axis.min(), axis.max()) for axis in (map.lines["x"], map.lines["y"])] for map in maps])
    lows, pitch = boxes[:, :, 0], np.ptp(boxes, axis=2).max(axis=0) + GAP
    cells = np.stack(np.divmod(np.arange(len(maps)), math.isqrt(len(maps))), axis=1)
    return [_moved(map, *shift) for map, shift in zip(maps, cells * pitch + lows[0] - lows, strict=True)]


def join(maps: Sequence[RoadMap]) -> RoadMap:
    """Return one map that holds the tables of all, with the settings of the first."""
    tables = {}
    for name in (name for name in RoadMap._fields if name not in SETTINGS):
        parts = [getattr(map, name) for map in maps]
        tables[name] = table = np.concatenate(parts, dtype=parts[0].dtype)
        for field, target in POINTERS.get(name, {}).items():
            table[field] += first_rows(maps, target)[:-1].repeat([len(part) for part in parts])
    return maps[0]._replace(**tables)


def first_rows(maps: Sequence[RoadMap], table: str) -> np.ndarray:
    """Return where each map's rows start in one of the joined map's tables, and then where the last map's end."""
    return np.cumsum([0, *(len(getattr(map, table)) for map in maps)])


def _moved(map: RoadMap, east: float, north: float) -> RoadMap:
    tables = {name: getattr(map, name).copy() for name in ("lanes", "corners", "lines", "buildings")}
    for table in tables.values():
        table["x"] += east
        table["y"] += north
    return map._replace(**tables)
