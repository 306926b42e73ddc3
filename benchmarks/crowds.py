"""The cost of a step of 3,000 agents against that of 300, in envs whose own work is as small as it can be."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

import parenv
from benchmarks.harness import Stepper, hardware, race, ratio

OBSERVATIONS, ACTIONS, OBS = spaces.Box(0, 1, (2,), np.float32), spaces.Discrete(2), np.zeros(2, np.float32)


class Crowd:
    """This base class has the spaces, and makes `count` agents at a time, whose ids are of the type `name`."""

    def __init__(self, count: int, name: Callable[[int], str] = str) -> None:
        self.metadata: dict[str, Any] = {}
        self._count = count
        self._names = map(name, itertools.count())

    def observation_space(self, agent: str) -> spaces.Box:
        return OBSERVATIONS

    def action_space(self, agent: str) -> spaces.Discrete:
        return ACTIONS

    def _new_agents(self) -> list[str]:
        return list(itertools.islice(self._names, self._count))


class Turns(Crowd, AECEnv):
    """The first agent keeps the turn, while the others wait."""

    def reset(self, seed: int | None = None, options: object = None) -> None:
        self.agents = self._new_agents()
        self.agent_selection = self.agents[0]
        self._cumulative_rewards = self.rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent: str) -> np.ndarray:
        return OBS

    def step(self, action: int | None) -> None:
        pass


class Deaths(Turns):
    """The first move ends the game, and every agent then takes its last turn."""

    def step(self, action: int | None) -> None:
        if action is None:
            self.agents.pop()
        else:
            self.terminations = dict.fromkeys(self.agents, True)
        self.agent_selection = self.agents[-1] if self.agents else ""


class Births(Crowd, ParallelEnv):
    """On every step, all the agents end and as many are born."""

    def reset(self, seed: int | None = None, options: object = None) -> tuple[dict, dict]:
        self.agents = self._new_agents()
        return dict.fromkeys(self.agents, OBS), {}

    def step(self, actions: dict) -> tuple[dict, ...]:
        ended, self.agents = dict.fromkeys(self.agents, True), self._new_agents()
        return dict.fromkeys([*ended, *self.agents], OBS), {}, ended, {}, {}


CROWDS = {"turns": Turns, "deaths": Deaths, "births": Births}


def stepper(kind: str, count: int) -> Stepper:
    envs = parenv.make_vec(partial(CROWDS[kind], count), 1, "serial", max_agents=2 * count)
    envs.reset()
    actions = np.zeros(envs.num_envs, int)
    return Stepper(lambda: bool(envs.step(actions)), envs.close)


if __name__ == "__main__":
    print(hardware())
    for kind in CROWDS:
        small, large = race({str(count): partial(stepper, kind, count) for count in (300, 3000)}, 11, 0.2).values()
        costs = f"{1e3 / np.median(small):.2f} ms and {1e3 / np.median(large):.2f} ms"
        print(f"{kind}: {costs}, {ratio(small, large):.1f} times")
