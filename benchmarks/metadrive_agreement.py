"""How closely the fast path follows stock MetaDrive, on every map, with the same seeds and actions."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchmarks.drivers import careless_driver, layout_of
from parenv.envs.metadrive import parallel_env
from parenv.envs.metadrive.settings import MAPS

RAY_TOLERANCE = 0.05


@dataclass
class Agreement:
    endings_differ: int = 0
    """Steps on which the agents, their flags or the reasons in their infos differ."""
    reward_error: float = 0.0
    """The largest, over the rewards and the numbers in the infos that are not totals."""
    state_error: float = 0.0
    rays: int = 0
    rays_that_hit: int = 0
    rays_off: int = 0
    events: Counter[str] = field(default_factory=Counter)

    @property
    def rays_within(self) -> float:
        return 1 - self.rays_off / max(self.rays, 1)


def compare(steps: int, seed: int, **options: Any) -> Agreement:
    """Drive the fast path for some steps, over as many episodes as that takes, and repeat the actions in stock."""
    fast = parallel_env(**options)
    assert fast.fast
    ranges, drive = layout_of(fast).ranges, careless_driver(fast, seed)
    script: list[tuple[Any, Any]] = []
    for _ in range(steps):
        actions = drive(script[-1][1][0]) if fast.agents else None
        script.append((actions, _play(fast, actions, None if script else seed)))
    fast.close()

    stock, result = parallel_env(fast=False, **options), Agreement()
    try:
        for index, (actions, ours) in enumerate(script):
            theirs = _play(stock, actions, None if index else seed)
            if not _same_endings(ours, theirs):
                result.endings_differ += 1
                break
            _add(result, ours, theirs, ranges, actions)
    finally:
        stock.close()
    return result


def _play(env: Any, actions: Any, seed: int | None) -> tuple[Any, ...]:
    if actions is not None:
        return env.step(actions)
    observations, infos = env.reset(seed=seed)
    return observations, dict.fromkeys(infos, 0.0), {}, {}, infos


def _same_endings(ours: tuple[Any, ...], theirs: tuple[Any, ...]) -> bool:
    flags = ((agent, key, value) for agent, info in ours[4].items() for key, value in info.items())
    return (
        list(ours[0]) == list(theirs[0])
        and ours[2:4] == theirs[2:4]
        and all(theirs[4][agent][key] == value for agent, key, value in flags if not isinstance(value, float))
    )


def _add(result: Agreement, ours: tuple[Any, ...], theirs: tuple[Any, ...], ranges: np.ndarray, actions: Any) -> None:
    obs, expected = (np.array(list(each[0].values())) for each in (ours, theirs))
    assert np.isfinite([*obs.flat, *ours[1].values()]).all(), "a NaN would count as agreement"
    errors, is_ray = np.abs(obs - expected), ranges > 0
    result.state_error = max(result.state_error, errors[:, ~is_ray].max())
    result.rays += errors[:, is_ray].size
    result.rays_that_hit += np.count_nonzero(expected[:, is_ray] < 1)
    result.rays_off += np.count_nonzero(errors * ranges > RAY_TOLERANCE)
    for agent, info in ours[4].items():
        errors = [ours[1][agent] - theirs[1][agent]]
        if actions and agent in actions:
            errors += [value - theirs[4][agent][key] for key, value in info.items()]
        result.reward_error = max(result.reward_error, *map(abs, errors))
        if ours[2].get(agent) or ours[3].get(agent):
            result.events.update(key for key, value in info.items() if value is True)
        result.events["respawn"] += bool(actions) and agent not in actions


def main() -> None:
    for map in MAPS:
        for seed in range(2):
            result = compare(600, seed, map=map, beams=100 if seed else None, horizon=400)
            hits = 1 - result.rays_off / result.rays_that_hit
            print(
                f"{map:<13} seed {seed}: endings {'differ' if result.endings_differ else 'same'}, "
                f"rewards {result.reward_error:.1e}, state {result.state_error:.1e}, "
                f"rays {result.rays_within:.3%} ({hits:.3%} of those that hit), {dict(result.events)}",
                flush=True,
            )


if __name__ == "__main__":
    main()
