"""The recorded lives of one group of agents, end to end in flat arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import Space, spaces

from parenv.agents.nets.encoders import leaves, nest
from parenv.batch.rows import mask_width


class Trajectory(NamedTuple):
    """One agent's, of n moves. In a Gymnasium env it is an episode."""

    observations: Any
    """A batch of n + 1, with the final one."""
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool
    masks: np.ndarray | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Trajectories:
    observation_space: Space
    action_space: Space
    observations: Any
    """A batch with the one before each move."""
    actions: np.ndarray
    rewards: np.ndarray
    masks: np.ndarray | None
    """[moves, mask width], true where legal, if the env gave any."""
    lengths: np.ndarray
    """Each life's moves."""
    final_observations: Any
    terminated: np.ndarray
    """Each life that did not terminate was truncated."""

    @classmethod
    def join(cls, observation_space: Space, action_space: Space, lives: Sequence[Trajectory]) -> Self:
        for index, life in enumerate(lives):
            moves, views = len(life.actions), {len(part) for _, part in leaves(observation_space, life.observations)}
            if views != {moves + 1} or len(life.rewards) != moves:
                raise ValueError(
                    f"episode {index} has {moves} actions, {len(life.rewards)} rewards and {min(views)} observations; "
                    f"it needs {moves} rewards and {moves + 1} observations"
                )

        def seen(ticks: slice) -> Any:
            columns = zip(*(leaves(observation_space, life.observations) for life in lives), strict=True)
            joined = (_joined([part[ticks] for _, part in column], column[0][0]) for column in columns)
            return nest(observation_space, joined)

        masks = [life.masks for life in lives if life.masks is not None]
        return cls(
            observation_space=observation_space,
            action_space=action_space,
            observations=seen(slice(-1)),
            actions=_joined([life.actions for life in lives], action_space),
            rewards=np.concatenate([life.rewards for life in lives], dtype=np.float64),
            masks=np.concatenate(masks) if masks and not all(mask.all() for mask in masks) else None,
            lengths=np.array([len(life.actions) for life in lives], np.int64),
            final_observations=seen(slice(-1, None)),
            terminated=np.array([life.terminated for life in lives], bool),
        )

    @classmethod
    def from_arrays(cls, observation_space: Space, action_space: Space, arrays: Mapping[str, np.ndarray]) -> Self:
        def seen(name: str) -> Any:
            parts = (arrays[f"{name}/{index}"] for index, _ in enumerate(leaves(observation_space)))
            return nest(observation_space, parts)

        return cls(
            observation_space=observation_space,
            action_space=action_space,
            observations=seen("observations"),
            final_observations=seen("final_observations"),
            masks=arrays.get("masks"),
            **{name: arrays[name] for name in ("actions", "rewards", "lengths", "terminated")},
        )

    def arrays(self) -> dict[str, np.ndarray]:
        """By the names that they have in a file."""
        found = {name: getattr(self, name) for name in ("actions", "rewards", "masks", "lengths", "terminated")}
        for name in ("observations", "final_observations"):
            parts = leaves(self.observation_space, getattr(self, name))
            found |= {f"{name}/{index}": part for index, (_, part) in enumerate(parts)}
        return {name: array for name, array in found.items() if array is not None}

    @property
    def returns(self) -> np.ndarray:
        """Each life's."""
        return np.add.reduceat(self.rewards, self.lengths.cumsum() - self.lengths)

    def __post_init__(self) -> None:
        if self.lengths.dtype != np.int64 or not self.lengths.size or self.lengths.min() < 1:
            raise ValueError("there must be at least one life, and each must have a move")
        moves, lives = int(self.lengths.sum()), self.lengths.size
        wanted: dict[str, tuple[tuple[int, ...], Any]] = {
            "actions": ((moves, *(self.action_space.shape or ())), self.action_space.dtype),
            "rewards": ((moves,), np.float64),
            "masks": ((moves, mask_width(self.action_space)), bool),
            "lengths": ((lives,), np.int64),
            "terminated": ((lives,), bool),
        }
        for index, (leaf, _) in enumerate(leaves(self.observation_space)):
            wanted[f"observations/{index}"] = (moves, *(leaf.shape or ())), leaf.dtype
            wanted[f"final_observations/{index}"] = (lives, *(leaf.shape or ())), leaf.dtype
        for name, array in self.arrays().items():
            shape, dtype = wanted[name]
            if array.shape != shape or array.dtype != dtype:
                raise ValueError(f"{name} is {array.dtype} {array.shape}, and should be {np.dtype(dtype)} {shape}")
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise ValueError(f"{name} holds a NaN or an infinity")
        if isinstance(space := self.action_space, spaces.Discrete | spaces.MultiDiscrete):
            count = space.n if isinstance(space, spaces.Discrete) else space.nvec
            if ((self.actions < space.start) | (self.actions - space.start >= count)).any():
                raise ValueError(f"some actions are outside {space}")


def _joined(parts: Sequence[Any], space: Space) -> np.ndarray:
    if space.dtype is None:
        raise ValueError(f"actions must be arrays, not members of {space}; use an ActionWrapper")
    given = np.concatenate(parts)
    with np.errstate(invalid="ignore"):
        stored = given.astype(space.dtype, copy=False)
    if stored.dtype.kind != "f" and stored is not given and (stored != given).any():
        raise ValueError(f"{given[stored != given][0]} is not a value of {space}")
    return stored
