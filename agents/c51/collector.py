"""C51 for one group: acting, remembering, and when to update."""

import warnings
from abc import ABC, abstractmethod
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from parenv.agents.accel.cpu import fused_c51
from parenv.agents.c51.losses import TOTALS, QUpdate
from parenv.agents.c51.model import QNetwork
from parenv.agents.config import C51Config
from parenv.agents.data.masks import legal_actions
from parenv.agents.data.replay import NONE, Moment, ReplayBuffer
from parenv.agents.data.rows import check_finite
from parenv.agents.data.upload import uploader_for
from parenv.agents.device import on_device
from parenv.agents.nets.encoders import leaves, stored_dtype
from parenv.agents.optim import Descent
from parenv.agents.ppo.buffer import TimeStep

CLIPPED_SHARE, CLIPPED_MEMORY = 0.1, 200
"""It warns when this share of the targets' mass falls outside the support, over about this many updates."""
NORMALISER_SAMPLES = 512
LEAST_PRIORITY = 1e-4


class QLearner(ABC):
    replay: Any
    _MAY_FUSE = False

    def __init__(self, model: QNetwork, config: C51Config, random: np.random.Generator) -> None:
        self.model, self._config, self._random = model, config, random
        self.target = deepcopy(model).requires_grad_(False)
        self.optimizer = Descent(
            model.parameters(), eps=0.01 / config.batch_size, max_norm=config.max_grad_norm, for_graphs=config.graphs
        )
        self.updates = 0
        self.steps = self._steps_learned = 0.0
        self._clipped, self._warned = np.zeros(2), False
        # A copy, since `share_memory` frees a buffer from under its views.
        self._choices, self._device = model.choices.cpu().numpy().copy(), model.support.device
        self._totals = torch.zeros(len(TOTALS), device=self._device)
        self.fuse()

    def fuse(self) -> None:
        given = self.model, self.target, self._config.double, self.optimizer, self._totals
        fused = fused_c51(*given) if self._MAY_FUSE else None
        self.is_fused = fused is not None
        self._step = fused or QUpdate(*given)

    @abstractmethod
    def act(self, tick: TimeStep, epsilon: float) -> np.ndarray:
        """Remember a tick of all the group's rows, and choose their actions in one forward pass."""

    @abstractmethod
    def _update(self, importance_exponent: float) -> None: ...

    @abstractmethod
    def _show_normalisers(self) -> None: ...

    def _can_learn(self) -> bool:
        return True

    @property
    def updates_due(self) -> int:
        config = self._config
        return max(0, int((self.steps - config.learning_starts - self._steps_learned) // config.train_every))

    def learn(self, learning_rate: float, done: float) -> dict[str, float]:
        """Make the updates that are due."""
        due, config = self.updates_due, self._config
        self._steps_learned += due * config.train_every
        if not (due and self._can_learn()):
            return {}
        self.optimizer.set_rate(learning_rate)
        self._totals.zero_()
        for _ in range(due):
            if self.updates % config.target_every == 0:
                self._show_normalisers()  # only now, so that both networks always read an observation alike
                self.target.load_state_dict(self.model.state_dict())
            self.updates += 1
            self._update(config.importance_exponent + done * (1 - config.importance_exponent))
        loss, value, *clipped = (total / due for total in self._totals.tolist())
        self._clipped += (1 - (1 - 1 / CLIPPED_MEMORY) ** due) * (clipped - self._clipped)
        if self._clipped.sum() > CLIPPED_SHARE and self.updates >= CLIPPED_MEMORY and not self._warned:
            self._warned = True
            warnings.warn(
                f"{self._clipped.sum():.0%} of the targets' mass lies beyond the support, {config.v_min:g} to "
                f"{config.v_max:g}, so C51 cannot tell those returns apart; "
                f"{('lower v_min', 'raise v_max')[self._clipped.argmax()]} to cover the discounted returns",
                stacklevel=1,
            )
        return {"cross_entropy": loss, "value": value, "clipped": sum(clipped)}

    def state_dict(self) -> dict[str, Any]:
        return {"target": self.target.state_dict(), "optimizer": self.optimizer.state_dict(), "updates": self.updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.target.load_state_dict(state["target"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.updates = state["updates"]

    def replay_state(self) -> dict[str, Any]:
        """With the counts that pace the updates. Without them, it fills its replay to `learning_starts` again."""
        return {"replay": self.replay.state_dict(), "steps": self.steps, "steps_learned": self._steps_learned}

    def load_replay(self, state: dict[str, Any]) -> None:
        if not self.replay.fits(state["replay"]):
            warnings.warn(
                "the saved replay is laid out for another graphs= or num_envs, or for a game on another device, so "
                "C51 fills a new one; to keep it, stop now and resume with the settings that it had",
                stacklevel=1,
            )
            return
        self.replay.load_state_dict(state["replay"])
        self.steps, self._steps_learned = state["steps"], state["steps_learned"]


class EagerQLearner(QLearner):
    """Works on those rows alone that have something to say, and keeps its books on the host."""

    replay: ReplayBuffer
    _MAY_FUSE = True

    def __init__(
        self, model: QNetwork, config: C51Config, random: np.random.Generator, rows: int, stacked: bool
    ) -> None:
        super().__init__(model, config, random)
        self.replay = ReplayBuffer(
            model.spaces.observation, len(model.choices), rows, config.replay_size, stacked, self._device
        )
        self._dtypes = [stored_dtype(leaf) for leaf, _ in leaves(model.spaces.observation)]
        self._upload = uploader_for(self._device)
        self._even = torch.ones(config.batch_size, device=self._device)

    def act(self, tick: TimeStep, epsilon: float) -> np.ndarray:
        model, (active, terminated, truncated, restarted) = self.model, tick.flags
        chosen = np.zeros(len(active), np.int64)
        if np.count_nonzero(restarted):
            self.replay.drop_open(restarted)
        (rows,) = (active | (terminated | truncated) & ~restarted).nonzero()
        if len(rows):
            own = slice(None) if len(rows) == len(active) else rows
            observations = [np.asarray(part)[own] for _, part in leaves(model.spaces.observation, tick.inputs)]
            check_finite(rewards := tick.rewards[own], tuple(observations))
            masks = legal_actions(tick.masks, tick.inputs, len(active), model.mask_width)[own]
            seen = [np.array(*pair, order="C") for pair in zip(observations, self._dtypes, strict=True)]
            mask, *inputs = self._upload([masks, *seen])
            legal = model.legal(mask)
            actions, legal_here = self._step.best(inputs, legal).numpy(force=True), legal.numpy(force=True)
            if len(exploring := (self._random.random(len(rows)) < epsilon).nonzero()[0]):
                noise = 1 + self._random.random((len(exploring), len(self._choices)))
                actions[exploring] = (noise * legal_here[exploring]).argmax(axis=1)
            chosen[own] = actions
            actions[~active[own]] = NONE
            self.replay.add(Moment(rows, observations, legal_here, rewards, terminated[own], actions))
            self.steps += np.count_nonzero(active)
        return model.head.to_env(self._choices.take(chosen, axis=0))

    def _can_learn(self) -> bool:
        return self.replay.priorities.total > 0

    def _update(self, importance_exponent: float) -> None:
        replay, config = self.replay, self._config
        batch = replay.sample(config.batch_size, config.n_step, config.gamma, self._random)
        if not config.prioritized:
            self._step.descend(batch, self._even)
            return
        weights = replay.priorities[batch.slots] ** -importance_exponent  # which undo the bias of the drawing
        scaled = (weights / weights.max()).astype(np.float32)
        divergences = self._step.descend(batch, on_device(scaled, self._device))
        priorities = as_priorities(divergences, config).cpu().numpy()
        replay.priorities[batch.slots], replay.new_priority = priorities, max(replay.new_priority, priorities.max())

    def _show_normalisers(self) -> None:
        self.model.encoder.update(self.replay.sample(NORMALISER_SAMPLES, 1, 1.0, self._random).observations)


def as_priorities(divergences: Tensor, config: C51Config) -> Tensor:
    return divergences.nan_to_num().clamp(min=LEAST_PRIORITY) ** config.priority_exponent
