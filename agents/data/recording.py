"""Where demonstrations come from: a policy at play, or a data set."""

import json
import os
import warnings
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box
from gymnasium.vector import VectorEnv

from parenv.agents.data.demonstrations import Demonstrations
from parenv.agents.data.masks import legal_actions
from parenv.agents.data.rows import RowView
from parenv.agents.data.trajectories import Trajectories, Trajectory
from parenv.agents.evaluation import Actor, PlayStep, play
from parenv.agents.nets.encoders import leaves, nest
from parenv.batch.rows import mask_width
from parenv.batch.spec import SOLE_GROUP
from parenv.errors import require_extra

RECORDING_SEED = 5 * 10**8
"""Apart from training's seeds, and from evaluation's."""


class Dataset(Protocol):
    """As Minari's are. An episode has `actions`, `rewards` and `terminations`, and one more of `observations`."""

    @property
    def observation_space(self) -> Space: ...

    @property
    def action_space(self) -> Space: ...

    def iterate_episodes(self) -> Iterable[Any]: ...


@dataclass
class _Diary:
    observations: list[list[np.ndarray]] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    actions: list[np.ndarray] = field(default_factory=list)
    masks: list[np.ndarray] = field(default_factory=list)

    def close(self, space: Space, terminated: bool) -> Trajectory:
        seen = nest(space, map(np.stack, zip(*self.observations, strict=True)))
        return Trajectory(seen, np.stack(self.actions), np.array(self.rewards[1:]), terminated, np.stack(self.masks))


def record(policy: Actor, envs: VectorEnv, episodes: int = 20, *, seed: int = RECORDING_SEED) -> Demonstrations:
    """Reset `envs`, and keep every agent's life in the first `episodes` episodes to start."""
    return gather(play(policy, envs, episodes, seed), envs)


def gather(moments: Iterable[PlayStep], envs: VectorEnv) -> Demonstrations:
    groups = RowView(envs).groups
    diaries: dict[int, _Diary] = defaultdict(_Diary)
    lives: dict[str, list[Trajectory]] = {name: [] for name in groups}
    for now in moments:
        for name, group in groups.items():
            seen, actions, masks = now.observations, now.actions, now.info.get("action_mask")
            if len(groups) > 1:
                seen, actions, masks = seen[name], actions[name], (masks or {}).get(name)
            parts = [part for _, part in leaves(group.observation_space, seen)]
            legal = legal_actions(masks, seen, len(group.rows), mask_width(group.action_space))
            for place in np.flatnonzero(((now.active | now.over) & now.wanted)[group.rows]):
                diary = diaries[row := group.rows[place]]
                diary.observations.append([np.array(part[place]) for part in parts])
                diary.rewards.append(now.rewards[row])
                if now.active[row]:
                    diary.actions.append(np.array(actions[place]))
                    diary.masks.append(legal[place].copy())
                elif diary.actions:  # a game can end before a player's first turn
                    lives[name].append(diary.close(group.observation_space, now.terminated[row]))
        for row in np.flatnonzero(now.over):
            diaries.pop(int(row), None)
    joined = {
        name: Trajectories.join(group.observation_space, group.action_space, lives[name])
        for name, group in groups.items()
        if lives[name]
    }
    return Demonstrations(joined, "the recording")


def from_dataset(dataset: Dataset) -> Demonstrations:
    """Every episode of a Minari data set that is open, of `recorded_drives`, or of anything shaped like them."""
    if not hasattr(dataset, "iterate_episodes"):
        raise TypeError(
            f"from_dataset takes a data set that is open, not {dataset!r:.80}; "
            "for a folder, use from_minari or recorded_drives"
        )
    return _of_episodes(dataset, "the data set")


def from_minari(name: str | os.PathLike[str]) -> Demonstrations:
    """Every episode of a Minari data set on this machine, by its id or its folder."""
    require_extra("minari", "minari", "h5py")
    from minari import MinariDataset
    from minari.storage import get_dataset_path

    folder = Path(name) if Path(name).is_dir() else get_dataset_path(str(name))
    folder = folder / "data" if (folder / "data").is_dir() else folder
    if not (index := folder / "metadata.json").is_file():
        raise FileNotFoundError(
            f"there is no {index}; give a Minari data set's folder, or run `minari download {name}`"
        )
    try:
        # Minari would otherwise find the spaces by importing and calling whatever the file names.
        if not all(map(json.loads(index.read_bytes()).get, ("observation_space", "action_space"))):
            raise ValueError("it does not list its spaces")
        return _of_episodes(MinariDataset(folder), str(folder))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, AssertionError) as error:
        raise ValueError(
            f"cannot read the Minari data set in {folder} ({error}); fetch or make it again, or upgrade minari"
        ) from None


def _of_episodes(dataset: Dataset, source: str) -> Demonstrations:
    lives = [
        Trajectory(episode.observations, episode.actions, episode.rewards, episode.terminations[-1])
        for episode in dataset.iterate_episodes()
        if len(episode.rewards)
    ]
    if not lives:
        raise ValueError(f"{source} has no episode with a move in it; give one that has")
    joined = Trajectories.join(dataset.observation_space, space := dataset.action_space, lives)
    if isinstance(space, Box) and (outside := ((joined.actions < space.low) | (joined.actions > space.high)).mean()):
        warnings.warn(
            f"{outside:.1%} of the actions in {source} are outside {space}, where a policy cannot follow them; "
            "check their units, or clip them",
            stacklevel=3,
        )
    return Demonstrations({SOLE_GROUP: joined}, source)
