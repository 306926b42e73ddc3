"""Turns `parallel_env`'s arguments into MetaDrive's settings."""

import logging
import pathlib
from collections.abc import Iterator, Mapping
from numbers import Integral, Real
from typing import Any

from parenv.envs.scenes.options import refuse_scene_options
from parenv.envs.traffic.options import Beams, beam_counts
from parenv.options import check_count, suggestion

PROCEDURAL = "procedural"
MAPS = ("roundabout", "intersection", "tollgate", "bottleneck", "parking_lot", PROCEDURAL)
BLOCKS = "SCrRXTOUByY$"
"""The letters that spell a procedural map."""
DEFAULT_BLOCKS = 3
SENSORS = ("lidar", "side_detector", "lane_line_detector")
MINIMUMS = {"start_seed": 0, "discrete_steering_dim": 2, "discrete_throttle_dim": 2, "physics_world_step_size": 1e-6}
"""MetaDrive accepts lower values than these, and then fails later."""

Path = tuple[str, ...]


def resolve(map: str | int, beams: Beams | None, given: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return which of `MAPS` is meant, and the user's settings over the defaults that parenv changes."""
    kind = map if isinstance(map, str) and map in MAPS else PROCEDURAL
    settings = {
        "truncate_as_terminate": False,
        "log_level": logging.WARNING,
        "num_scenarios": 1000,
        "store_map": kind != PROCEDURAL,  # each stored map takes 2 MB, and a fixed one is stored only once
    }
    settings = merged(settings, given)
    if map != kind:
        settings = _add(settings, {"map_config": _blocks(map)}, "map")
    elif kind == PROCEDURAL:  # MetaDrive forgets its default as soon as `map_config` holds anything
        settings = merged({"map_config": _blocks(DEFAULT_BLOCKS)}, settings)
    if beams is not None:
        counts = {sensor: {"num_lasers": count} for sensor, count in zip(SENSORS, beam_counts(beams), strict=True)}
        settings = _add(settings, {"vehicle_config": counts}, "beams")
    for name in ("horizon", "num_scenarios", "decision_repeat"):
        if name in settings and (name, settings[name]) != ("horizon", None):
            check_count(name, settings[name])
            settings[name] = int(settings[name])
    for name, minimum in MINIMUMS.items():
        number_type, word = (Integral, "whole number") if isinstance(minimum, int) else (Real, "number")
        if name in settings and not (isinstance(settings[name], number_type) and settings[name] >= minimum):
            raise ValueError(f"{name} must be a {word} of at least {minimum}, not {settings[name]!r}")
    refuse_scene_options(settings.keys())
    if not settings.get("is_multi_agent", True):
        raise ValueError("is_multi_agent must stay true; for one car, use single_env")
    return kind, settings


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return nested settings with `changes` applied at every depth."""
    result = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if nested else value
    return result


def leaves(settings: Mapping[str, Any], prefix: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield the path and the value of each leaf of nested settings."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from leaves(value, (*prefix, key))
        else:
            yield (*prefix, key), value


def _add(settings: dict[str, Any], additions: dict[str, Any], argument: str) -> dict[str, Any]:
    for path in dict(leaves(settings)).keys() & dict(leaves(additions)).keys():
        raise ValueError(f"{argument}= and the setting {'.'.join(path)} say the same thing; give only one")
    return merged(settings, additions)


def _blocks(map: object) -> dict[str, Any]:
    if isinstance(map, Integral) and not isinstance(map, bool) and int(map) > 0:
        return {"type": "block_num", "config": int(map)}
    if isinstance(map, str) and map and set(map) <= set(BLOCKS):
        return {"type": "block_sequence", "config": map}
    if str(map).endswith(".npz") or any(pathlib.Path(str(map)).glob("*.npz")):
        raise ValueError(f"MetaDrive cannot load the exported map {str(map)!r}; name the map that it was made from")
    raise ValueError(
        f"map must be one of {', '.join(MAPS)}, a number of random blocks, or blocks spelled from {BLOCKS}, "
        f"not {map!r}{suggestion(str(map), MAPS)}"
    )
