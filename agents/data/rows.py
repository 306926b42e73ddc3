"""Reading what a vector env gives: its groups, its active rows, and whether its numbers are finite.

The env may be parenv's, or any other that resets on the next step.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from parenv.agents.data.mapping import PolicyMapping
from parenv.agents.spaces import Spaces, usable
from parenv.batch.spec import SINGLE_GROUP
from parenv.jobs import WorkerVecEnv
from parenv.selection import Group
from parenv.vector import VecEnv

MAX_MAGNITUDE = 9e18
"""The square of a difference between larger numbers does not fit in a float32."""


class RowView:
    """`RowView` gives single-agent and multi-agent vector envs the same interface to their rows and groups.

    Attributes:
        groups: The rows that each model controls. They are the env's own groups, or those that `mapping` makes of
            them. Their observation spaces lack the parts that no network takes.
        agents: The ids of the agents in one world of each of the env's own groups, if they keep their rows.
    """

    def __init__(self, envs: VectorEnv, mapping: PolicyMapping | None = None) -> None:
        if not isinstance(envs, VectorEnv):
            raise TypeError(f"an agent needs a vector env, such as parenv.make_vec(...) gives, not {envs!r}")
        if envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP) is not AutoresetMode.NEXT_STEP:
            hint = "leave autoreset_mode out"
            raise ValueError(f"agents need envs that reset on the next step, which is the default; {hint}")
        core: Any = envs.unwrapped
        self.rows = np.arange(envs.num_envs)
        self.multi_agent: bool = getattr(core, "multi_agent", False)
        self.rows_per_world: int = envs.num_envs // core.num_worlds if self.multi_agent else 1
        self.groups: dict[str, Group] = core.groups if self.multi_agent else {}
        if len(self.groups) <= 1:  # A wrapper may have changed the spaces.
            name = next(iter(self.groups), SINGLE_GROUP)
            self.groups = {name: Group(name, self.rows, envs.single_observation_space, envs.single_action_space)}
        self.groups = {
            name: group._replace(observation_space=usable(group.observation_space))
            for name, group in self.groups.items()
        }
        self.agents: dict[str, tuple[Any, ...]] = dict.fromkeys(self.groups, ())
        if isinstance(core, VecEnv | WorkerVecEnv):
            self.agents = {name: spec.agents for name, spec in zip(self.groups, core._world_spec.groups, strict=True)}
        self._slots = np.concatenate([each.rows[each.rows < self.rows_per_world] for each in self.groups.values()])
        self.mapping = mapping
        if mapping is not None:
            self._regroup(mapping)
        self._spaces = {name: Spaces(each.observation_space, each.action_space) for name, each in self.groups.items()}
        self.group_of = np.empty(envs.num_envs, np.int64)
        """The number of each row's group."""
        self._position = np.empty(envs.num_envs, np.int64)
        for number, group in enumerate(self.groups.values()):
            self.group_of[group.rows] = number
            self._position[group.rows] = np.arange(len(group.rows))

    def _regroup(self, mapping: PolicyMapping) -> None:
        known = {group: list(names) for group, names in mapping.by_group.items()}
        if known != (present := {group: list(map(str, ids)) for group, ids in self.agents.items()}):
            raise ValueError(
                f"the policy controls the agents {known}, but this env has {present}; use the env that it was trained "
                "on, or one of its policies alone, from policy.part(name)"
            )
        whole, self.groups = self.groups, {}
        for name, place in mapping.places.items():
            rows = whole[place.group].rows
            self.groups[name] = whole[place.group]._replace(name=name, rows=rows[place.positions(len(rows))])

    def split(self, obs: Any, masks: Any) -> dict[str, tuple[Any, Any]]:
        """Return each group's observations and action masks, from those that the envs gave."""
        if self.mapping is not None:
            return self.mapping.split(self._spaces, obs, masks)
        if len(self.groups) == 1:
            return dict.fromkeys(self.groups, (obs, masks))
        return {name: (obs[name], (masks or {}).get(name)) for name in self.groups}

    def merge(self, actions: Mapping[str, Any]) -> Any:
        """Return each group's actions as the envs take them."""
        if self.mapping is not None:
            return self.mapping.merge(actions)
        return actions if len(actions) > 1 else next(iter(actions.values()))

    def group_names(self) -> np.ndarray:
        """Return the name of each row's group, as an array of objects [rows]."""
        return np.array(list(self.groups), object)[self.group_of]

    def select(self, rows: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Yield each group's name, a mask of which of `rows` are its own, and their positions among all its rows."""
        for number, name in enumerate(self.groups):
            own = self.group_of[rows] == number
            yield name, own, self._position[rows[own]]

    def teams(self, function: Callable[[Any], str] | None = None) -> np.ndarray:
        """Return the number of the team [rows in a world] that each row of a world plays for.

        `function` names an agent's team. Without it, each group is a team. In one group, so are the agents whose ids
        differ only in a final number, such as red_0 and red_1. If all do, the rows alternate between two teams.
        """
        if self.rows_per_world < 2:
            raise ValueError("playing against an opponent needs a PettingZoo env with at least two agents; use one")
        teams = self.group_of[: self.rows_per_world].copy()
        agents = [agent for ids in self.agents.values() for agent in ids]
        if function is None and not teams.any() and agents:
            teams = np.unique([str(agent).rstrip("0123456789") for agent in agents], return_inverse=True)[1]
        if function is not None:
            if not all(self.agents.values()):
                raise ValueError("teams needs an env whose possible_agents each have a row; leave out max_agents")
            numbers = np.unique([str(function(agent)) for agent in agents], return_inverse=True)[1]
            if not numbers.any():
                raise ValueError(f"teams puts all of {agents} in one team; it must name at least two")
            teams[self._slots] = numbers
        return teams if teams.any() else np.arange(self.rows_per_world) % 2

    def active(self, terminated: np.ndarray, truncated: np.ndarray, info: dict[str, Any]) -> np.ndarray:
        """Return a mask [rows] that is true where an agent must act now."""
        return info["active"] if self.multi_agent else ~(terminated | truncated)


def check_finite(rewards: np.ndarray, observations: Any, limit: float = MAX_MAGNITUDE) -> None:
    """Raise `FloatingPointError` if a reward or an observation is not finite, or an observation is past `limit`."""
    for name, value, most in (("a reward", rewards, math.inf), ("an observation", observations, limit)):
        for array in _float_arrays(value):
            check_magnitude(name, float(np.abs(array).max(initial=0)), most)


def check_magnitude(what: str, largest: float, limit: float = MAX_MAGNITUDE) -> None:
    """Raise `FloatingPointError` unless the `largest` magnitude of `what`, such as "a reward", can be learned from."""
    if not math.isfinite(largest):
        raise FloatingPointError(
            f"an env gave {what} that is NaN or infinite in float32; `parenv check` can find where"
        )
    if largest > limit:
        hint = f"scale or clip it to within {limit:g} with a wrapper"
        raise FloatingPointError(f"an env gave {what} of size {largest:.3g}, whose variance would overflow; {hint}")


def _float_arrays(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, dict | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _float_arrays(part)
    elif (array := np.asarray(value)).dtype.kind == "f":
        yield array
