"""Which policy controls each agent of a multi-agent env."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from parenv.agents.data.masks import legal_actions
from parenv.agents.spaces import Spaces, batch_size, take


class Place(NamedTuple):
    """A place says where a policy's agents are in the batches of their group."""

    group: str
    slots: np.ndarray
    """The positions of its agents among the group's agents in one world."""
    width: int
    """The number of the group's agents in one world."""

    def positions(self, size: int) -> np.ndarray:
        """Return the positions of the policy's agents in a batch of the group that has `size` rows."""
        if size % self.width:
            problem = (
                f"this policy has a policy_mapping, so it takes whole worlds of {self.width} rows, not {size} rows"
            )
            raise ValueError(f"{problem}; for one policy's agents alone, use policy.part(name)")
        return np.arange(size).reshape(-1, self.width)[:, self.slots].ravel()


@dataclass(frozen=True)
class PolicyMapping:
    """A mapping names the policy of each agent. It is data, so a policy file keeps it without the user's function."""

    by_group: dict[str, dict[str, str]]
    """For each of the env's groups, this maps its agents' ids, as text and in the order of their rows, to policies."""

    @classmethod
    def of(cls, agents: Mapping[str, Sequence[Any]], function: Callable[[Any], str]) -> Self:
        """Call `function` on each group's agents, and raise an error unless it names a usable policy for each."""
        if not callable(function):
            raise TypeError(f"policy_mapping is a function from an agent's id to a name, not {function!r:.80}")
        if not all(agents.values()):
            raise ValueError(
                "policy_mapping needs a PettingZoo env whose possible_agents each have a row of their own; leave out "
                "max_agents, or leave out policy_mapping, so that agents with the same spaces share a policy"
            )
        by_group = {group: {str(agent): function(agent) for agent in ids} for group, ids in agents.items()}
        first: dict[str, tuple[str, str]] = {}
        for group, names in by_group.items():
            for agent, name in names.items():
                if not (isinstance(name, str) and name):
                    raise TypeError(f"policy_mapping must give each agent a name as text, but gives {agent} {name!r}")
                if (earlier := first.setdefault(name, (group, agent)))[0] != group:
                    problem = (
                        f"{earlier[1]} and {agent} have different spaces, so they cannot share the policy {name!r}"
                    )
                    raise ValueError(f"{problem}; give them different names, or pad their spaces with a wrapper")
        return cls(by_group)

    @cached_property
    def places(self) -> dict[str, Place]:
        """Each policy's place, by its name."""
        return {
            name: Place(group, np.flatnonzero([each == name for each in names.values()]), len(names))
            for group, names in self.by_group.items()
            for name in dict.fromkeys(names.values())
        }

    def split(self, spaces: Mapping[str, Spaces], obs: Any, masks: Any) -> dict[str, tuple[Any, Any]]:
        """Return each policy's observations and masks, from those of whole worlds as the envs give them."""
        if len(self.by_group) == 1:
            obs, masks = (dict.fromkeys(self.by_group, each) for each in (obs, masks))
        elif not (isinstance(obs, Mapping) and obs.keys() <= self.by_group.keys()):
            raise ValueError(f"this policy takes a dictionary with a batch for any of {list(self.by_group)}")
        found = {}
        for name, place in self.places.items():
            if place.group in obs:
                own, batch, given = spaces[name], obs[place.group], (masks or {}).get(place.group)
                index = place.positions(size := batch_size(own.observation, batch))
                legal = None if given is None else legal_actions(given, batch, size, own.action)[index]
                found[name] = take(own.observation, batch, index), legal
        return found

    def merge(self, batches: Mapping[str, Any]) -> Any:
        """Put each policy's batch of actions, or of anything else, into batches as the envs take them."""
        merged = {}
        for group in self.by_group:
            if names := [name for name in batches if self.places[name].group == group]:
                merged[group] = _interleave([self.places[name] for name in names], [batches[name] for name in names])
        return merged if len(self.by_group) > 1 else next(iter(merged.values()))


def _interleave(places: Sequence[Place], batches: Sequence[Any]) -> Any:
    first = batches[0]
    if isinstance(first, dict):
        return {key: _interleave(places, [batch[key] for batch in batches]) for key in first}
    if isinstance(first, tuple):
        return tuple(_interleave(places, parts) for parts in zip(*batches, strict=True))
    merged = np.empty((sum(map(len, batches)), *first.shape[1:]), first.dtype)
    for place, batch in zip(places, batches, strict=True):
        merged[place.positions(len(merged))] = batch
    return merged
