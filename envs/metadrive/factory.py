"""Makes the world for a map or for a data set. MetaDrive is imported only here, once the arguments have passed."""

import os
import warnings
from typing import Any

from parenv.envs.metadrive.requirements import require_metadrive
from parenv.envs.metadrive.world import World
from parenv.envs.scenes.options import SceneOptions

CACHE_SIZE = 32


def map_world(kind: str, settings: dict[str, Any], fast: bool, sensor_every: int) -> World:
    """Make a world on one of MetaDrive's maps. It runs as stock, with a warning, if the fast path lacks a setting."""
    require_metadrive()
    from parenv.envs.metadrive.internals.engine import Engine, check_settings
    from parenv.envs.metadrive.internals.fast import FastWorld
    from parenv.envs.metadrive.internals.stock import StockWorld

    setup = check_settings(kind, settings)
    if fast and setup.uncovered:
        fast = False
        warnings.warn(
            f"the fast path does not cover {', '.join(setup.uncovered)}, so this env runs as stock MetaDrive; "
            "pass fast=False to say that you mean that",
            stacklevel=3,
        )
    with (engine := Engine(setup, fast)).closing_on_error():
        return (FastWorld if fast else StockWorld)(engine, sensor_every)


def scene_world(folder: str | os.PathLike[str], options: SceneOptions, num_agents: int | None, fast: bool) -> World:
    """Make a world that plays the scenes of a data set."""
    scenes = options.open(folder, options.cache_size or CACHE_SIZE)
    rows = int(num_agents or scenes.most_movers)
    require_metadrive()
    from parenv.envs.metadrive.internals.scene_world import SceneWorld
    from parenv.envs.metadrive.internals.vehicle_pool import VehiclePool

    with (pool := VehiclePool()).closing_on_error():
        return SceneWorld(pool, scenes, options, rows, num_agents, fast)
