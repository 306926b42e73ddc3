"""Collecting rollouts in the envs' workers, each of which runs the ordinary collector on its own worlds."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch
from gymnasium.vector import VectorEnv

from parenv.agents.agent import Agent
from parenv.agents.data.episode_stats import EpisodeStats, FinishedEpisodes, concatenate
from parenv.agents.device import leave_cores_to
from parenv.agents.distributed import ALONE
from parenv.agents.nets.normalizers import share_normalizers
from parenv.agents.opponents.pool import snapshot
from parenv.agents.ppo.actor import Actor
from parenv.agents.ppo.buffer import RolloutBuffer
from parenv.agents.ppo.collector import RolloutCollector
from parenv.agents.ppo.config import PPOConfig
from parenv.backends import RayVecEnv
from parenv.errors import WorkerError
from parenv.jobs import Job, Jobs, WorkerVecEnv
from parenv.vector import VecEnv


class Handover(NamedTuple):
    """The episodes that are under way in one worker's rows, after the agent has reset or restored the envs."""

    carried: dict[str, list[np.ndarray]]
    returns: np.ndarray
    lengths: np.ndarray


class Request(NamedTuple):
    """What a worker is sent for each rollout."""

    weights: dict[str, np.ndarray]
    seed: int
    handover: Handover | None


class Rollout(NamedTuple):
    """What a worker sends back. `returns` and `lengths` are those of the episodes that are still under way."""

    buffers: dict[str, list[np.ndarray]]
    steps: int
    finished: FinishedEpisodes | None
    returns: np.ndarray
    lengths: np.ndarray
    is_zero_sum: bool | None
    has_masks: bool | None


def uses_workers(agent: Agent, config: PPOConfig) -> bool:
    """Tell whether rollouts are to be collected in the workers. Raise `ValueError` if that is asked for in vain."""
    obstacle = _obstacle(agent, config)
    if config.collect_in_workers or config.overlap:
        if obstacle:
            setting = "overlap" if config.overlap else "collect_in_workers"
            raise ValueError(f"{setting} does not work with {obstacle}; leave one of them out")
        return True
    return config.collect_in_workers is None and type(agent.envs) is RayVecEnv and not obstacle


def _obstacle(agent: Agent, config: PPOConfig) -> str:
    if not isinstance(agent.envs, VecEnv):
        return "a vector wrapper, or a vector env that has none of parenv's workers"
    if agent.envs._pool.restart_policy.recycling:
        return "recycle_after"
    if agent.policy.frozen or config.pool_size:
        return "frozen policies or a pool of opponents"
    return "graphs" if config.graphs else ""


class WorkerRolloutCollector(RolloutCollector):
    """Sends the weights to every worker, and fills the buffers from the whole rollouts that they send back.

    With `overlap`, `collect` also starts the next rollout, which the workers take while the agent learns from this one.

    Unless the user asked for it by name, it gives way to central collection if the workers cannot run the policy, or
    fail too often to finish a rollout.
    """

    def __init__(self, agent: Agent, config: PPOConfig) -> None:
        super().__init__(agent, config.rollout_steps, config.first_ready)
        self._policy = agent.policy
        self._overlap = config.overlap
        self._is_optional = not (config.collect_in_workers or config.overlap)
        self._is_central = False
        self._jobs: Jobs
        self._actor_types: dict[str, type[Actor]] = {}
        self._worlds: list[range] = [handle.worlds for handle in self.envs._pool.handles]
        self._needs_handover = True
        self._is_ready = False
        """Whether the buffers hold a rollout that has not been returned yet."""

    def reset(self, seed: int | None) -> None:
        """Start new episodes, which the workers take over with the next rollout."""
        super().reset(seed)
        self._needs_handover, self._is_ready = True, False

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Put a `state_dict` back, in place of a reset."""
        super().load_state_dict(state)
        self._needs_handover, self._is_ready = True, False

    def collect(self) -> dict[str, RolloutBuffer]:
        """Fill every group's buffer with a new rollout, and return the buffers."""
        if not (self._is_central or self._is_ready):
            self._collect_or_give_way()
        if self._is_central:
            return super().collect()
        self._is_ready = False
        if self._overlap:
            self._start()
        return self.buffers

    def wait(self) -> None:
        """With `overlap`, wait for the next rollout. It replaces the one in the buffers."""
        if self._overlap:
            self.stats.lap("learning")
            self._receive()
            self._is_ready = True

    def _collect_or_give_way(self) -> None:
        with leave_cores_to(self.envs):
            try:
                self._install()
            except Exception as error:
                return self._give_way(error, "the workers cannot run the policy")
            try:
                self._start()
                self._receive()
            except WorkerError as error:
                if not self.envs._pool.restart_policy.restarting:
                    raise
                self._give_way(error, "a worker keeps failing before its rollout ends")

    def _give_way(self, error: Exception, reason: str) -> None:
        if not self._is_optional:
            error.add_note(f"Since {reason}, leave collect_in_workers and overlap out.")
            raise error
        hint = "set collect_in_workers=False to choose that"
        warnings.warn(f"{reason}, so this process acts for them from now on; {hint}. {error}", stacklevel=1)
        self._is_central = True
        self.reset(None)

    def _install(self) -> None:
        if (actor_types := {name: type(actor) for name, actor in self.actors.items()}) != self._actor_types:
            policy = snapshot(self._policy).cpu()
            share_normalizers(policy, ALONE)
            make = partial(_Guest, cloudpickle.dumps(policy), actor_types, self._length, self.clip_rewards)
            self._jobs = Jobs(self.envs, make)
            self._actor_types = actor_types
            self._needs_handover = True
        self._jobs.install()

    def _start(self) -> None:
        # These are copies, since a worker in this process would otherwise read weights that are being trained.
        weights = {name: tensor.to("cpu", copy=True).numpy() for name, tensor in self._policy.state_dict().items()}
        seeds = torch.randint(2**62, (len(self._worlds),), generator=self._generator, device=self._generator.device)
        handovers = self._handovers() if self._needs_handover else [None] * len(self._worlds)
        self._jobs.start([Request(weights, *each) for each in zip(seeds.tolist(), handovers, strict=True)])
        self._needs_handover = False
        self.stats.lap("inference")

    def _handovers(self) -> list[Handover]:
        carried = {name: [tensor.cpu().numpy() for tensor in own] for name, own in self.state_dict().items()}
        running = self.stats.running
        return [
            Handover(
                {name: [self._part(array, worlds).copy() for array in own] for name, own in carried.items()},
                self._part(running.returns, worlds).copy(),
                self._part(running.lengths, worlds).copy(),
            )
            for worlds in self._worlds
        ]

    def _receive(self) -> None:
        rollouts: list[Rollout] = self._jobs.wait()
        self.stats.lap("envs")
        for name, buffer in self.buffers.items():
            buffer.load_parts(rollout.buffers[name] for rollout in rollouts)
        stats = self.stats
        for worlds, rollout in zip(self._worlds, rollouts, strict=True):
            stats.steps += rollout.steps
            self._part(stats.running.returns, worlds)[:] = rollout.returns
            self._part(stats.running.lengths, worlds)[:] = rollout.lengths
            if (finished := rollout.finished) is not None:
                finished = finished._replace(rows=finished.rows + worlds.start * self._view.rows_per_world)
                stats.add_by_policy(finished.rows, finished.returns)
                stats.add_finished(finished)
            self.has_masks = self.has_masks or rollout.has_masks
        verdicts = [rollout.is_zero_sum for rollout in rollouts if rollout.is_zero_sum is not None]
        if stats.zero_sum.verdict is None and verdicts:
            stats.zero_sum.verdict = all(verdicts)
        stats.lap("inference")

    def _part(self, array: np.ndarray, worlds: range) -> np.ndarray:
        """Return a view of the rows that belong to some worlds, from those of all worlds or of one group."""
        per_world = len(array) // self._worlds[-1].stop
        return array[worlds.start * per_world : worlds.stop * per_world]


class _Guest:
    """This lives in a worker, where it stands in for the agent. Each call is a job that collects one rollout."""

    def __init__(
        self, policy: bytes, actor_types: Mapping[str, type[Actor]], length: int, clip_rewards: bool, envs: WorkerVecEnv
    ) -> None:
        self.envs: VectorEnv = envs
        self.policy = cloudpickle.loads(policy)
        self.episode_stats = EpisodeStats(envs.num_envs, envs.num_envs // envs.num_worlds)
        self.generator = torch.Generator()
        self._collector = collector = RolloutCollector(self, length)
        collector.clip_rewards = clip_rewards
        collector.actors = {name: actor_types[name](buffer) for name, buffer in collector.buffers.items()}
        for actor in collector.actors.values():
            actor.warm_up()
        self._has_episodes = False

    def __call__(self, request: Request) -> Job:
        collector, stats = self._collector, self.episode_stats
        self.policy.load_state_dict({name: torch.from_numpy(array) for name, array in request.weights.items()})
        self.generator.manual_seed(request.seed)
        stats.steps = 0
        finished = stats.finished = []
        if (handover := request.handover) is not None:
            collector.load_state_dict({name: map(torch.from_numpy, own) for name, own in handover.carried.items()})
            stats.drop_running()
            stats.running.returns[:], stats.running.lengths[:] = handover.returns, handover.lengths
        elif not self._has_episodes:  # This worker replaces one that was lost, together with its episodes.
            collector.reset(None)
            yield
        self._has_episodes = True
        yield from collector.collect_by_steps()
        return Rollout(
            {name: buffer.as_arrays() for name, buffer in collector.buffers.items()},
            stats.steps,
            concatenate(finished) if finished else None,
            stats.running.returns,
            stats.running.lengths,
            stats.zero_sum.verdict,
            collector.has_masks,
        )
