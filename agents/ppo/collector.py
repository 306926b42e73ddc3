"""Filling the rollout buffers, by sampling actions from the policy and stepping the envs."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from parenv.agents.data.collector import Collector, TimeStep
from parenv.agents.data.episode_stats import EpisodeStats
from parenv.agents.device import leave_cores_to
from parenv.agents.nets.model import ActorCriticModel
from parenv.agents.policy import Policy
from parenv.agents.ppo.actor import Actor
from parenv.agents.ppo.buffer import Cells, RolloutBuffer
from parenv.agents.ppo.model import RecurrentActorCritic
from parenv.agents.ppo.recurrent_buffer import RecurrentRolloutBuffer
from parenv.agents.spaces import put, take
from parenv.vector import VecEnv


class Collecting(Protocol):
    """This is what a collector needs of an `Agent`. A worker that collects by itself has a stand-in."""

    envs: VectorEnv
    policy: Policy
    episode_stats: EpisodeStats
    generator: torch.Generator


class RolloutCollector(Collector):
    """Collects rollouts of `length` steps for an on-policy `agent`, whose models must be actor-critics.

    A step does only what its actions need. The noise is drawn beforehand, and the log probabilities and a separate
    critic's values are computed afterwards, in large batches. The network never runs on an empty row.

    Args:
        agent: The agent, whose envs, policy and generator it uses.
        length: The steps that every row takes in a rollout.
        first_ready: Act for each worker as soon as it is ready, while the others step.

    Attributes:
        buffers: Each group's `RolloutBuffer`. Read the rollout there, and not in `latest`.
    """

    _every_row = False
    """Whether empty and waiting rows have entries in the buffers too, so that no shape depends on the data."""

    def __init__(self, agent: Collecting, length: int, first_ready: bool = False) -> None:
        if first_ready and not isinstance(agent.envs, VecEnv):
            raise ValueError("first_ready needs a parenv vector env with workers and no wrapper; leave first_ready off")
        models = agent.policy.by_group()
        if not all(isinstance(model, ActorCriticModel) for model in models.values()):
            raise TypeError("a RolloutCollector needs an ActorCriticModel; use PPO.build_model, or self.collector.step")
        with_state = any(model.spaces.state is not None for model in models.values())
        super().__init__(agent.envs, agent.episode_stats, with_state, agent.policy.mapping)
        self.buffers = {
            name: _buffer(agent, model, length, len(self._view.groups[name].rows)) for name, model in models.items()
        }
        self.actors = {name: Actor(buffer) for name, buffer in self.buffers.items()}
        self._generator = agent.generator
        self._length = length
        self._first_ready = first_ready
        self._blank_actions = {
            name: each.model.head.blank_actions(each.num_rows) for name, each in self.buffers.items()
        }
        self._noise_drawn = dict.fromkeys(self.buffers, 0)
        self._first_sampled = dict.fromkeys(self.buffers, 0)

    def reset(self, seed: int | None) -> None:
        """Start new episodes. Their first observations go in the last step, which the next rollout begins from."""
        super().reset(seed)
        for name, buffer in self.buffers.items():
            buffer.clear()
            self._store(name, self._cells(name, self._length), self.latest[name])
            buffer.action[: buffer.size] = 0
            buffer.index_entries()

    def collect(self) -> dict[str, RolloutBuffer]:
        """Fill every group's buffer with a new rollout, and return the buffers."""
        for _ in self.collect_by_steps():
            pass
        return self.buffers

    def collect_by_steps(self) -> Iterator[None]:
        """Do as `collect` does, and yield after each step of all rows."""
        with leave_cores_to(self.envs):
            actions = {name: self._start_rollout(name) for name in self.buffers}
            if self._first_ready:
                self._collect_first_ready(actions)
            else:
                for index in range(1, self._length + 1):
                    steps = self.step(actions)
                    actions = {name: self._act(name, self._cells(name, index), step) for name, step in steps.items()}
                    yield
        for name, buffer in self.buffers.items():
            buffer.check_finite()
            buffer.index_entries()
            self.actors[name].finish(self._first_sampled[name])
        self.stats.lap("inference")

    def keep_going(self) -> None:
        """Attend to any rollout that is being collected while the agent learns. This collector has none."""

    def describe(self) -> str:
        """Return what a run's first line adds about the collection."""
        return ""

    def wait(self) -> None:
        """Wait for any rollout that is being collected while the agent learns. This collector has none."""

    def state_dict(self) -> dict[str, Any]:
        """Return the tensors that pass from one rollout to the next."""
        return {name: buffer.carried() for name, buffer in self.buffers.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Put a `state_dict` back, in place of a reset."""
        for name, buffer in self.buffers.items():
            buffer.load_carried(state[name], self._every_row)

    def _start_rollout(self, group: str) -> Any:
        """Make the last step the first, and return its actions, sampled again from the policy as it is now."""
        buffer = self.buffers[group]
        entries = buffer.wrap_around(may_wait=self._view.multi_agent)
        self._noise_drawn[group] = self._first_sampled[group] = entries.start
        if self._every_row:
            self._draw_noise(group, buffer.capacity)
        is_in_order = not (self._view.multi_agent or self._first_ready)
        rows = None if is_in_order else buffer.cell[entries].cpu().numpy()
        return self._sample(group, entries, rows, buffer.num_rows)

    def _cells(self, group: str, index: int) -> slice:
        """Return the cells of all a group's rows at one step."""
        num_rows = self.buffers[group].num_rows
        return slice(index * num_rows, (index + 1) * num_rows)

    def _act(self, group: str, cells: Cells, step: TimeStep) -> Any:
        """Store a time step in some cells, and return the actions for it."""
        return self._sample(group, *self._store(group, cells, step), len(step.active))

    def _store(self, group: str, cells: Cells, step: TimeStep) -> tuple[slice, np.ndarray | None]:
        """Store a time step. Return its entries, and the positions of their rows, or None if every row has one."""
        buffer, kept = self.buffers[group], None
        if self._view.multi_agent and not self._every_row:
            (kept,) = (step.active | step.terminated | step.truncated).nonzero()
            kept = None if len(kept) == len(step.active) else kept
        return buffer.add(cells, step.arrays(buffer.model.spaces), kept), kept

    def _sample(self, group: str, entries: slice, positions: np.ndarray | None, count: int) -> Any:
        """Sample the actions for some entries, and return them at `positions` of a batch of `count` for the envs."""
        if entries.stop > self._noise_drawn[group]:  # This is enough for the rollout, if no more rows fill.
            self._draw_noise(group, entries.start + (entries.stop - entries.start) * (self._length + 1))
        if entries.stop > entries.start:
            self.actors[group].sample(entries)
        actions = self._to_env(group, self.buffers[group].action[entries].cpu().numpy())
        if positions is None:
            return actions
        space = self._view.groups[group].action_space
        return put(space, take(space, self._blank_actions[group], slice(count)), positions, actions)

    def _draw_noise(self, group: str, stop: int) -> None:
        buffer = self.buffers[group]
        buffer.model.head.draw_noise(buffer.noise[self._noise_drawn[group] : stop], self._generator)
        self._noise_drawn[group] = stop

    def _to_env(self, group: str, actions: np.ndarray) -> Any:
        if actions.dtype.kind == "f" and not np.isfinite(actions).all():  # An env must never be given these.
            self.buffers[group].check_finite()
            raise FloatingPointError("training has diverged, and the policy's actions are NaN; lower learning_rate")
        return self.buffers[group].model.head.to_env(actions)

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
                    chosen = self._act(name, taken * self.buffers[name].num_rows + positions, steps[name])
                    actions[name] = take(self._view.groups[name].action_space, chosen, taken < self._length)
            if len(unfinished := rows[steps_taken[rows] < self._length]):
                self.envs.send(self._for_envs(actions, unfinished), unfinished)


def _buffer(agent: Collecting, model: ActorCriticModel, length: int, num_rows: int) -> RolloutBuffer:
    device = agent.generator.device
    if isinstance(model, RecurrentActorCritic):
        sequence_length = getattr(agent.policy.config, "sequence_length", length)
        return RecurrentRolloutBuffer(model, length, num_rows, device, sequence_length)
    return RolloutBuffer(model, length, num_rows, device)
