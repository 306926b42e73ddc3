"""C51 for one group, with every shape fixed and its replay on the device."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from parenv.agents.accel.cuda.envs import Feed
from parenv.agents.accel.cuda.graph import graph
from parenv.agents.accel.cuda.replay import DeviceReplayBuffer
from parenv.agents.c51.collector import NORMALISER_SAMPLES, QLearner, as_priorities
from parenv.agents.c51.model import QNetwork
from parenv.agents.config import C51Config
from parenv.agents.data.episode_stats import EpisodeStats
from parenv.agents.data.rows import check_finite, not_finite
from parenv.agents.data.upload import Uploader
from parenv.agents.ppo.buffer import TimeStep

UPDATES_PER_WAIT, MOST_TICKS = 16, 64
"""DeviceVectorEnv envs take as many ticks at a go as make these updates due."""


class FixedQLearner(QLearner):
    replay: DeviceReplayBuffer

    def __init__(self, model: QNetwork, config: C51Config, random: np.random.Generator, rows: int) -> None:
        super().__init__(model, config, random)
        self.replay = DeviceReplayBuffer(
            model.spaces.observation, len(model.choices), rows, config.replay_size, self._device
        )
        self.generator, self._uploader = torch.Generator(self._device), Uploader(self._device)
        self._epsilon, self._importance = (torch.zeros((), device=self._device) for _ in range(2))
        self._act = graph(lambda: [self.choose(self._uploaded)], self.generator, config.graphs)
        self._descend = graph(self._descend_on_sample, self.generator, config.graphs)

    def get_ready(self, epsilon: float) -> None:
        """Before it acts. The seed comes from the agent's own generator, which is all that a checkpoint needs."""
        self.generator.manual_seed(int(self._random.integers(2**63)))
        self._epsilon.fill_(epsilon)

    def act(self, tick: TimeStep, epsilon: float) -> np.ndarray:
        check_finite(tick.rewards, tick.inputs)
        self.get_ready(epsilon)
        self._uploaded = self._uploader(tick.arrays(self.model.spaces, self.model.mask_width))
        self.steps += np.count_nonzero(tick.flags[0])
        return self.model.head.to_env(self._choices[self._act()[0].cpu().numpy()])

    def choose(self, tick: Sequence[Tensor]) -> Tensor:
        """As `act`, on the device, from the tensors of `TimeStep.arrays`. Returns the actions' numbers."""
        flags, rewards, masks, *observations = tick
        legal = self.model.legal(masks)
        noise = torch.rand((len(legal), 1 + legal.shape[1]), generator=self.generator, device=self._device)
        any_legal = ((1 + noise[:, 1:]) * legal).argmax(dim=1)
        actions = torch.where(noise[:, 0] < self._epsilon, any_legal, self._step.best(observations, legal))
        self.replay.add(flags, rewards, legal, observations, actions)
        return actions

    def _update(self, importance_exponent: float) -> None:
        if self._config.prioritized:
            self._importance.fill_(importance_exponent)
        self._descend()

    def _descend_on_sample(self) -> None:
        config = self._config
        batch = self.replay.sample(config.batch_size, config.n_step, config.gamma, self.generator)
        priorities = self.replay.priorities[batch.slots].float()
        divergences = self._step.descend(
            batch, (priorities.min() / priorities.clamp(min=1)) ** self._importance * (priorities > 0)
        )
        if config.prioritized:
            self.replay.reprioritise(batch.slots, as_priorities(divergences, config))

    def _show_normalisers(self) -> None:
        batch = self.replay.sample(NORMALISER_SAMPLES, 0, 1.0, self.generator)
        self.model.encoder.update(batch.observations, self.replay.priorities[batch.slots] > 0)


class ResidentPlayer:
    """Plays envs that live on the training device, some ticks at a time, as one graph."""

    def __init__(self, envs: Any, learner: FixedQLearner, config: C51Config, tally: EpisodeStats) -> None:
        device = learner.generator.device
        self._ticks = min(math.ceil(UPDATES_PER_WAIT * config.train_every / envs.num_envs), MOST_TICKS)
        self._learner, self._feed = learner, Feed(envs, device, self._ticks, tally)
        self._choices = torch.zeros((envs.num_envs, learner.model.choices.shape[1]), dtype=torch.int64, device=device)
        self._finite = torch.ones(2, dtype=torch.bool, device=device)
        """The rewards so far, and the observations."""
        self._play = graph(self._play_ticks, learner.generator, config.graphs)

    @property
    def actions(self) -> np.ndarray:
        """For the next step."""
        return self._learner.model.head.to_env(self._choices.cpu().numpy())

    @actions.setter
    def actions(self, actions: np.ndarray) -> None:
        self._choices.copy_(torch.from_numpy(self._learner.model.head.from_env(actions)))

    def reset(self, seed: int | None, epsilon: float) -> None:
        self._learner.steps += self._feed.reset(seed)
        self._finite.fill_(True)
        self._learner.get_ready(epsilon)
        self._choose()

    def play(self, epsilon: float) -> None:
        """Queue the ticks. They count towards the updates that are due only after `settle`."""
        self._learner.get_ready(epsilon)
        self._feed.open()
        self._play()

    def settle(self) -> None:
        self._learner.steps += self._feed.settle()
        for name, finite in zip(("a reward", "an observation"), self._finite.tolist(), strict=True):
            if not finite:
                raise not_finite(name)

    def _play_ticks(self) -> None:
        for tick in range(self._ticks):
            self._feed.step(self._learner.model.head.to_device_env(self._choices), tick)
            self._choose()

    def _choose(self) -> None:
        _, rewards, _, *observations = tick = self._feed.tick()
        for place, tensor in ((0, rewards), *((1, leaf) for leaf in observations if leaf.is_floating_point())):
            self._finite[place].logical_and_(tensor.isfinite().all())
        self._choices.copy_(self._learner.model.choices[self._learner.choose(tick)])
