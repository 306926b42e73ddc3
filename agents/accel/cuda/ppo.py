"""PPO's collection and gradient steps as CUDA graphs, and its collection from envs on the training device."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from parenv.agents.accel.cuda.envs import DeviceStepper
from parenv.agents.accel.cuda.graph import Call
from parenv.agents.agent import Agent
from parenv.agents.data.collector import TimeStep
from parenv.agents.data.upload import Uploader
from parenv.agents.ppo.buffer import RolloutBuffer
from parenv.agents.ppo.collector import RolloutCollector


class FixedSizeStep:
    """Stands in for `PPO.gradient_step`, with every minibatch made the same size, as a graph needs.

    That size is the one that they have when every transition is valid. A smaller minibatch repeats some of its samples,
    and a larger one drops some.
    """

    def __init__(self, step: Callable[[Tensor], None], buffer: RolloutBuffer, minibatch_size: int, call: Call) -> None:
        capacity = buffer.value[:-1].numel()
        size = -(-capacity // max(1, round(capacity / minibatch_size)))
        self._positions = torch.arange(size, device=buffer.value.device)
        self._indices = torch.zeros_like(self._positions)
        self._step = partial(call, partial(step, self._indices))

    def __call__(self, indices: Tensor) -> None:
        torch.index_select(indices, 0, self._positions % len(indices), out=self._indices)
        self._step()


class GraphRolloutCollector(RolloutCollector):
    """Collects from CPU envs, with one graph that stores a step of all rows and samples its actions."""

    def __init__(self, agent: Agent, length: int, call: Call) -> None:
        super().__init__(agent, length)
        self._call = call
        self._uploaders = {name: Uploader(agent.device) for name in self.buffers}
        self._uploaded: dict[str, Sequence[Tensor]] = {}

    def _act(self, group: str, index: int | tuple[np.ndarray, ...], step: TimeStep) -> Any:
        rows = np.arange(len(step.reward))
        arrays = step.arrays(self.buffers[group].model.spaces)
        self._uploaded[group] = self._uploaders[group]([np.full_like(rows, index), rows, *arrays])
        return self._to_env(group, self._call(self._act_on_uploaded, group)[0])

    def _act_on_uploaded(self, group: str) -> list[Tensor]:
        steps, rows, *tensors = self._uploaded[group]
        self.buffers[group].add_tensors((steps, rows), tensors)
        return [self._sample(group, (steps, rows))]


class DeviceRolloutCollector(RolloutCollector):
    """Collects from envs that live on the training device, with no wait for the host until the rollout ends."""

    def __init__(self, agent: Agent, length: int, first_ready: bool, call: Call) -> None:
        super().__init__(agent, length, first_ready)
        self._call = call
        self._stepper = DeviceStepper(agent.envs, agent.device, length, agent.episode_stats)
        ((self._group, self._buffer),) = self.buffers.items()

    def reset(self, seed: int | None) -> None:
        self._stepper.reset(seed)
        self._buffer.clear()
        self._buffer.add_tensors(self._length, self._stepper.time_step())

    def collect(self) -> dict[str, RolloutBuffer]:
        self._stepper.start()
        self._call(self._fill)
        self._stepper.finish()
        self._buffer.check_finite()
        self.stats.lap("inference")
        return self.buffers

    def _fill(self) -> None:
        action = self._start_rollout(self._group)
        for index in range(self._length):
            self._stepper.step(self._buffer.model.head.to_device_env(action), index)
            self._buffer.add_tensors(index + 1, self._stepper.time_step())
            action = self._sample(self._group, index + 1)
        self._finish_rollout(self._buffer)
