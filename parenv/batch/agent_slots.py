"""Assigns the agents of a PettingZoo world to rows. An agent's *slot* is its row, counted from the world's first."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from gymnasium import Space

from parenv.batch.rows import Rows, flat_mask
from parenv.batch.spec import GroupSpec, WorldSpec
from parenv.batch.validation import SpaceMismatchError, as_reward, validate_array
from parenv.errors import ContractError
from parenv.infos.copying import copy_info
from parenv.limits import MAX_AGENTS, check_num_rows

AGENTS_SAMPLED = 1024
"""With `max_agents`, `possible_agents` may be endless. This many of them show which groups there are."""


def pettingzoo_spec(env: Any, max_agents: int | None, num_worlds: int) -> WorldSpec:
    """Return a PettingZoo env's spec, in which the agents are grouped by their spaces.

    Raises:
        ValueError, MemoryError: `num_worlds` of these worlds would have too many rows.
    """
    max_agents = _max_agents(env, max_agents)
    agents = list(islice(getattr(env, "possible_agents", None) or (), AGENTS_SAMPLED if max_agents else MAX_AGENTS + 1))
    check_num_rows(num_worlds, max_agents or len(agents), "max_agents" if max_agents else "possible_agents")
    if not agents and max_agents:
        env.reset()
        agents = list(env.agents)
    if not agents:
        hint = "it must have an agent after reset" if max_agents else "pass max_agents= to say how many it can hold"
        raise ContractError(f"lists no possible_agents; {hint}.")
    kinds: list[tuple[Space, Space]] = []
    members: list[list[int]] = []
    for slot, agent in enumerate(agents):
        spaces = _spaces(env, agent)
        if spaces not in kinds:
            kinds.append(spaces)
            members.append([])
        members[kinds.index(spaces)].append(slot)
    names = _group_names([agents[slots[0]] for slots in members])
    if max_agents:
        check_num_rows(num_worlds * len(kinds), max_agents, "max_agents")
        members = [list(range(index * max_agents, (index + 1) * max_agents)) for index in range(len(kinds))]
    groups = (
        GroupSpec(name, tuple(slots), *kind, () if max_agents else tuple(agents[slot] for slot in slots))
        for name, slots, kind in zip(names, members, kinds, strict=True)
    )
    metadata = dict(getattr(env, "metadata", {}))
    return WorldSpec(
        tuple(groups), True, getattr(env, "state_space", None), metadata, getattr(env, "render_mode", None)
    )


class AgentSlots:
    """`AgentSlots` tracks which agent is in each of one world's rows, and writes the agents' results there.

    Each step calls `begin_step` or `begin_episode`, then `assign` and `write_result`, and then `end_step`.
    """

    def __init__(self, env: Any, world: int, rows: Rows, max_agents: int | None) -> None:
        self.alive: dict[Hashable, int] = {}
        """The slot of each agent that is alive."""
        self._env = env
        self._world = world
        self._rows = rows
        self._span = rows.span(range(world, world + 1))
        listed = () if _max_agents(env, max_agents) else env.possible_agents
        self._default_slots = {agent: slot for slot, agent in enumerate(listed)}
        self._positions = {
            slot: (index, world * len(group.slots) + position)
            for index, group in enumerate(rows.spec.groups)
            for position, slot in enumerate(group.slots)
        }
        self._new_slots: set[int] = set()
        self._empty_slots: dict[str, Iterator[int]] = {}
        """Each group's slots that are empty. No row is emptied during a step, so one pass serves all its births."""
        self._infos: dict[int, dict[str, Any]] = {}

    def begin_episode(self) -> None:
        """Empty every row."""
        self.alive.clear()
        self._rows.truncated[self._span] = True  # This makes `begin_step` empty every row.
        self.begin_step()

    def begin_step(self) -> None:
        """Empty the rows of the agents that have ended, and make the others inactive."""
        self._rows.begin_step(self._world)
        self._new_slots = set()
        self._empty_slots = {}
        self._infos = {}

    def end_step(self) -> list[tuple[int, dict[str, Any]]]:
        """Record whether the world has ended, and return the infos as (row, info) pairs in order."""
        self._rows.ended[self._world] = not self.alive
        return sorted(self._infos.items())

    def actions(self, by_group: Sequence[Any]) -> dict[Hashable, Any]:
        """Return the action of each agent whose row is active."""
        active = self._rows.active[self._span].tolist()
        positions = ((agent, self._positions[slot]) for agent, slot in self.alive.items() if active[slot])
        return {agent: by_group[group][position] for agent, (group, position) in positions}

    def assign(self, agent: Hashable) -> None:
        """Give a new agent its own row from `possible_agents` if that is empty, else its group's first empty one."""
        agent_ids = self._rows.agent_ids[self._span]
        slot = self._default_slots.get(agent)
        if slot not in self._positions or agent_ids[slot] is not None:
            group = self._group_of(agent)
            slots = group.slots
            empty = self._empty_slots.setdefault(group.name, (slot for slot in slots if agent_ids[slot] is None))
            slot = next(empty, None)
            if slot is None:
                raise ContractError(
                    f"has no row left for agent {agent!r}: all {len(slots)} are taken, counting the agents who ended "
                    "on this step. Pass a larger max_agents=."
                )
        agent_ids[slot] = agent
        self.alive[agent] = slot
        self._new_slots.add(slot)

    def write_observation(self, agent: Hashable, observation: Any) -> None:
        """Write an agent's observation, without making its row active."""
        group, position = self._positions[self.alive[agent]]
        try:
            self._rows.observations[group][position] = observation
        except SpaceMismatchError as mismatch:
            raise ContractError(f"gave agent {agent!r} an observation {mismatch}.") from None

    def write_result(
        self, agent: Hashable, observation: Any, reward: Any, terminated: bool, truncated: bool, info: Any
    ) -> None:
        """Record that an agent is to act, or has ended. An agent that has ended needs no new observation."""
        rows = self._rows
        slot = self.alive[agent]
        row = self._span.start + slot
        done = bool(terminated or truncated)
        if observation is not None:
            self.write_observation(agent, observation)
        elif not done:
            raise ContractError(f"gave no observation for agent {agent!r}, who is to act.")
        if slot not in self._new_slots:
            try:
                rows.rewards[row] = reward if type(reward) is float else as_reward(reward)
            except ContractError as error:
                raise ContractError(f"for agent {agent!r} {error}") from None
        if done:
            rows.terminated[row], rows.truncated[row] = bool(terminated), bool(truncated)
            del self.alive[agent]
        else:
            rows.active[row] = True
        group, position = self._positions[slot]
        masks = rows.masks[group]
        info = copy_info(dict(info)) if info else {}
        if masks is not None:
            mask = info.pop("action_mask", None)
            if isinstance(observation, Mapping):
                mask = observation.get("action_mask", mask)
            if mask is not None and not done:
                masks[position] = _flat_mask(agent, mask, masks.shape[1])
        if info:
            self._infos[row] = info

    def _group_of(self, agent: Hashable) -> GroupSpec:
        groups = self._rows.spec.groups
        if len(groups) == 1:
            return groups[0]
        spaces = _spaces(self._env, agent)
        for group in groups:
            if spaces == (group.observation_space, group.action_space):
                return group
        raise ContractError(f"added agent {agent!r}, whose spaces {spaces} are new; list its kind in possible_agents.")


def _max_agents(env: Any, max_agents: int | None) -> int | None:
    """Return the caller's `max_agents`, or else the one in the env's metadata."""
    return max_agents or getattr(env, "metadata", {}).get("max_agents")


def _spaces(env: Any, agent: Hashable) -> tuple[Space, Space]:
    return env.observation_space(agent), env.action_space(agent)


def _group_names(first_members: Sequence[Hashable]) -> list[str]:
    """Name each group after its first agent, without the number unless that is needed to tell groups apart."""
    stems = [re.sub(r"[_\- ]?\d+$", "", str(agent)) for agent in first_members]
    return [
        stem if stem and stems.count(stem) == 1 else str(agent)
        for stem, agent in zip(stems, first_members, strict=True)
    ]


def _flat_mask(agent: Hashable, mask: Any, width: int) -> np.ndarray:
    try:
        return validate_array(flat_mask(mask), (width,), np.dtype(float))
    except SpaceMismatchError as mismatch:
        raise ContractError(f"gave agent {agent!r} an action mask {mismatch}, but it has {width} actions.") from None
