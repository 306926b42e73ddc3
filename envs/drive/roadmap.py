"""A map as data, and its file: a NumPy archive with a plain array for each field."""

import os
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from parenv.envs.driving import records
from parenv.envs.driving.layout import Layout, build_layout
from parenv.envs.driving.records import record_type
from parenv.options import suggestion

FORMAT_VERSION = 1
SHIPPED = ("roundabout", "intersection", "bottleneck", "tollgate")
FOLDER = Path(__file__).parent / "maps"
FARTHEST = 5000.0
"""Metres. This bounds the grids' memory."""

TYPES = {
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
}


class RoadMap(NamedTuple):
    lanes: np.ndarray
    roads: np.ndarray
    corners: np.ndarray
    """Of each lane's convex outline, anticlockwise."""
    lines: np.ndarray
    buildings: np.ndarray
    routes: np.ndarray
    journeys: np.ndarray
    """Each is `legs` of the routes' roads, from `route` on."""
    slots: np.ndarray
    """Where a car may start, and the journeys that it draws from. Only an `entrance` takes respawns."""
    scoring: np.ndarray
    sensing: np.ndarray
    usual: np.ndarray
    """These three hold one record each, of MetaDrive's settings for the map."""

    def layout(self) -> Layout:
        outlines = np.split(self.corners, np.flatnonzero(np.diff(self.corners["lane"])) + 1)
        patches = [(own["lane"][0], np.c_[own["x"], own["y"]]) for own in outlines]
        return build_layout(self.lanes, self.roads, patches, self.lines)

    def fields(self) -> dict[str, np.ndarray]:
        return {f"{name}/{key}": table[key] for name, table in self._asdict().items() for key in table.dtype.names}

    def save(self, path: Path) -> None:
        """Whole or not at all."""
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            with draft.open("wb") as file:
                np.savez_compressed(file, version=FORMAT_VERSION, **self.fields())  # type: ignore[arg-type]
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def load_map(map: str | os.PathLike[str]) -> RoadMap:
    path = FOLDER / f"{map}.npz" if map in SHIPPED else Path(str(map))
    if not path.is_file():
        raise FileNotFoundError(
            f"map must be one of {', '.join(SHIPPED)}, or a file from `python -m parenv.envs.drive`, "
            f"not {str(map)!r}{suggestion(str(map), SHIPPED)}"
        )
    try:
        with np.load(path, allow_pickle=False) as file:
            version = int(file["version"])
            found = RoadMap(*(_table(file, name) for name in RoadMap._fields)) if version <= FORMAT_VERSION else None
        if found is not None:
            _check(found)
            return found
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or is not a parenv map ({error}); export it again") from None
    raise ValueError(f"{path} has format version {version}, and this parenv reads up to {FORMAT_VERSION}; upgrade it")


def _table(file: np.lib.npyio.NpzFile, name: str) -> np.ndarray:
    columns = {key: file[f"{name}/{key}"] for key in TYPES[name].names or ()}
    table = np.zeros(len(next(iter(columns.values()))), TYPES[name])
    for key, column in columns.items():
        table[key] = column
    return table


def _check(map: RoadMap) -> None:
    """The kernels check no index."""
    lanes, roads, slots, journeys = map.lanes, map.roads, map.slots, map.journeys
    spans: dict[str, tuple[np.ndarray, np.ndarray | int, np.ndarray]] = {
        "lanes": (lanes["road"], 1, roads),
        "roads": (roads["first_lane"], roads["lanes"], lanes),
        "corners": (map.corners["lane"], 1, lanes),
        "routes": (map.routes["road"], 1, roads),
        "journeys": (journeys["route"], journeys["legs"], map.routes),
        "slots": (slots["first_journey"], slots["journeys"], journeys),
        "slots' lanes": (slots["lane"], 1, lanes),
    }
    for name, (first, count, table) in spans.items():
        if not (len(first) and np.all((first >= 0) & (count >= 1) & (count <= len(table) - first))):
            raise ValueError(f"its {name} point outside their tables")
    for name, column in map.fields().items():
        if column.dtype.kind == "f" and not name.startswith("scoring") and not np.all(np.abs(column) < FARTHEST):
            raise ValueError(f"its {name} is not within {FARTHEST:,.0f}")
        if name.startswith(("sensing", "usual")) and column.min(initial=0) < 0:
            raise ValueError(f"its {name} is negative")
    if {len(map.scoring), len(map.sensing), len(map.usual)} != {1}:
        raise ValueError("it does not have one set of settings")
