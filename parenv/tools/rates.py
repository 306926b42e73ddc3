"""Measures steps per second: of a vector env, and of the limit that no vector env can exceed.

Both count the agents' actions that an env has acted on. The step that a next-step autoreset takes is not counted.
"""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from pettingzoo import AECEnv, ParallelEnv

from parenv.backends import SubprocVecEnv
from parenv.batch.adapters import RLlibStyleEnv, adapt
from parenv.tools.play import RandomPlayer, legal_action
from parenv.tools.rollout import random_rollout

ACTIONS_DRAWN = 64
"""Random actions are samples ahead and then cycled, since sampling can cost more than stepping."""


class VectorThroughput:
    """`VectorThroughput` times any Gymnasium vector env under random actions. A step that resets is not counted."""

    def __init__(self, envs: VectorEnv) -> None:
        self.envs = envs
        envs.action_space.seed(0)
        self._actions = itertools.cycle([envs.action_space.sample() for _ in range(ACTIONS_DRAWN)])
        self._player = RandomPlayer(envs, 0)
        self._observations, self._info = envs.reset(seed=0)

    def measure(self, seconds: float) -> float:
        """Step for `seconds`, and return the steps per second."""
        if "active" in self._info or "action_mask" in self._info or _has_mask(self._observations):
            return self._measure_masked(seconds)
        step = self.envs.step
        flags = []
        start = time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            flags.append(step(next(self._actions))[2:4])
        same_step = self.envs.metadata.get("autoreset_mode") is AutoresetMode.SAME_STEP
        return np.count_nonzero(~np.any(flags, axis=1) | same_step) / elapsed

    def close(self) -> None:
        """Close the vector env."""
        self.envs.close()

    def _measure_masked(self, seconds: float) -> float:
        """Measure envs that have inactive rows or illegal actions."""
        envs: Any = self.envs
        steps = 0
        start = time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            steps += int(np.count_nonzero(envs.active))
            masked = [holder["action_mask"] for holder in (self._info, self._observations) if _has_mask(holder)]
            actions = self._player.make_legal(next(self._actions), masked[0] if masked else None)
            self._observations, *_, self._info = envs.step(actions)
        return steps / elapsed


class ThroughputLimit:
    """`ThroughputLimit` times one process for each core, which steps its share of the envs with no synchronisation."""

    def __init__(self, factory: Callable[[], Any], num_envs: int, cores: int) -> None:
        shares = [len(share) for share in np.array_split(range(num_envs), min(cores, num_envs))]
        runners = [lambda share=share: FreeRunningEnvs(factory, share) for share in shares]
        self._processes = SubprocVecEnv(runners, num_workers=len(shares))

    def measure(self, seconds: float) -> float:
        """Step for `seconds`, and return the steps per second of all the processes together."""
        return sum(self._processes.call("run", seconds))

    def close(self) -> None:
        """End the processes."""
        self._processes.close()


class FreeRunningEnvs(gymnasium.Env):
    """This class steps several envs in a plain loop. It is a `gymnasium.Env` only so that a worker can host it."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, factory: Callable[[], Any], count: int) -> None:
        self._envs = [adapt(factory()) for _ in range(count)]
        self._start()

    def _start(self) -> None:
        first = self._envs[0]
        if isinstance(first, RLlibStyleEnv):
            rollouts = zip(*(random_rollout(env, seed) for seed, env in enumerate(self._envs)), strict=True)
            self.rounds: Iterator[int] = (
                sum(not any(step.flags) for steps in each for step in steps) for each in rollouts
            )
            return
        results = [env.reset(seed=seed) for seed, env in enumerate(self._envs)]
        if isinstance(first, AECEnv):
            self.rounds = _aec_rounds(self._envs)
        elif isinstance(first, ParallelEnv):
            self.rounds = _parallel_rounds(self._envs, results)
        elif any(map(_has_mask, results[0])):
            self.rounds = _masked_gym_rounds(self._envs, results)
        else:
            self.rounds = _gym_rounds(self._envs)

    def run(self, seconds: float) -> float:
        """Step for `seconds`, and return the steps per second."""
        steps = 0
        start = time.perf_counter()
        try:
            while (elapsed := time.perf_counter() - start) < seconds:
                steps += next(self.rounds)
        except Exception:
            self._start()  # A generator that has raised cannot be resumed.
            raise
        return steps / elapsed

    def close(self) -> None:
        for env in self._envs:
            env.close()


def _gym_rounds(envs: list[Any]) -> Iterator[int]:
    for actions in itertools.cycle([[env.action_space.sample() for env in envs] for _ in range(ACTIONS_DRAWN)]):
        for env, action in zip(envs, actions, strict=True):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        yield len(envs)


def _masked_gym_rounds(envs: list[Any], results: list[Any]) -> Iterator[int]:
    while True:
        for index, env in enumerate(envs):
            observation, _, terminated, truncated, info = env.step(legal_action(env.action_space, *results[index]))
            results[index] = env.reset() if terminated or truncated else (observation, info)
        yield len(envs)


def _parallel_rounds(envs: list[Any], results: list[Any]) -> Iterator[int]:
    samples: dict[Any, Iterator[Any]] = {}

    def choose(env: Any, agent: Any, observation: Any, info: Any) -> Any:
        if _has_mask(observation) or _has_mask(info):
            return legal_action(env.action_space(agent), observation, info)
        if agent not in samples:
            samples[agent] = itertools.cycle([env.action_space(agent).sample() for _ in range(ACTIONS_DRAWN)])
        return next(samples[agent])

    while True:
        steps = 0
        for index, env in enumerate(envs):
            observations, *_, infos = results[index]
            steps += len(env.agents)
            actions = {agent: choose(env, agent, observations[agent], infos.get(agent)) for agent in env.agents}
            result = env.step(actions)
            results[index] = result if env.agents else env.reset()
        yield steps


def _aec_rounds(envs: list[Any]) -> Iterator[int]:
    while True:
        steps = 0
        for env in envs:
            observation, _, terminated, truncated, info = env.last()
            done = terminated or truncated
            env.step(None if done else legal_action(env.action_space(env.agent_selection), observation, info))
            steps += not done
            if not env.agents:
                env.reset()
        yield steps


def _has_mask(holder: object) -> bool:
    return type(holder) is dict and "action_mask" in holder
