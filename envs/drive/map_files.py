"""Finds a map's file by its name, and computes the checksum by which a checkpoint recognises the map."""

import os
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from parenv.envs.traffic.roadmap import RoadMap, read_map
from parenv.options import suggestion

SHIPPED = ("roundabout", "intersection", "bottleneck", "tollgate")
FOLDER = Path(__file__).parent / "maps"
ORIGINAL_CHECKSUMS = {0x73444F0B: 0x300D5CAD, 0x84148DBC: 0x01159715}
"""Maps the CRC of the shipped intersection and bottleneck to the CRC that checkpoints know them by.

Their first files started some outlines at another corner, which has no effect on the simulation.
"""


def load_map(map: str | os.PathLike[str]) -> RoadMap:
    """Read a shipped map by its name, or any other map from its file."""
    path = FOLDER / f"{map}.npz" if map in SHIPPED else Path(str(map))
    if not path.is_file():
        raise FileNotFoundError(
            f"map must be one of {', '.join(SHIPPED)}, or a file from `python -m parenv.envs.drive`, "
            f"not {str(map)!r}{suggestion(str(map), SHIPPED)}"
        )
    return read_map(path)


def checksum(arrays: Iterable[np.ndarray]) -> int:
    """Return the CRC-32 by which a checkpoint recognises its map or scenes. A map's fields must come first."""
    crc = 0
    for array in arrays:
        crc = zlib.crc32(array.tobytes(), crc)
        crc = ORIGINAL_CHECKSUMS.get(crc, crc)
    return crc
