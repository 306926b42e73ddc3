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

    _every_row = True

    def __init__(self, agent: Agent, length: int, call: Call) -> None:
        super().__init__(agent, length)
        self._call = call
        self._uploaders = {name: Uploader(agent.device) for name in self.buffers}
        self._uploaded: dict[str, Sequence[Tensor]] = {}

    def _act(self, group: str, cells: Any, step: TimeStep) -> Any:
        buffer = self.buffers[group]
        self._uploaded[group] = self._uploaders[group](
            [np.arange(cells.start, cells.stop), *step.arrays(buffer.model.spaces)]
        )
        buffer.size += buffer.num_rows
        return self._to_env(group, self._call(self._act_on_uploaded, group)[0].cpu().numpy())

    def _act_on_uploaded(self, group: str) -> list[Tensor]:
        cells, *tensors = self._uploaded[group]
        self.buffers[group].add_tensors(cells, tensors)
        self.actors[group].sample(cells)
        return [self.buffers[group].action[cells]]


class DeviceRolloutCollector(RolloutCollector):
    """Collects from envs that live on the training device, with no wait for the host until the rollout ends."""

    _every_row = True

    def __init__(self, agent: Agent, length: int, first_ready: bool, call: Call) -> None:
        super().__init__(agent, length, first_ready)
        self._call = call
        self._stepper = DeviceStepper(agent.envs, agent.device, length, agent.episode_stats)
        (self._buffer,), (self._actor,) = self.buffers.values(), self.actors.values()
        self._cells_by_step = torch.arange(self._buffer.capacity, device=agent.device).view(length + 1, -1)

    def reset(self, seed: int | None) -> None:
        self._stepper.reset(seed)
        self._buffer.clear()
        for cells in self._cells_by_step:  # Every cell has its entry from the start, and only the last step is used.
            self._buffer.add_tensors(cells, self._stepper.time_step())
        self._buffer.action.zero_()
        self._buffer.size = self._buffer.capacity
        self._buffer.index_entries()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        buffer = self._buffer
        for tensor in buffer.by_entry:
            tensor[-buffer.num_rows :] = tensor[: buffer.num_rows]
        buffer.cell.copy_(self._cells_by_step.flatten())
        buffer.size = buffer.capacity
        buffer.index_entries()

    def collect(self) -> dict[str, RolloutBuffer]:
        self._stepper.start()
        self._call(self._fill)
        self._stepper.finish()
        self._buffer.check_finite()
        self.stats.lap("inference")
        return self.buffers

    def _fill(self) -> None:
        buffer, rows = self._buffer, self._buffer.num_rows
        buffer.model.head.draw_noise(buffer.noise, self._generator)
        buffer.copy_last_step_to_first()
        self._actor.sample(slice(0, rows))
        for index, cells in enumerate(self._cells_by_step[1:]):
            actions = buffer.action[index * rows : (index + 1) * rows]
            self._stepper.step(buffer.model.head.to_device_env(actions), index)
            buffer.add_tensors(cells, self._stepper.time_step())
            self._actor.sample(slice((index + 1) * rows, (index + 2) * rows))
        self._actor.finish(0)
