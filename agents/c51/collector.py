"""Filling the replay buffers, by acting epsilon-greedily and stepping the envs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from parenv.agents.agent import Agent
from parenv.agents.c51.model import QNetwork
from parenv.agents.data.collector import Collector, TimeStep
from parenv.agents.data.masks import legal_actions
from parenv.agents.data.replay import NONE, ReplayStep
from parenv.agents.data.rows import check_finite
from parenv.agents.data.upload import Uploader
from parenv.agents.device import leave_cores_to
from parenv.agents.spaces import leaves, stored_dtype
from parenv.vector import VecEnv

MAX_STEPS_PER_UPDATE = 16
"""While no gradient step is due, the agent still reports after this many steps of the envs."""


class GreedyActor(Protocol):
    """What picks the greedy actions: a Q-network, or a faster substitute that reads its weights."""

    def best_actions(self, obs: Sequence[Tensor], legal: Tensor) -> Tensor: ...


class ReplayCollector(Collector):
    """Acts epsilon-greedily, and adds each time step to its group's replay buffer.

    Collecting has two halves, `start` and `finish`, so that the agent can learn while workers step the envs.
    """

    def __init__(self, agent: Agent, replays: Mapping[str, Any], random: np.random.Generator) -> None:
        super().__init__(agent.envs, agent.episode_stats, mapping=agent.policy.mapping)
        self.replays = replays
        self.models: dict[str, QNetwork] = agent.policy.by_group()
        self.actors: dict[str, GreedyActor] = dict(self.models)
        self.epsilon = 1.0
        self._random = random
        self._survival: bool = getattr(agent.config, "survival", False)
        self._upload = None if agent.device.type == "cpu" else Uploader(agent.device)
        # These are copies, since `share_memory` frees a buffer from under its views.
        self._action_parts = {name: model.action_parts.cpu().numpy().copy() for name, model in self.models.items()}

    def reset(self, seed: int | None) -> None:
        """Start new episodes, and choose their first actions."""
        for replay in self.replays.values():
            replay.drop_open()
        super().reset(seed)
        self._choose_actions()

    def start(self) -> None:
        """Send the next actions to the workers, if there are any, and return at once."""
        if isinstance(self.envs, VecEnv):
            self.envs.step_async(self._actions)
            self.stats.lap("envs")

    def finish(self, is_enough: Callable[[], bool]) -> None:
        """Receive the step that `start` began, and go on stepping until `is_enough()`."""
        with leave_cores_to(self.envs):
            for index in range(MAX_STEPS_PER_UPDATE):
                is_under_way = isinstance(self.envs, VecEnv) and not index
                self._observe(self.envs.step_wait() if is_under_way else self.envs.step(self._actions))
                self._choose_actions()
                if is_enough():
                    break

    def state_dict(self) -> dict[str, Any]:
        """Return the actions that are chosen for the next step."""
        return {"actions": self._actions}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Put a `state_dict` back, in place of a reset."""
        self._actions = state["actions"]

    def _choose_actions(self) -> None:
        parts = {
            name: self._action_parts[name].take(self._act(name, step), axis=0) for name, step in self.latest.items()
        }
        self._actions = self._for_envs({name: self.models[name].head.to_env(each) for name, each in parts.items()})
        self.stats.lap("inference")

    def _act(self, group: str, step: TimeStep) -> np.ndarray:
        """Store a time step, and return the number of each row's action. Waiting and empty rows cost nothing."""
        model, replay = self.models[group], self.replays[group]
        chosen = np.zeros(len(step.active), np.int64)
        if np.count_nonzero(step.restarted):  # Those last transitions never happened.
            replay.drop_open(step.restarted)
        (rows,) = (step.active | (step.terminated | step.truncated) & ~step.restarted).nonzero()
        if not len(rows):
            return chosen
        own = slice(None) if len(rows) == len(chosen) else rows
        spaces, obs = zip(
            *((leaf, np.asarray(x)[own]) for leaf, x in leaves(model.spaces.observation, step.obs)), strict=True
        )
        check_finite(step.reward[own], obs)
        masks = legal_actions(step.action_mask, step.obs, len(chosen), model.spaces.action)[own]
        arrays = [masks, *(np.array(x, stored_dtype(leaf), order="C") for leaf, x in zip(spaces, obs, strict=True))]
        mask, *tensors = self._upload(arrays) if self._upload else map(torch.from_numpy, arrays)
        legal_on_device = model.legal(mask)
        actions = self.actors[group].best_actions(tensors, legal_on_device).numpy(force=True)
        legal = legal_on_device.numpy(force=True)
        if len(exploring := (self._random.random(len(rows)) < self.epsilon).nonzero()[0]):
            noise = 1 + self._random.random((len(exploring), model.num_actions))
            actions[exploring] = (noise * legal[exploring]).argmax(axis=1)
        chosen[own] = actions
        actions[~step.active[own]] = NONE
        reward = np.ones_like(step.reward[own]) if self._survival else step.reward[own]
        replay.add(ReplayStep(rows, list(obs), legal, reward, step.terminated[own], actions))
        return chosen
