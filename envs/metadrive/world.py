"""What the env asks of stock MetaDrive, of the fast path and of a logged scene alike."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import Space

from parenv.envs.traffic.records import INFO_KEYS, OUTCOME

NEWBORN_INFO = dict(zip(INFO_KEYS, np.zeros((), OUTCOME)[INFO_KEYS].item(), strict=True))


class Tick(NamedTuple):
    """Each is by agent: first the cars that acted, in their order, and then any new ones."""

    observations: dict[str, Any]
    rewards: dict[str, float]
    terminations: dict[str, bool]
    truncations: dict[str, bool]
    infos: dict[str, dict[str, Any]]


class World(Protocol):
    positions: np.ndarray
    """[cars, 2]: where the cars that last acted came to."""

    def reset(self, scenario: int, random: np.random.Generator) -> dict[str, Any]:
        """The first observations."""

    def step(self, actions: Mapping[str, Any], stacked: np.ndarray | None) -> Tick:
        """The actions have been checked, and `stacked` in the order of the living cars."""


class Stage(NamedTuple):
    """A world that holds the process's engine, and the facts about it."""

    world: World
    fast: bool
    observation_space: Space
    action_space: Space
    scenarios: range
    newborn_info: dict[str, Any]
    total_agents: int | None
    """How many names an episode can use, if that is known."""
    metadata: dict[str, Any]
    draw: Mapping[str, Callable[[], np.ndarray | None]]
    """By render mode."""
    close: Callable[[], None]
