"""What the env needs from stock MetaDrive, from the fast path and from a logged scene alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import Space


class TimeStep(NamedTuple):
    """A step's results by agent: first the cars that acted, in their order, and then any new ones."""

    observations: dict[str, Any]
    rewards: dict[str, float]
    terminations: dict[str, bool]
    truncations: dict[str, bool]
    infos: dict[str, dict[str, Any]]


class World(ABC):
    """A simulation that holds the process's one engine. A subclass sets these attributes.

    Attributes:
        initial_info: A new car's info, which has every key with a zero.
        fast: Whether the fast path is in use.
        scenarios: The scenarios that `reset` takes.
        max_agent_ids: The most agents that an episode can have, or None if that is unbounded.
        metadata: The env's name, its "render_fps", and the number of rows that it needs as "max_agents".
        renderers: A function for each render mode.
        positions: [cars, 2], where the cars that acted on the last step ended up.
        extra_infos: By agent, any infos that it has besides those of its outcome.
        close: Releases the engine.
    """

    initial_info: ClassVar[dict[str, Any]]
    fast: bool
    observation_space: Space
    action_space: Space
    scenarios: range
    max_agent_ids: int | None
    metadata: dict[str, Any]
    renderers: Mapping[str, Callable[[], np.ndarray | None]]
    positions: np.ndarray
    extra_infos: Mapping[str, dict[str, Any]] = {}
    close: Callable[[], None]

    @abstractmethod
    def reset(self, scenario: int, rng: np.random.Generator) -> dict[str, Any]:
        """Start an episode, and return the first observations by agent."""

    @abstractmethod
    def step(self, actions: Mapping[str, Any], stacked: np.ndarray | None) -> TimeStep:
        """Take a step. The actions have been checked, and `stacked` in the order of the cars that are driving."""

    def _time_step(self, agents: Sequence[str], outcomes: np.ndarray, observations: dict[str, Any]) -> TimeStep:
        """Collect the `outcomes` of the `agents` that acted. Any further `observations` are those of new cars."""
        keys = list(self.initial_info)
        rewards, terminations, truncations, values = (
            dict(zip(agents, outcomes[fields].tolist(), strict=True))
            for fields in ("reward", "terminated", "max_step", keys)
        )
        infos = {agent: dict(zip(keys, each, strict=True)) for agent, each in values.items()}
        for agent in list(observations)[len(agents) :]:
            rewards[agent], infos[agent] = 0.0, dict(self.initial_info)
            terminations[agent] = truncations[agent] = False
        for agent in infos.keys() & self.extra_infos.keys():
            infos[agent] |= self.extra_infos[agent]
        return TimeStep(observations, rewards, terminations, truncations, infos)


def zero_info(outcome: np.dtype, keys: list[str]) -> dict[str, Any]:
    """Return an info with the Python zero of each of some fields of an outcome."""
    return dict(zip(keys, np.zeros((), outcome)[keys].item(), strict=True))
