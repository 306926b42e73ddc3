"""Describes a world's agents and spaces, and checks that all the worlds of a vector env match."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from gymnasium import Space
from gymnasium.spaces.utils import is_space_dtype_shape_equiv

from parenv.errors import WorkerError
from parenv.options import ObservationMode

SINGLE_GROUP = "agent"
"""The name of a Gymnasium env's one group, and of the agent in it."""


@dataclass(frozen=True)
class GroupSpec:
    """`GroupSpec` describes the agents of a world that have the same spaces."""

    name: str
    slots: tuple[int, ...]
    """The group's rows, counted from the world's first row."""
    observation_space: Space
    action_space: Space
    agents: tuple[Any, ...] = field(default=(), compare=False)
    """The agent that each of those rows is kept for. It is empty if agents take whichever row is free."""


@dataclass(frozen=True)
class WorldSpec:
    """`WorldSpec` describes one world: its groups of agents, and the attributes that a vector env passes on."""

    groups: tuple[GroupSpec, ...]
    multi_agent: bool = False
    state_space: Space | None = None
    metadata: dict[str, Any] = field(default_factory=dict, compare=False)
    render_mode: str | None = field(default=None, compare=False)
    env_id: str | None = field(default=None, compare=False)
    """The Gymnasium id that the env was made from, if any."""
    has_action_masks: bool = field(default=False, compare=False)
    """Whether a Gymnasium env gives its legal actions by a method `action_masks()`, as sb3-contrib asks."""
    strict_actions: bool = False
    """Whether an action outside a `Discrete` space is refused before it is sent. Python envs check their own."""

    @classmethod
    def single(cls, observations: Space, actions: Space, metadata: dict[str, Any], mode: str | None) -> "WorldSpec":
        """Return the spec of a world that has one row."""
        return cls((GroupSpec(SINGLE_GROUP, (0,), observations, actions),), metadata=dict(metadata), render_mode=mode)

    @cached_property
    def num_slots(self) -> int:
        """The number of rows in the world."""
        return sum(len(group.slots) for group in self.groups)


def common_spec(specs: Sequence[WorldSpec], mode: ObservationMode) -> WorldSpec:
    """Return the spec that the rows are laid out for, or raise `WorkerError` if a world does not fit it."""
    first = specs[0]
    if mode != "same" and first.multi_agent:
        raise ValueError("observation_mode is for Gymnasium envs; PettingZoo agents are grouped by their spaces")
    if isinstance(mode, tuple):
        first = replace(first, groups=(replace(first.groups[0], observation_space=mode[1]),))
    origin = "observation_mode" if isinstance(mode, tuple) else "env 0"
    previous = first
    for index, spec in enumerate(specs):
        if spec is not previous and (difference := _difference(spec, first, exact=mode == "same")):
            what, theirs, ours, hint = difference
            raise WorkerError(f"env {index} has the {what} {theirs}, but {origin} has {ours}; {hint}")
        previous = spec
    return first


def _difference(spec: WorldSpec, first: WorldSpec, exact: bool) -> tuple[str, object, object, str] | None:
    """Return the name of what differs, its two values and a hint, or None if the specs match."""
    default_hint = "give a vector env factories that make the same kind of env"
    if _agents(spec) != _agents(first):
        return "agents", _agents(spec), _agents(first), default_hint
    for theirs, ours in zip(spec.groups, first.groups, strict=True):
        if theirs.action_space != ours.action_space:
            return "action space", theirs.action_space, ours.action_space, default_hint
        if theirs.observation_space != ours.observation_space:
            batchable = not first.multi_agent and _same_layout(theirs.observation_space, ours.observation_space)
            if exact or not batchable:
                hint = 'if that is meant, pass observation_mode="different"' if batchable else default_hint
                return "observation space", theirs.observation_space, ours.observation_space, hint
    return None


def _agents(spec: WorldSpec) -> object:
    return {group.name: group.slots for group in spec.groups} if spec.multi_agent else "of a Gymnasium env"


def _same_layout(one: Space, other: Space) -> bool:
    try:
        return is_space_dtype_shape_equiv(one, other)
    except NotImplementedError:  # It is a custom space.
        return False
