"""Filling the rollout buffers, by sampling actions from the policy and stepping the envs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from parenv.agents.agent import Agent
from parenv.agents.data.collector import Collector, TimeStep
from parenv.agents.device import leave_cores_to
from parenv.agents.nets.model import ActorCriticModel
from parenv.agents.ppo.buffer import Actor, Index, RolloutBuffer
from parenv.agents.ppo.model import RecurrentActorCritic
from parenv.agents.ppo.recurrent_buffer import RecurrentRolloutBuffer
from parenv.agents.spaces import take
from parenv.vector import VecEnv

CHUNK = 2**22
"""The most elements of observations in one forward pass, when a whole rollout's values are computed."""


class RolloutCollector(Collector):
    """Collects rollouts of `length` steps for an on-policy `agent`, whose models must be actor-critics.

    A step does only what its actions need. The noise is drawn beforehand, and the log probabilities and a separate
    critic's values are computed afterwards, in large batches.

    Args:
        agent: The agent, whose envs, policy and generator it uses.
        length: The steps that every row takes in a rollout.
        first_ready: Act for each worker as soon as it is ready, while the others step.

    Attributes:
        buffers: Each group's `RolloutBuffer`.
    """

    def __init__(self, agent: Agent, length: int, first_ready: bool = False) -> None:
        if first_ready and not isinstance(agent.envs, VecEnv):
            raise ValueError("first_ready needs a parenv vector env with workers and no wrapper; leave first_ready off")
        models = agent.policy.by_group()
        if not all(isinstance(model, ActorCriticModel) for model in models.values()):
            raise TypeError("a RolloutCollector needs an ActorCriticModel; use PPO.build_model, or self.collector.step")
        with_state = any(model.spaces.state is not None for model in models.values())
        super().__init__(agent.envs, agent.episode_stats, with_state, agent.policy.mapping)
        self.buffers = {
            name: _buffer(agent, models[name], length, len(group.rows)) for name, group in agent.groups.items()
        }
        self.actors: dict[str, Actor] = models
        self._generator = agent.generator
        self._length = length
        self._first_ready = first_ready

    def reset(self, seed: int | None) -> None:
        """Start new episodes. Their first observations go in the last step, which the next rollout begins from."""
        super().reset(seed)
        for name, buffer in self.buffers.items():
            buffer.clear()
            self._act(name, self._length, self.latest[name])

    def collect(self) -> dict[str, RolloutBuffer]:
        """Fill every group's buffer with a new rollout, and return the buffers."""
        with leave_cores_to(self.envs):
            actions = {name: self._to_env(name, self._start_rollout(name)) for name in self.buffers}
            if self._first_ready:
                self._collect_first_ready(actions)
            else:
                for index in range(1, self._length + 1):
                    actions = {name: self._act(name, index, step) for name, step in self.step(actions).items()}
        for buffer in self.buffers.values():
            buffer.check_finite()
            self._finish_rollout(buffer)
        self.stats.lap("inference")
        return self.buffers

    def state_dict(self) -> dict[str, Any]:
        """Return the live tensors that pass from one rollout to the next."""
        return {name: buffer.carried() for name, buffer in self.buffers.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Put a `state_dict` back, in place of a reset."""
        for name, buffer in self.buffers.items():
            for live, saved in zip(buffer.carried(), state[name], strict=True):
                live.copy_(saved)

    def _act(self, group: str, index: int | tuple[np.ndarray, ...], step: TimeStep) -> Any:
        """Store a time step, and return the actions for it."""
        buffer = self.buffers[group]
        return self._to_env(group, self._sample(group, buffer.add(index, step.arrays(buffer.model.spaces))))

    @torch.no_grad()
    def _sample(self, group: str, index: Index) -> Tensor:
        """Sample and store the actions for the observations at `index`, in one forward pass."""
        buffer = self.buffers[group]
        outputs, value = buffer.infer(self.actors[group], index)
        buffer.outputs[index] = outputs
        if value is not None:
            buffer.value[index] = value
        buffer.action[index] = action = buffer.model.head.sample(outputs, buffer.mask[index], buffer.noise[index])
        return action

    def _to_env(self, group: str, action: Tensor) -> Any:
        array = action.cpu().numpy()
        if array.dtype.kind == "f" and not np.isfinite(array).all():  # An env must never be given these.
            self.buffers[group].check_finite()
            raise FloatingPointError("training has diverged, and the policy's actions are NaN; lower learning_rate")
        return self.buffers[group].model.head.to_env(array)

    def _start_rollout(self, group: str) -> Tensor:
        """Make the last step the first, and sample its actions again from the policy as it is now.

        A player who is still waiting for their turn brings their last action along instead, so that it is learned from
        once it has an outcome.
        """
        buffer = self.buffers[group]
        buffer.model.head.draw_noise(buffer.noise, self._generator)
        tensors = [*buffer.tensors, buffer.outputs]
        if self._view.multi_agent:
            is_end = buffer.active | buffer.terminated | buffer.truncated
            steps, rows = (torch.arange(count, device=is_end.device) for count in is_end.shape)
            last_end = (is_end * steps.unsqueeze(1)).amax(dim=0)
            waiting = buffer.active[last_end, rows] & ~is_end[-1]
            last_turns = [tensor[last_end, rows] for tensor in tensors]
        buffer.wrap_around()
        action = self._sample(group, 0)
        if self._view.multi_agent:
            for tensor, turn in zip(tensors, last_turns, strict=True):
                tensor[0] = torch.where(waiting.view(-1, *[1] * (turn.ndim - 1)), turn, tensor[0])
        return action

    @torch.no_grad()
    def _finish_rollout(self, buffer: RolloutBuffer) -> None:
        """Compute the log probabilities, and the values that acting did not give."""
        flat = (tensor.flatten(0, 1) for tensor in (buffer.outputs, buffer.mask, buffer.action))
        buffer.log_prob.view(-1).copy_(buffer.model.head.log_prob_and_entropy(*flat)[0])
        if not buffer.model.shares_features:
            count = max(1, CHUNK // max(1, sum(tensor[0, 0].numel() for tensor in buffer.obs)))
            chunks = (tensor.flatten(0, 1).split(count) for tensor in (buffer.value, *buffer.obs))
            for value, *obs in zip(*chunks, strict=True):
                value.copy_(buffer.model.values(obs))

    def _collect_first_ready(self, first_actions: Mapping[str, Any]) -> None:
        """Have each worker take the same number of steps, at its own pace."""
        steps_taken = np.zeros(self.envs.num_envs, np.int64)
        self.envs.send(self._for_envs(first_actions))
        while steps_taken.min() < self._length:
            self.stats.lap("inference")
            result = self.envs.recv()
            rows = result[4]["rows"]
            steps_taken[rows] += 1
            steps, actions = self._observe(result, rows), {}
            for name, own, positions in self._view.select(rows):
                if name in steps:
                    taken = steps_taken[rows[own]]
                    chosen = self._act(name, (taken, positions), steps[name])
                    actions[name] = take(self._view.groups[name].action_space, chosen, taken < self._length)
            if len(unfinished := rows[steps_taken[rows] < self._length]):
                self.envs.send(self._for_envs(actions, unfinished), unfinished)


def _buffer(agent: Agent, model: ActorCriticModel, length: int, num_rows: int) -> RolloutBuffer:
    if isinstance(model, RecurrentActorCritic):
        sequence_length = getattr(agent.config, "sequence_length", length)
        return RecurrentRolloutBuffer(model, length, num_rows, agent.device, sequence_length)
    return RolloutBuffer(model, length, num_rows, agent.device)
