"""A map as data, and its file: a NumPy archive with a plain array for each field."""

import operator
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from parenv.envs.traffic import records
from parenv.envs.traffic.layout import Layout, build_layout
from parenv.envs.traffic.records import MAX_COORDINATE, record_type
from parenv.files import replacing

FORMAT_VERSION = 2
"""Version 1 had no parking spaces."""

TABLES = {
    "lanes": records.LANE,
    "roads": records.ROAD,
    "corners": record_type("x y", "lane"),
    "lines": records.RECTANGLE,
    "buildings": records.RECTANGLE,
    "routes": record_type("", "road"),
    "journeys": record_type("length", "route legs"),
    "slots": record_type("along", "lane first_journey journeys", "entrance"),
    "scoring": records.SCORING,
    "sensing": records.SENSING,
    "usual": record_type("", "num_agents delay_done"),
    "parking_spaces": record_type("", "road"),
}
"""The tables of a `RoadMap`, in order, under their names in the file."""


class RoadMap(NamedTuple):
    """A map, as tables with the dtypes in `TABLES`.

    Attributes:
        corners: The corners of each lane's convex outline, anticlockwise.
        routes: The roads of all the routes, end to end.
        journeys: The ways across the map. Each is `legs` of the routes' roads, from `route` on.
        spawn_points: Where a car may start, and the journeys that it draws from. Only an `entrance` takes respawns.
        scoring, sensing, defaults: One record each, of MetaDrive's settings for the map.
        parking_spaces: The roads that end in a parking space. Only one car at a time has each as its destination.
    """

    lanes: np.ndarray
    roads: np.ndarray
    corners: np.ndarray
    lines: np.ndarray
    buildings: np.ndarray
    routes: np.ndarray
    journeys: np.ndarray
    spawn_points: np.ndarray
    scoring: np.ndarray
    sensing: np.ndarray
    defaults: np.ndarray
    parking_spaces: np.ndarray

    @property
    def has_reverse_gear(self) -> bool:
        """Whether a negative throttle drives backwards and does not brake, as in MetaDrive's parking lot."""
        return len(self.parking_spaces) > 0

    def layout(self) -> Layout:
        """Index the map for the rules."""
        outlines = np.split(self.corners, np.flatnonzero(np.diff(self.corners["lane"])) + 1)
        patches = [(outline["lane"][0], np.c_[outline["x"], outline["y"]]) for outline in outlines]
        return build_layout(self.lanes, self.roads, patches, self.lines)._replace(routes=self.routes["road"].copy())

    def fields(self) -> dict[str, np.ndarray]:
        """Return every field of every table, under its name in the file."""
        tables = zip(TABLES, self, strict=True)
        return {f"{name}/{key}": table[key] for name, table in tables for key in table.dtype.names or ()}

    def save(self, path: Path) -> None:
        """Write the map's file, atomically."""
        with replacing(path) as draft, draft.open("wb") as file:
            np.savez_compressed(file, version=FORMAT_VERSION, **self.fields())  # type: ignore[arg-type]


def read_map(path: Path) -> RoadMap:
    """Read and check a map's file, or raise `ValueError` if it is damaged or of a newer format."""
    try:
        with np.load(path, allow_pickle=False) as file:
            if (version := operator.index(file["version"])) < 1:
                raise ValueError(f"its version is {version}")
            if version <= FORMAT_VERSION:
                _check(map := RoadMap(*(_table(file, name, version) for name in TABLES)))
                return map
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or is not a parenv map ({error}); export it again") from None
    raise ValueError(f"{path} has format version {version}, and this parenv reads up to {FORMAT_VERSION}; upgrade it")


def _table(file: np.lib.npyio.NpzFile, name: str, version: int) -> np.ndarray:
    if version == 1 and name == "parking_spaces":
        return np.zeros(0, TABLES[name])
    columns = {key: file[f"{name}/{key}"] for key in TABLES[name].names or ()}
    table = np.zeros(len(next(iter(columns.values()))), TABLES[name])
    for key, column in columns.items():
        if column.shape != table.shape or column.dtype.kind != table[key].dtype.kind:
            raise ValueError(f"its {name}/{key} is of the wrong length or type")
        table[key] = column
    return table


def _check(map: RoadMap) -> None:
    """Raise `ValueError` if a table is out of range or points outside another, since the kernels check no index."""
    lanes, roads, points, journeys = map.lanes, map.roads, map.spawn_points, map.journeys
    spans: dict[str, tuple[np.ndarray, np.ndarray | int, np.ndarray]] = {
        "lanes": (lanes["road"], 1, roads),
        "roads": (roads["first_lane"], roads["lanes"], lanes),
        "corners": (map.corners["lane"], 1, lanes),
        "routes": (map.routes["road"], 1, roads),
        "journeys": (journeys["route"], journeys["legs"], map.routes),
        "spawn points": (points["first_journey"], points["journeys"], journeys),
        "spawn points' lanes": (points["lane"], 1, lanes),
    }
    for name, (first, count, table) in spans.items():
        if not (len(first) and np.all((first >= 0) & (count >= 1) & (count <= len(table) - first))):
            raise ValueError(f"its {name} point outside their tables")
    if not np.isin(map.parking_spaces["road"], map.routes["road"]).all():
        raise ValueError("some of its parking spaces are on no route")
    for name, column in map.fields().items():
        limit = np.inf if name.startswith("scoring") else MAX_COORDINATE
        if column.dtype.kind == "f" and name != "scoring/horizon" and not np.all(np.abs(column) < limit):
            raise ValueError(f"its {name} is not within {limit:,.0f}")
        if name.startswith(("sensing", "usual")) and column.min(initial=0) < 0:
            raise ValueError(f"its {name} is negative")
    if {len(map.scoring), len(map.sensing), len(map.defaults)} != {1}:
        raise ValueError("it does not have one set of settings")
    _check_shapes(map)


def _check_shapes(map: RoadMap) -> None:
    """Check the sizes that the kernels divide by, and those that set how large the grids are."""
    lanes, pieces, corners = map.lanes, np.concatenate([map.lines, map.buildings]), map.corners
    straight, sensing = lanes[lanes["turn"] == 0], map.sensing[0]
    sides = np.hypot(np.diff(corners["x"]), np.diff(corners["y"]))[np.diff(corners["lane"]) == 0]
    sizes = {
        "lanes": np.r_[lanes["length"], lanes["width"], lanes["radius"][lanes["turn"] != 0]],
        "lanes' outlines": sides,
        "lines or buildings": np.r_[pieces["half_length"], pieces["half_width"] + 1e-9],  # a line may have no width
        "journeys": map.journeys["length"],
        "sensors": np.array([sensing[f"{name}_range"] for name in ("lidar", "side", "line") if sensing[name]]),
    }
    for name, values in sizes.items():
        if not np.all(values > 0):
            raise ValueError(f"some of its {name} have no size")
    lengths = np.r_[np.hypot(straight["ux"], straight["uy"]), np.hypot(pieces["ux"], pieces["uy"])]
    if not (np.allclose(lengths, 1, atol=1e-3) and np.isin(lanes["turn"], (-1, 0, 1)).all()):
        raise ValueError("some of its directions are not of length 1")
    if (4 * pieces["half_length"] * (pieces["half_length"] + pieces["half_width"])).sum() > (4 * MAX_COORDINATE) ** 2:
        raise ValueError("its lines are too large")
