"""Steps a second: of a vector env, and of the limit that no vector env can pass.

Both count an agent's action that an env has acted on. The step that a next-step autoreset takes is not counted.
"""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv
from pettingzoo import AECEnv, ParallelEnv

from parenv.backends import SubprocVecEnv
from parenv.tools.play import RandomPlayer, legal_action

ACTIONS_DRAWN = 64
"""Random actions are drawn ahead and then cycled, since sampling can cost more than stepping."""


class VectorRate:
    """Times a vector env that resets on the next step, parenv's or Gymnasium's, under random actions."""

    def __init__(self, envs: VectorEnv) -> None:
        self.envs = envs
        envs.action_space.seed(0)
        self._actions = itertools.cycle([envs.action_space.sample() for _ in range(ACTIONS_DRAWN)])
        self._player = RandomPlayer(envs, 0)
        self._observations, self._info = envs.reset(seed=0)

    def measure(self, seconds: float) -> float:
        if "active" in self._info or "action_mask" in self._info or _has_mask(self._observations):
            return self._measure_with_care(seconds)
        step, flags = self.envs.step, []
        start = time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            flags.append(step(next(self._actions))[2:4])
        return np.count_nonzero(~np.any(flags, axis=1)) / elapsed

    def close(self) -> None:
        self.envs.close()

    def _measure_with_care(self, seconds: float) -> float:
        """For envs with inactive rows or illegal actions."""
        envs: Any = self.envs
        steps, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            steps += int(np.count_nonzero(envs.active))
            holder = (
                self._observations if "action_mask" not in self._info and _has_mask(self._observations) else self._info
            )
            actions = self._player.make_legal(next(self._actions), holder.get("action_mask"))
            self._observations, *_, self._info = envs.step(actions)
        return steps / elapsed


class Limit:
    """One free-running process for each core, stepping the same envs with their wrappers and resets, and no batch."""

    def __init__(self, factory: Callable[[], Any], num_envs: int, cores: int) -> None:
        shares = [len(share) for share in np.array_split(range(num_envs), min(cores, num_envs))]
        runners = [lambda share=share: _FreeRunner(factory, share) for share in shares]
        self._processes = SubprocVecEnv(runners, num_workers=len(shares))

    def measure(self, seconds: float) -> float:
        return sum(self._processes.call("run", seconds))

    def close(self) -> None:
        self._processes.close()


class _FreeRunner(gymnasium.Env):
    """An env in name only, so that parenv's own workers can host the free-running loop."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, factory: Callable[[], Any], count: int) -> None:
        self._envs = [factory() for _ in range(count)]
        self._start()

    def _start(self) -> None:
        first = self._envs[0]
        results = [env.reset(seed=seed) for seed, env in enumerate(self._envs)]
        if isinstance(first, AECEnv):
            self._rounds = _turns(self._envs)
        elif isinstance(first, ParallelEnv):
            self._rounds = _joint_steps(self._envs, results)
        else:
            self._rounds = _masked_steps(self._envs, results) if any(map(_has_mask, results[0])) else _steps(self._envs)

    def run(self, seconds: float) -> float:
        steps, start = 0, time.perf_counter()
        try:
            while (elapsed := time.perf_counter() - start) < seconds:
                steps += next(self._rounds)
        except Exception:
            self._start()  # a generator that has raised is finished
            raise
        return steps / elapsed

    def close(self) -> None:
        for env in self._envs:
            env.close()


def _steps(envs: list[Any]) -> Iterator[int]:
    for actions in itertools.cycle([[env.action_space.sample() for env in envs] for _ in range(ACTIONS_DRAWN)]):
        for env, action in zip(envs, actions, strict=True):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        yield len(envs)


def _masked_steps(envs: list[Any], seen: list[Any]) -> Iterator[int]:
    while True:
        for index, env in enumerate(envs):
            observation, _, terminated, truncated, info = env.step(legal_action(env.action_space, *seen[index]))
            seen[index] = env.reset() if terminated or truncated else (observation, info)
        yield len(envs)


def _joint_steps(envs: list[Any], seen: list[Any]) -> Iterator[int]:
    drawn: dict[Any, Iterator[Any]] = {}

    def choose(env: Any, agent: Any, observation: Any, info: Any) -> Any:
        if _has_mask(observation) or _has_mask(info):
            return legal_action(env.action_space(agent), observation, info)
        if agent not in drawn:
            drawn[agent] = itertools.cycle([env.action_space(agent).sample() for _ in range(ACTIONS_DRAWN)])
        return next(drawn[agent])

    while True:
        steps = 0
        for index, env in enumerate(envs):
            observations, *_, infos = seen[index]
            steps += len(env.agents)
            result = env.step(
                {agent: choose(env, agent, observations[agent], infos.get(agent)) for agent in env.agents}
            )
            seen[index] = result if env.agents else env.reset()
        yield steps


def _turns(envs: list[Any]) -> Iterator[int]:
    while True:
        steps = 0
        for env in envs:
            observation, _, terminated, truncated, info = env.last()
            over = terminated or truncated
            env.step(None if over else legal_action(env.action_space(env.agent_selection), observation, info))
            steps += not over
            if not env.agents:
                env.reset()
        yield steps


def _has_mask(holder: object) -> bool:
    return type(holder) is dict and "action_mask" in holder
