"""Turns one of MetaDrive's maps into a file that the simulator loads without MetaDrive."""

import os
from numbers import Real
from pathlib import Path
from typing import Any

from parenv.envs.metadrive.requirements import require_metadrive
from parenv.envs.metadrive.settings import resolve
from parenv.envs.traffic.beams import Beams


def export_map(
    map: str | int,
    path: str | os.PathLike[str],
    *,
    seed: int = 0,
    beams: Beams | None = None,
    overwrite: bool = False,
    **map_config: Any,
) -> Path:
    """Whatever the simulator cannot represent is an error.

    Args:
        map: As `parenv.envs.metadrive.parallel_env` takes it.
        path: The file to write.
        seed: Which procedural map.
        beams: The map's usual sensors, if not MetaDrive's.
        overwrite: Replace the file if it exists.
        **map_config: MetaDrive's, such as `exit_length=70` or `lane_num=3`.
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
    from parenv.envs.metadrive.internals.roadmap import survey

    survey(kind, settings).save(path)
    return path
