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


class RunningState(NamedTuple):
    """The episodes that are under way in one worker's rows, after the agent has reset or restored the envs."""

    carried: dict[str, list[np.ndarray]]
    returns: np.ndarray
    lengths: np.ndarray


class Request(NamedTuple):
    """What a worker is sent for each rollout."""

    policy: dict[str, np.ndarray] | bytes
    """The weights of a built-in network, or else the whole policy, pickled."""
    seed: int
    state: RunningState | None


class Rollout(NamedTuple):
    """What a worker sends back. `returns` and `lengths` are those of the episodes that are still under way."""

    buffers: dict[str, list[np.ndarray]]
    steps: int
    finished: FinishedEpisodes | None
    returns: np.ndarray
    lengths: np.ndarray
    zero_sum_games: int | None
    """The number of games that had rewards which added up to 0, or None if one had others."""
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

    Unless the user asked for it by name, it falls back to central collection if the workers cannot run the policy, or
    fail too often to finish a rollout.
    """

    def __init__(self, agent: Agent, config: PPOConfig) -> None:
        super().__init__(agent, config.rollout_steps, config.first_ready)
        self._policy = agent.policy
        self._overlap = config.overlap
        self._may_fall_back = not (config.collect_in_workers or config.overlap)
        self._is_central = False
        self._jobs: Jobs
        self._actor_types: dict[str, type[Actor]] = {}
        self._worlds: list[range] = [handle.worlds for handle in self.envs._pool.handles]
        self._must_send_state = True
        self._has_unread_rollout = False
        """Whether the buffers hold a rollout that `collect` has not returned yet."""
        self._is_overlapping = False

    def reset(self, seed: int | None) -> None:
        """Start new episodes, which the workers take over with the next rollout."""
        super().reset(seed)
        self._start_afresh()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Put a `state_dict` back, in place of a reset."""
        super().load_state_dict(state)
        self._start_afresh()

    def collect(self) -> dict[str, RolloutBuffer]:
        """Fill every group's buffer with a new rollout, and return the buffers."""
        self.wait()
        if not (self._is_central or self._has_unread_rollout):
            self._collect_or_fall_back()
        if self._is_central:
            return super().collect()
        self._has_unread_rollout = False
        if self._overlap:
            self._start()
            self._is_overlapping = True
        return self.buffers

    def keep_going(self) -> None:
        """With `overlap`, have the workers that have reported back go on with the next rollout."""
        if self._is_overlapping:
            self._jobs.keep_going()

    def wait(self) -> None:
        """With `overlap`, wait for the next rollout. It replaces the one in the buffers."""
        if self._is_overlapping:
            self._is_overlapping = False
            self.stats.lap("learning")
            self._receive()
            self._has_unread_rollout = True

    def describe(self) -> str:
        """Return what a run's first line adds about the collection."""
        return "" if self._is_central else ", collecting in the workers" + " meanwhile" * self._overlap

    def _start_afresh(self) -> None:
        self._must_send_state = True
        self._has_unread_rollout = self._is_overlapping = False

    def _collect_or_fall_back(self) -> None:
        with leave_cores_to(self.envs):
            try:
                self._install()
            except Exception as error:
                return self._fall_back(error, "the workers cannot run the policy")
            try:
                self._start()
                self._receive()
            except WorkerError as error:
                if not self.envs._pool.restart_policy.restarting:
                    raise
                self._fall_back(error, "a worker keeps failing before its rollout ends")

    def _fall_back(self, error: Exception, reason: str) -> None:
        if not self._may_fall_back:
            error.add_note(f"Since {reason}, leave collect_in_workers and overlap out.")
            raise error
        hint = "set collect_in_workers=False to choose that"
        warnings.warn(f"{reason}, so this process acts for them from now on; {hint}. {error}", stacklevel=1)
        self._is_central = True
        self.reset(None)

    def _install(self) -> None:
        if (actor_types := {name: type(actor) for name, actor in self.actors.items()}) != self._actor_types:
            self._jobs = Jobs(self.envs, partial(_Guest, self._pickled(), actor_types, self._length, self.clip_rewards))
            self._actor_types = actor_types
            self._must_send_state = True
        self._jobs.install()

    def _pickled(self) -> bytes:
        policy = snapshot(self._policy).cpu()
        share_normalizers(policy, ALONE)
        return cloudpickle.dumps(policy)

    def _start(self) -> None:
        # A user's network may have attributes that change, such as a temperature, so it is sent whole.
        is_built_in = all(type(each).__module__.startswith(("parenv.", "torch.")) for each in self._policy.modules())
        is_built_in &= self._policy.description.own_network is None
        policy = _arrays(self._policy.state_dict()) if is_built_in else self._pickled()
        seeds = torch.randint(2**62, (len(self._worlds),), generator=self._generator, device=self._generator.device)
        states = self._running_states() if self._must_send_state else [None] * len(self._worlds)
        self._jobs.start([Request(policy, *each) for each in zip(seeds.tolist(), states, strict=True)])
        self._must_send_state = False
        self.stats.lap("inference")

    def _running_states(self) -> list[RunningState]:
        carried = {name: [tensor.cpu().numpy() for tensor in own] for name, own in self.state_dict().items()}
        running = self.stats.running
        return [
            RunningState(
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
            stats.zero_sum.count(rollout.zero_sum_games)
            self.has_masks = self.has_masks or rollout.has_masks
        stats.lap("inference")

    def _part(self, array: np.ndarray, worlds: range) -> np.ndarray:
        """Return a view of the rows that belong to some worlds, from those of all worlds or of one group."""
        per_world = len(array) // self._worlds[-1].stop
        return array[worlds.start * per_world : worlds.stop * per_world]


def _arrays(tensors: Mapping[str, torch.Tensor]) -> dict[str, np.ndarray]:
    """Copy weights, since a worker in this process would otherwise read those that are being trained."""
    return {name: tensor.to("cpu", copy=True).numpy() for name, tensor in tensors.items()}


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
        if isinstance(request.policy, bytes):
            for name, model in cloudpickle.loads(request.policy).by_group().items():
                collector.buffers[name].model = model
                collector.actors[name] = type(collector.actors[name])(collector.buffers[name])
        else:
            self.policy.load_state_dict({name: torch.from_numpy(array) for name, array in request.policy.items()})
        self.generator.manual_seed(request.seed)
        stats.steps, earlier_games = 0, stats.zero_sum.games
        finished = stats.finished = []
        if (state := request.state) is not None:
            collector.load_state_dict({name: map(torch.from_numpy, own) for name, own in state.carried.items()})
            stats.drop_running()
            stats.running.returns[:], stats.running.lengths[:] = state.returns, state.lengths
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
            None if stats.zero_sum.verdict is False else stats.zero_sum.games - earlier_games,
            collector.has_masks,
        )
