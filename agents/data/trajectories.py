"""The recorded episodes of one group of agents, concatenated in flat arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import Space, spaces

from parenv.agents.spaces import leaves, nest, total_mask_width, unusable_parts


class Trajectory(NamedTuple):
    """A trajectory is one agent's episode of n transitions. The actions, rewards and masks are [n, ...]."""

    observations: Any
    """This batch has n + 1 observations, including the final one."""
    actions: Any
    rewards: np.ndarray
    terminated: bool
    masks: np.ndarray | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Trajectories:
    """`Trajectories` holds a group's episodes, concatenated. Each array is [transitions, ...] or [episodes, ...]."""

    observation_space: Space
    action_space: Space
    observations: Any
    """This batch has the observation at the start of each transition."""
    actions: Any
    rewards: np.ndarray
    masks: np.ndarray | None
    """The legal actions are true in this [transitions, mask width]. It is None if all were legal."""
    lengths: np.ndarray
    """The number of transitions in each episode."""
    final_observations: Any
    terminated: np.ndarray
    """Each episode that did not terminate was truncated."""

    @classmethod
    def join(cls, observation_space: Space, action_space: Space, episodes: Sequence[Trajectory]) -> Self:
        """Concatenate episodes, or raise `ValueError` if one has the wrong number of observations or rewards."""
        if unusable_parts(action_space):
            raise ValueError(f"actions must be arrays, not members of {action_space}; use an ActionWrapper")
        for index, episode in enumerate(episodes):
            count = min(len(part) for _, part in leaves(action_space, episode.actions))
            observed = {len(part) for _, part in leaves(observation_space, episode.observations)}
            if observed != {count + 1} or len(episode.rewards) != count:
                found = f"{count} actions, {len(episode.rewards)} rewards and {min(observed)} observations"
                raise ValueError(f"episode {index} has {found}; it needs {count} rewards and {count + 1} observations")

        def nested(space: Space, batches: Sequence[Any], steps: slice) -> Any:
            columns = zip(*(leaves(space, batch) for batch in batches), strict=True)
            return nest(space, (_joined([part[steps] for _, part in column], column[0][0]) for column in columns))

        observations = [episode.observations for episode in episodes]
        masks = [episode.masks for episode in episodes if episode.masks is not None]
        return cls(
            observation_space=observation_space,
            action_space=action_space,
            observations=nested(observation_space, observations, slice(-1)),
            actions=nested(action_space, [episode.actions for episode in episodes], slice(None)),
            rewards=np.concatenate([episode.rewards for episode in episodes], dtype=np.float64),
            masks=np.concatenate(masks) if masks and not all(mask.all() for mask in masks) else None,
            lengths=np.array([len(episode.rewards) for episode in episodes], np.int64),
            final_observations=nested(observation_space, observations, slice(-1, None)),
            terminated=np.array([episode.terminated for episode in episodes], bool),
        )

    @classmethod
    def from_arrays(cls, observation_space: Space, action_space: Space, arrays: Mapping[str, np.ndarray]) -> Self:
        """Rebuild trajectories from the result of `arrays`."""

        def nested(name: str) -> Any:
            parts = (arrays[f"{name}/{index}"] for index, _ in enumerate(leaves(observation_space)))
            return nest(observation_space, parts)

        return cls(
            observation_space=observation_space,
            action_space=action_space,
            observations=nested("observations"),
            final_observations=nested("final_observations"),
            masks=arrays.get("masks"),
            actions=nest(action_space, (arrays[name] for name in _action_names(action_space))),
            **{name: arrays[name] for name in ("rewards", "lengths", "terminated")},
        )

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays under the names that they have in a file."""
        found = {name: getattr(self, name) for name in ("rewards", "masks", "lengths", "terminated")}
        found |= {name: part for name, _, part in self._action_leaves()}
        for name in ("observations", "final_observations"):
            parts = leaves(self.observation_space, getattr(self, name))
            found |= {f"{name}/{index}": part for index, (_, part) in enumerate(parts)}
        return {name: array for name, array in found.items() if array is not None}

    @property
    def returns(self) -> np.ndarray:
        """The total reward of each episode, [episodes]."""
        return np.add.reduceat(self.rewards, self.lengths.cumsum() - self.lengths)

    def __post_init__(self) -> None:
        if self.lengths.dtype != np.int64 or not self.lengths.size or self.lengths.min() < 1:
            raise ValueError("there must be at least one episode, and each must have a transition")
        transitions, episodes = int(self.lengths.sum()), self.lengths.size
        wanted: dict[str, tuple[tuple[int, ...], Any]] = {
            "rewards": ((transitions,), np.float64),
            "masks": ((transitions, total_mask_width(self.action_space)), bool),
            "lengths": ((episodes,), np.int64),
            "terminated": ((episodes,), bool),
        }
        for index, (leaf, _) in enumerate(leaves(self.observation_space)):
            wanted[f"observations/{index}"] = (transitions, *(leaf.shape or ())), leaf.dtype
            wanted[f"final_observations/{index}"] = (episodes, *(leaf.shape or ())), leaf.dtype
        wanted |= {name: ((transitions, *(leaf.shape or ())), leaf.dtype) for name, leaf, _ in self._action_leaves()}
        for name, array in self.arrays().items():
            shape, dtype = wanted[name]
            if array.shape != shape or array.dtype != dtype:
                raise ValueError(f"{name} is {array.dtype} {array.shape}, and should be {np.dtype(dtype)} {shape}")
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise ValueError(f"{name} holds a NaN or an infinity")
        for _, space, actions in self._action_leaves():
            if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
                count = space.n if isinstance(space, spaces.Discrete) else space.nvec
                if ((actions < space.start) | (actions - space.start >= count)).any():
                    raise ValueError(f"some actions are outside {space}")

    def _action_leaves(self) -> list[tuple[str, Space, np.ndarray]]:
        pairs = zip(_action_names(self.action_space), leaves(self.action_space, self.actions), strict=True)
        return [(name, leaf, part) for name, (leaf, part) in pairs]


def _action_names(space: Space) -> list[str]:
    """Return the name in a file of each array of the actions."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return [f"actions/{index}" for index, _ in enumerate(leaves(space))]
    return ["actions"]


def _joined(parts: Sequence[Any], space: Space) -> np.ndarray:
    """Concatenate `parts` in the dtype of `space`, or raise `ValueError` if that would change a value."""
    given = np.concatenate(parts)
    with np.errstate(invalid="ignore"):
        stored = given.astype(space.dtype, copy=False)
    if stored.dtype.kind != "f" and stored is not given and (stored != given).any():
        raise ValueError(f"{given[stored != given][0]} is not a value of {space}")
    return stored
