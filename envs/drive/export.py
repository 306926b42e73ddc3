"""Turns one of MetaDrive's maps into a file that the simulator loads without MetaDrive."""

import os
from numbers import Real
from pathlib import Path
from typing import Any

from parenv.envs.metadrive.requirements import require_metadrive
from parenv.envs.metadrive.settings import resolve
from parenv.envs.traffic.options import Beams


def export_map(
    map: str | int,
    path: str | os.PathLike[str],
    *,
    seed: int = 0,
    beams: Beams | None = None,
    overwrite: bool = False,
    **map_config: Any,
) -> Path:
    """Write one of MetaDrive's maps to a file, and return its path. This needs MetaDrive.

    Args:
        map: A map as `parenv.envs.metadrive.parallel_env` takes it.
        path: The file to write.
        seed: The seed of a procedural map.
        beams: The map's default numbers of beams, in place of MetaDrive's.
        overwrite: Replace the file if it exists.
        **map_config: The keys of MetaDrive's `map_config`, such as `exit_length=70` or `lane_num=3`.

    Raises:
        FileExistsError: The file exists, and `overwrite` is false.
        ValueError: The map has something that the simulator cannot represent. No file is written.
    """
    if (path := Path(path)).exists() and not overwrite:
        raise FileExistsError(f"{path} exists; choose another name, or give overwrite=True")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent}; make it first")
    for name in map_config.keys() & {"lane_num", "lane_width", "exit_length"}:
        if not (isinstance(size := map_config[name], Real) and float(size) > 0):
            raise ValueError(f"{name} must be a positive number, not {size!r}")
    kind, settings = resolve(map, beams, {"map_config": map_config, "start_seed": seed, "num_agents": 1})
    require_metadrive("mpmath")
    from parenv.envs.metadrive.internals.roadmap import export_road_map

    export_road_map(kind, settings).save(path)
    return path
