"""From a user's arguments to the simulator."""

import os
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any

from parenv.envs.drive.batch import Traffic
from parenv.envs.drive.map_batch import OnMap
from parenv.envs.drive.map_files import load_map
from parenv.envs.drive.options import MapOptions, Options
from parenv.envs.drive.scene_batch import InScenes, load_scenes
from parenv.envs.jit.factory import make_game
from parenv.envs.scenes.options import SceneOptions
from parenv.limits import usable_cores
from parenv.make import make_vec
from parenv.options import OPTION_NAMES, check_count, suggestion

ROWS_PER_THREAD = 128
"""Fewer take about as long to step as a thread does to wake."""
Place = str | os.PathLike[str]


def make(map: Place = "roundabout", num_worlds: int = 64, device: str = "cpu", **options: Any) -> Any:
    """Many worlds of many cars, as a multi-agent vector env.

    Args:
        map: "roundabout", "intersection", "bottleneck" or "tollgate", or a file from `export_map`.
        num_worlds: How many. They are stepped on every core.
        device: "cpu", or "cuda" for worlds that live on a GPU, and take and give torch tensors.
        **options: `scenes=DIR` in place of a map; the simulator's other options; and those of `make_vec`.
    """
    check_count("num_worlds", num_worlds)
    return make_vec("parenv/Drive-v0", num_worlds, map=map, device=device, **options)


def make_vector_env(num_envs: int = 1, backend: str = "auto", **kwargs: Any) -> Any:
    """The vector entry point, for `parenv.make_vec` and `gymnasium.make_vec`."""
    ours = {name: kwargs.pop(name) for name in list(kwargs) if name not in {*OPTION_NAMES, "device"}}
    if kwargs.get("max_agents") is not None:
        raise ValueError("the driving simulator gives each car a row by itself; use num_agents in place of max_agents")
    game = worlds_of(**ours)
    if str(kwargs.get("device", "cpu")) == "cpu":
        game = partial(_compiled, game)
        if kwargs.get("num_workers") is None and backend != "serial":
            rows = num_envs * game(1).specs[0].num_seats
            kwargs["num_workers"] = max(1, min(usable_cores(), num_envs, rows // ROWS_PER_THREAD))
    return make_game(game, num_envs, backend, kwargs)


def refuse_single_env(**_: Any) -> None:
    raise TypeError(
        "a world has many cars, and so is no gymnasium.Env; use make_vec, or parenv.envs.drive.parallel_env"
    )


def worlds_of(map: Place = "roundabout", scenes: Place | None = None, **given: Any) -> Callable[[int], Traffic]:
    """What makes any number of worlds. The map or the scenes are read once, here."""
    if scenes is None:
        for name in given.keys() & {each.name for each in fields(SceneOptions)} - {"beams"}:
            raise TypeError(f"{name} is for logged scenes; give scenes=DIR, or leave it out")
        return partial(OnMap, map=load_map(map), options=MapOptions.parse(given))
    if map != "roundabout":
        raise ValueError("map does not go with scenes; leave one of them out")
    options = Options(**{each.name: given.pop(each.name) for each in fields(Options) if each.name in given})
    known = [each.name for kind in (Options, SceneOptions) for each in fields(kind) if each.name != "cache_size"]
    for name in given.keys() - set(known):
        cure = suggestion(name, known) or f"; it has {', '.join(dict.fromkeys(known))}"
        raise TypeError(f"in scenes, the driving simulator has no option {name!r}{cure}")
    own = SceneOptions.parse(given | {"beams": options.beams})
    return partial(InScenes, library=load_scenes(scenes, own.scene_range), options=options, own=own)


def _compiled(game: Callable[[int], Traffic], num_worlds: int) -> Traffic:
    (batch := game(num_worlds)).compile()
    return batch
