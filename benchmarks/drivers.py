"""Scripted drivers for MetaDrive, who see only the observations, and get through or crash by turns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces


class Columns(NamedTuple):
    motion: int
    """Where the heading, the speed and the last action start."""
    waypoint: int | None
    ranges: np.ndarray
    """In metres for each ray, and 0 for the other values."""


def layout_of(env: Any) -> Columns:
    engine = env._world._engine
    vehicle, toll = engine.config["vehicle_config"], engine.setup.kind == "tollgate"
    side, line, lidar = (
        [vehicle[name]["distance"]] * vehicle[name]["num_lasers"]
        for name in ("side_detector", "lane_line_detector", "lidar")
    )
    before = [*(side or [0, 0]), *[0] * 6, *(line or [0])]
    ranges = [*before, *lidar, 0, 0] if toll else [*before, *[0] * 10, *lidar]
    return Columns(len(side) or 2, None if toll else len(before), np.array(ranges, dtype=float))


def follow_road(obs: np.ndarray, motion: int, waypoint: int | None, pace: float | np.ndarray) -> np.ndarray:
    """Steering and throttle [cars, 2]. `pace` is the share of the top speed to hold."""
    steering = 6 * (obs[:, motion] - 0.5)
    if waypoint is not None:
        steering += 1.5 * (obs[:, waypoint + 1] - 0.5)
    return np.stack([steering, 8 * (pace - obs[:, motion + 1])], axis=1).astype(np.float32)


def careless_driver(env: Any, seed: int) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """Follows the road at a speed of each car's own, and ignores the others. Some crawl, race or wander."""
    columns, rng, space = layout_of(env), np.random.default_rng(seed), env.action_space("agent0")
    styles = rng.choice([0.05, *[0.3] * 12, 1.2, 1.2], 101), rng.choice([*[0.02] * 7, 0.6], 101)

    def drive(observations: dict[str, Any]) -> dict[str, Any]:
        obs = np.array([observations[agent] for agent in env.agents])
        pace, wander = (style[[int(agent[5:]) % 101 for agent in env.agents]] for style in styles)
        controls = follow_road(obs, columns.motion, columns.waypoint, pace)
        controls[:, 0] += wander * rng.normal(size=len(obs))
        if isinstance(space, spaces.Box):
            return dict(zip(env.agents, controls, strict=True))
        levels = np.rint(2 * controls.clip(-1, 1) + 2).astype(int)
        return dict(zip(env.agents, levels @ (1, 5) if isinstance(space, spaces.Discrete) else levels, strict=True))

    return drive
