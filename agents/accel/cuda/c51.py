"""C51's collection with every shape fixed, into replay buffers that are wholly on the device."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from parenv.agents.accel.cuda.envs import DeviceStepper
from parenv.agents.accel.cuda.graph import Call
from parenv.agents.accel.cuda.replay import DeviceReplayBuffer
from parenv.agents.agent import Agent
from parenv.agents.c51.collector import ReplayCollector
from parenv.agents.data.collector import TimeStep
from parenv.agents.data.rows import check_finite, check_magnitude
from parenv.agents.data.upload import Uploader

UPDATES_PER_WAIT, MAX_STEPS_PER_WAIT = 16, 64
"""Envs on the device take as many steps at a time as make this many gradient steps due, up to the second number."""


class GraphReplayCollector(ReplayCollector):
    """Collects from CPU envs, with one graph that chooses the actions of all rows and stores the step."""

    def __init__(
        self, agent: Agent, replays: Mapping[str, DeviceReplayBuffer], random: np.random.Generator, call: Call
    ) -> None:
        super().__init__(agent, replays, random)
        self._call = call
        self._generator = agent.generator
        self._epsilon = torch.zeros((), device=agent.device)
        self._uploaders = {name: Uploader(agent.device) for name in replays}
        self._uploaded: dict[str, Sequence[Tensor]] = {}

    def start(self) -> None:
        self._prepare()  # The gradient steps that follow draw from the same generator.
        super().start()

    def _prepare(self) -> None:
        """Seed the device's generator from the agent's NumPy one, which is then all that a checkpoint needs."""
        self._generator.manual_seed(int(self._random.integers(2**63)))
        self._epsilon.fill_(self.epsilon)

    def _act(self, group: str, step: TimeStep) -> np.ndarray:
        check_finite(step.reward, step.obs)
        self._prepare()
        self._uploaded[group] = self._uploaders[group](step.arrays(self.models[group].spaces))
        self.replays[group].steps += np.count_nonzero(step.active)
        return self._call(self._act_on_uploaded, group)[0].cpu().numpy()

    def _act_on_uploaded(self, group: str) -> list[Tensor]:
        """Choose epsilon-greedy actions for the tensors of `TimeStep.arrays`, store both, and return the actions."""
        flags, reward, mask, *obs = self._uploaded[group]
        legal = self.models[group].legal(mask)
        noise = torch.rand((len(legal), 1 + legal.shape[1]), generator=self._generator, device=legal.device)
        any_legal = ((1 + noise[:, 1:]) * legal).argmax(dim=1)
        actions = torch.where(noise[:, 0] < self._epsilon, any_legal, self.models[group].best_actions(obs, legal))
        self.replays[group].add(flags, torch.ones_like(reward) if self._survival else reward, legal, obs, actions)
        return [actions]


class DeviceReplayCollector(GraphReplayCollector):
    """Collects from envs that live on the training device, several steps at a time, with no wait between them."""

    def __init__(
        self,
        agent: Agent,
        replays: Mapping[str, DeviceReplayBuffer],
        random: np.random.Generator,
        call: Call,
        train_every: float,
    ) -> None:
        super().__init__(agent, replays, random, call)
        ((self._group, self._model),) = self.models.items()
        self._length = min(math.ceil(UPDATES_PER_WAIT * train_every / agent.envs.num_envs), MAX_STEPS_PER_WAIT)
        self._stepper = DeviceStepper(agent.envs, agent.device, self._length, agent.episode_stats)
        self._next_parts = self._model.action_parts.new_zeros((agent.envs.num_envs, self._model.head.action_size))
        self._finite = torch.ones(2, dtype=torch.bool, device=agent.device)
        """Whether the rewards so far have been finite, and whether the observations have."""

    def reset(self, seed: int | None) -> None:
        self.replays[self._group].drop_open()
        self.replays[self._group].steps += self._stepper.reset(seed)
        self._finite.fill_(True)
        self._prepare()
        self._act_on_device()

    def start(self) -> None:
        """Queue the steps. They count towards the gradient steps that are due only after `finish`."""
        self._prepare()
        self._stepper.start()
        self._call(self._play)

    def finish(self, is_enough: Callable[[], bool]) -> None:
        self.replays[self._group].steps += self._stepper.finish()
        for name, finite in zip(("a reward", "an observation"), self._finite.tolist(), strict=True):
            check_magnitude(name, 0.0 if finite else math.nan)

    def state_dict(self) -> dict[str, Any]:
        return {"actions": self._model.head.to_env(self._next_parts.cpu().numpy())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._next_parts.copy_(torch.from_numpy(self._model.head.from_env(state["actions"])))

    def _play(self) -> None:
        for index in range(self._length):
            self._stepper.step(self._model.head.to_device_env(self._next_parts), index)
            self._act_on_device()

    def _act_on_device(self) -> None:
        _, reward, _, *obs = self._uploaded[self._group] = self._stepper.time_step()
        for place, tensor in ((0, reward), *((1, leaf) for leaf in obs if leaf.is_floating_point())):
            self._finite[place].logical_and_(tensor.isfinite().all())
        self._next_parts.copy_(self._model.action_parts[self._act_on_uploaded(self._group)[0]])
