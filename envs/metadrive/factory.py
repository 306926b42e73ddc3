"""Sets up a map or a data set for the env. MetaDrive is imported only here, once the arguments have passed."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from parenv.envs.metadrive import scene_world
from parenv.envs.metadrive.requirements import require_metadrive
from parenv.envs.metadrive.world import NEWBORN_INFO, Stage
from parenv.envs.scenes import sensing
from parenv.envs.scenes.dataset import SceneSet
from parenv.envs.scenes.dynamics import action_space
from parenv.envs.scenes.options import SceneOptions
from parenv.envs.scenes.records import STEP
from parenv.envs.traffic.endings import FIGURES


def on_map(kind: str, settings: dict[str, Any], fast: bool, sensor_every: int) -> Stage:
    require_metadrive()
    from parenv.envs.metadrive.internals.engine import Engine, inspect
    from parenv.envs.metadrive.internals.fast import FastWorld
    from parenv.envs.metadrive.internals.stock import StockWorld

    plan = inspect(kind, settings)
    if fast and plan.uncovered:
        fast = False
        warnings.warn(
            f"the fast path does not cover {', '.join(plan.uncovered)}, so this env runs as stock MetaDrive; "
            "pass fast=False to say that you mean that",
            stacklevel=3,
        )
    engine = Engine(plan, fast)
    with _closed_on_error(engine.close):
        world = (FastWorld if fast else StockWorld)(engine, sensor_every)
        config = engine.config
        cars, horizon, respawns = config["num_agents"], config["horizon"], config["allow_respawn"]
        return Stage(
            world,
            fast,
            plan.observation_space,
            plan.action_space,
            scenarios=range(config["start_seed"], config["start_seed"] + config["num_scenarios"]),
            newborn_info=NEWBORN_INFO,
            # At most one car appears on each step before the horizon.
            total_agents=cars if not respawns else cars + horizon - 1 if horizon else None,
            metadata={
                "name": "metadrive_v0",
                "figures": FIGURES,
                "render_fps": 1 / (config["decision_repeat"] * config["physics_world_step_size"]),
                "max_agents": cars + respawns,  # a car can appear on the tick on which another arrives
            },
            draw={"rgb_array": engine.draw_from_above, "human": engine.draw_in_3d},
            close=engine.close,
        )


def in_scenes(folder: str | os.PathLike[str], options: SceneOptions, num_agents: int | None, fast: bool) -> Stage:
    scenes, sensors = SceneSet(folder, options.scene_range, options.cache_size), options.sensors
    most = num_agents or scenes.most_movers
    if most is None:
        raise ValueError(f"the index of {folder} does not count its vehicles; give num_agents, the most to drive")
    require_metadrive()
    from parenv.envs.metadrive.internals.stock_sensors import StockSensors
    from parenv.envs.metadrive.internals.vehicle_pool import Fleet

    fleet = Fleet()
    with _closed_on_error(fleet.close):
        sense = sensing.sense if fast else StockSensors(fleet).sense
        world = scene_world.LoggedWorld(scenes, sensors, options.replay_share, num_agents, fleet, sense)
        return Stage(
            world,
            fast,
            sensing.observation_space(sensors),
            action_space(),
            scenarios=range(len(scenes)),
            newborn_info=scene_world.NEWBORN_INFO,
            total_agents=int(most),
            metadata={
                "name": "metadrive_scenes_v0",
                "render_fps": round(1 / STEP),
                "max_agents": int(most),
                "figures": FIGURES,
            },
            draw={"rgb_array": world.draw},
            close=fleet.close,
        )


@contextlib.contextmanager
def _closed_on_error(close: Callable[[], None]) -> Iterator[None]:
    """Or else the process's one engine would stay taken, with no env to close."""
    try:
        yield
    except BaseException:
        close()
        raise
