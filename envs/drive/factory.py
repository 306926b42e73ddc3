"""Makes the driving simulator from a user's arguments."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from parenv.envs.drive.batch import DriveBatch
from parenv.envs.drive.map_batch import MapBatch
from parenv.envs.drive.map_files import load_pool
from parenv.envs.drive.options import MapOptions, Options
from parenv.envs.drive.scene_batch import SceneBatch
from parenv.envs.drive.scene_pool import ScenePool
from parenv.envs.jit.entry_points import make_game
from parenv.envs.scenes.options import SceneOptions, refuse_scene_options
from parenv.envs.traffic.options import check_names, field_names
from parenv.limits import usable_cores
from parenv.make import NEED_PROCESSES, make_vec
from parenv.options import OPTION_NAMES, check_count

StrPath = str | os.PathLike[str]


def make(map: StrPath = "roundabout", num_worlds: int = 64, device: str = "cpu", **options: Any) -> Any:
    """Make a multi-agent vector env of many worlds, each with many cars.

    Args:
        map: "roundabout", "intersection", "bottleneck", "tollgate", "parking_lot", or a file from `export_map`. Each
            episode draws its own map from a folder of such files, or from the pool "procedural".
        num_worlds: The number of worlds. They are stepped on every core.
        device: "cpu", or "cuda" for worlds that live on a GPU, and take and return torch tensors.
        **options: `scenes=DIR` in place of a map; the simulator's other options; and those of `make_vec`.
    """
    check_count("num_worlds", num_worlds)
    return make_vec("parenv/Drive-v0", num_worlds, map=map, device=device, **options)


def make_vector_env(num_envs: int = 1, backend: str = "auto", **kwargs: Any) -> Any:
    """Make the vector env. This is the entry point for `parenv.make_vec` and `gymnasium.make_vec`."""
    if kwargs.get("max_agents") is not None:
        raise ValueError("the driving simulator gives each car a row by itself; use num_agents in place of max_agents")
    game = batch_factory(**{name: kwargs.pop(name) for name in list(kwargs) if name not in {*OPTION_NAMES, "device"}})
    if str(kwargs.get("device", "cpu")) == "cpu":
        has_workers = backend != "auto" or any(kwargs.get(name) for name in ("num_workers", *NEED_PROCESSES))
        game = partial(_compiled, game, 1 if has_workers else _max_threads())
    return make_game(game, num_envs, backend, **kwargs)


def refuse_single_env(**_: Any) -> None:
    """Raise `TypeError`. This is the entry point for `gymnasium.make`, which cannot hold a multi-agent world."""
    raise TypeError("a world has many cars and is no gymnasium.Env; use make_vec, or parenv.envs.drive.parallel_env")


def batch_factory(
    map: StrPath = "roundabout", scenes: StrPath | None = None, **given: Any
) -> Callable[[int], DriveBatch]:
    """Check the options, read the map or the scenes once, and return a function that makes any number of worlds."""
    if scenes is None:
        refuse_scene_options(given.keys() - {"beams"})
        return partial(MapBatch, maps=load_pool(map), options=MapOptions.parse(given))
    if map != "roundabout":
        raise ValueError("map does not go with scenes; leave one of them out")
    check_names(given, field_names(Options, SceneOptions), "in scenes, the driving simulator has")
    options = Options(**{name: given.pop(name) for name in field_names(Options) if name in given})
    scene_options = SceneOptions(beams=options.beams, **given)
    pool = ScenePool(scene_options.open(scenes), scene_options.cache_size)
    return partial(SceneBatch, pool=pool, options=options, scene_options=replace(scene_options, scene_filter=None))


def _max_threads() -> int:
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return max(1, min(int(limit), usable_cores())) if limit.isdecimal() else usable_cores()


def _compiled(game: Callable[[int], DriveBatch], num_threads: int, num_worlds: int) -> DriveBatch:
    batch = game(num_worlds)
    batch.use_threads(num_threads)
    batch.compile()
    return batch
