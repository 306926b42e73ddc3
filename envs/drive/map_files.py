"""Finds the files of a map or a pool by its name, and computes the checksum by which a checkpoint recognises them."""

import os
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from parenv.envs.traffic.roadmap import RoadMap, read_map
from parenv.options import suggestion

SHIPPED = ("roundabout", "intersection", "bottleneck", "tollgate", "parking_lot")
PROCEDURAL = "procedural"
"""The name of the shipped pool."""
PROCEDURAL_SEEDS = range(1000, 1032)
"""The seeds of that pool's maps. MetaDrive's own envs draw from the seeds below 1,000, so their maps are unseen."""
FOLDER = Path(__file__).parent / "maps"
ORIGINAL_CHECKSUMS = {0x73444F0B: 0x300D5CAD, 0x84148DBC: 0x01159715}
"""Maps the CRC of the shipped intersection and bottleneck to the CRC that checkpoints know them by.

Their first files started some outlines at another corner, which has no effect on the simulation.
"""


def load_map(map: str | os.PathLike[str]) -> RoadMap:
    """Read a shipped map by its name, or any other map from its file."""
    path = FOLDER / f"{map}.npz" if map in SHIPPED else Path(str(map))
    if not path.is_file():
        names = (*SHIPPED, PROCEDURAL)
        raise FileNotFoundError(
            f"map must be one of {', '.join(names)}, a file from `python -m parenv.envs.drive` or a folder of them, "
            f"not {str(map)!r}{suggestion(str(map), names)}"
        )
    return read_map(path)


def load_pool(map: str | os.PathLike[str]) -> list[RoadMap]:
    """Read the shipped pool, every map in a folder in the order of their names, or else the one map that is named."""
    folder = FOLDER / PROCEDURAL if map == PROCEDURAL else Path(str(map))
    if map in SHIPPED or not folder.is_dir():
        return [load_map(map)]
    if not (paths := sorted(path for path in folder.glob("*.npz") if not path.name.startswith("."))):
        raise FileNotFoundError(f"{folder} holds no .npz file; export some maps with `python -m parenv.envs.drive`")
    maps = [read_map(path) for path in paths]
    for path, each in zip(paths, maps, strict=True):
        if _rules(each) != _rules(maps[0]):
            raise ValueError(
                f"{path.name} and {paths[0].name} in {folder} differ in their sensors or rules, which the maps of a "
                "pool must share; export them with the same beams, and keep a tollgate, a bottleneck or a parking lot "
                "with its own kind"
            )
    return maps


def _rules(map: RoadMap) -> tuple[object, ...]:
    return map.scoring.item(), map.sensing.item(), map.defaults["delay_done"].item(), map.has_reverse_gear


def checksum(arrays: Iterable[np.ndarray]) -> int:
    """Return the CRC-32 by which a checkpoint recognises its map or scenes. A map's fields must come first."""
    crc = 0
    for array in arrays:
        crc = zlib.crc32(array.tobytes(), crc)
        crc = ORIGINAL_CHECKSUMS.get(crc, crc)
    return crc
