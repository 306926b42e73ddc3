"""Making demonstrations, by recording a policy or by reading a data set."""

import json
import os
import warnings
from collections import defaultdict
from collections.abc import Iterable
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
from parenv.agents.spaces import leaves, nest, usable
from parenv.batch.spec import SINGLE_GROUP
from parenv.errors import require_extra
from parenv.selection import Group

RECORDING_SEED = 5 * 10**8
"""This differs from the seeds of training and of evaluation."""


class Dataset(Protocol):
    """A data set has the interface of Minari's.

    Each episode has `actions`, `rewards` and `terminations` [n, ...], and `observations` [n + 1, ...].
    """

    @property
    def observation_space(self) -> Space:
        """The space of one observation."""

    @property
    def action_space(self) -> Space:
        """The space of one action."""

    def iterate_episodes(self) -> Iterable[Any]:
        """Yield every episode."""


def record(
    policy: Actor, envs: VectorEnv, episodes: int = 20, *, seed: int = RECORDING_SEED, deterministic: bool = True
) -> Demonstrations:
    """Reset `envs`, and record every agent's trajectory in the first `episodes` episodes to start.

    The actions are greedy, or with `deterministic=False` sampled.
    """
    return gather(play(policy, envs, episodes, seed, deterministic=deterministic), envs)


def gather(steps: Iterable[PlayStep], envs: VectorEnv) -> Demonstrations:
    """Split the time steps of `envs` into each agent's episodes, and return those that have finished."""
    view = RowView(envs)
    groups = view.groups
    running: dict[int, list[tuple[Any, ...]]] = defaultdict(list)
    finished: dict[str, list[Trajectory]] = defaultdict(list)
    for step in steps:
        batches = view.split(step.observations, step.info.get("action_mask"))
        for name, group in groups.items():
            obs, masks = batches[name]
            actions = step.actions[name] if len(groups) > 1 else step.actions
            parts = [part for _, part in leaves(group.observation_space, obs)]
            action_parts = [part for _, part in leaves(group.action_space, actions)]
            legal = legal_actions(masks, obs, len(group.rows), group.action_space)
            for index in np.flatnonzero(((step.active | step.done) & step.wanted)[group.rows]):
                episode = running[row := group.rows[index]]
                own_obs = [np.array(part[index]) for part in parts]
                action = [np.array(part[index]) for part in action_parts]
                episode.append((own_obs, step.rewards[row], action, legal[index].copy()))
                if not step.active[row] and len(episode) > 1:  # A game can end before a player's first turn.
                    finished[name].append(_trajectory(group, episode, step.terminated[row]))
        for row in np.flatnonzero(step.done):
            running.pop(int(row), None)
    joined = {
        name: Trajectories.join(group.observation_space, group.action_space, finished[name])
        for name, group in groups.items()
        if finished[name]
    }
    return Demonstrations(joined, "the recording")


def _trajectory(group: Group, steps: list[tuple[Any, ...]], terminated: bool) -> Trajectory:
    """Stack an episode's time steps. The first has no reward, and the last has no action."""
    obs, rewards, actions, masks = zip(*steps, strict=True)
    observations = nest(group.observation_space, map(np.stack, zip(*obs, strict=True)))
    taken = nest(group.action_space, map(np.stack, zip(*actions[:-1], strict=True)))
    return Trajectory(observations, taken, np.array(rewards[1:]), terminated, np.stack(masks[:-1]))


def from_dataset(dataset: Dataset) -> Demonstrations:
    """Read every episode of an open Minari data set, of `recorded_drives`, or of anything with their interface."""
    if not hasattr(dataset, "iterate_episodes"):
        hint = "for a folder, use from_minari or recorded_drives"
        raise TypeError(f"from_dataset takes a data set that is open, not {dataset!r:.80}; {hint}")
    return _of_episodes(dataset, "the data set")


def from_minari(name: str | os.PathLike[str]) -> Demonstrations:
    """Read every episode of a Minari data set on this machine, given its id or its folder."""
    require_extra("minari", "minari", "h5py")
    from minari import MinariDataset
    from minari.storage import get_dataset_path

    folder = Path(name) if Path(name).is_dir() else get_dataset_path(str(name))
    folder = folder / "data" if (folder / "data").is_dir() else folder
    if not (index := folder / "metadata.json").is_file():
        hint = f"give a Minari data set's folder, or run `minari download {name}`"
        raise FileNotFoundError(f"there is no {index}; {hint}")
    try:
        # Minari would otherwise find the spaces by importing and calling whatever the file names.
        if not all(map(json.loads(index.read_bytes()).get, ("observation_space", "action_space"))):
            raise ValueError("it does not list its spaces")
        return _of_episodes(MinariDataset(folder), str(folder))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, AssertionError) as error:
        hint = "fetch or make it again, or upgrade minari"
        raise ValueError(f"cannot read the Minari data set in {folder} ({error}); {hint}") from None


def _of_episodes(dataset: Dataset, source: str) -> Demonstrations:
    episodes = [
        Trajectory(episode.observations, episode.actions, episode.rewards, episode.terminations[-1])
        for episode in dataset.iterate_episodes()
        if len(episode.rewards)
    ]
    if not episodes:
        raise ValueError(f"{source} has no episode with a transition in it; give one that has")
    joined = Trajectories.join(usable(dataset.observation_space), space := dataset.action_space, episodes)
    if isinstance(space, Box) and (outside := ((joined.actions < space.low) | (joined.actions > space.high)).mean()):
        warnings.warn(
            f"{outside:.1%} of the actions in {source} are outside {space}, where a policy cannot follow them; "
            "check their units, or clip them",
            stacklevel=3,
        )
    return Demonstrations({SINGLE_GROUP: joined}, source)
