"""Small envs whose behaviour the tests choose."""

import time
from copy import deepcopy

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Counter(gymnasium.Env):
    """Observes [steps taken, a number drawn at reset]. `hook(env, result)` may replace any step's result."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, hook=None, length=1000, space=None, closed_file=None):
        self.hook, self.length, self.closed_file = hook, length, closed_file
        self.steps = self.resets = 0
        if space is not None:
            self.observation_space = space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.resets, self.options = 0, self.resets + 1, options
        self.drawn = self.np_random.integers(2**20)
        return self.observe(), {}

    def observe(self):
        if self.observation_space is not Counter.observation_space:
            return self.observation_space.sample()
        return np.array([self.steps, self.drawn], np.float32)

    def step(self, action):
        self.steps, self.action = self.steps + 1, action
        result = self.observe(), 1.0, self.steps >= self.length, False, {}
        return (self.hook and self.hook(self, result)) or result

    def run(self, function):
        return function()

    def close(self):
        if self.closed_file is not None:
            self.closed_file.touch()


def returning(position, value):
    """A `Counter` hook that replaces one item of the step's result."""
    return lambda env, result: (*result[:position], value, *result[position + 1 :])


def at_step(step, action):
    """A `Counter` hook that does something on one step of each episode."""
    return lambda env, result: (env.steps == step and action() and None) or None


def sleep_forever():
    time.sleep(3600)


class Sampler(gymnasium.Env):
    """Plays any spaces at random from its seed, and reports the action that it was given."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = deepcopy(observation_space), deepcopy(action_space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {"options": str(options), **self._info()}

    def step(self, action):
        terminated, truncated = (self.np_random.random(2) < 0.2).tolist()
        info = {"action": repr(action), **self._info()}
        return self.observation_space.sample(), self.np_random.normal(), terminated, truncated, info

    def _info(self):
        draw = self.np_random
        everything = {
            "int": int(draw.integers(9)),
            "float": draw.random(),
            "bool": draw.random() < 0.5,
            "narrow": np.float32(draw.random()),
            "array": draw.integers(9, size=(2, 3), dtype=np.int8),
            "none": None,
            "nested": {"deep": {"value": draw.random()}} if draw.random() < 0.5 else {"list": [1, 2]},
            "empty": {},
        }
        return {key: value for key, value in everything.items() if draw.random() < 0.5}


class Village(ParallelEnv):
    """Agents are born and die at random. Names come back if `names` is given, and otherwise grow without bound."""

    metadata = {"name": "village"}  # noqa: RUF012
    render_mode = None
    OBSERVATIONS, ACTIONS = spaces.Box(-np.inf, np.inf, (3,), np.float32), spaces.Discrete(3)

    def __init__(self, names=None, most=4, length=12):
        if names:
            self.possible_agents = list(names)
        self.names, self.most, self.length = names, most, length

    def observation_space(self, agent):
        return self.OBSERVATIONS

    def action_space(self, agent):
        return self.ACTIONS

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "generator"):
            self.generator = np.random.default_rng(seed)
        self.time, self.births, self.agents = 0, 0, []
        self._give_birth(())
        return self._observe(self.agents, {}), self._infos(self.agents)

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.time += 1
        before = list(self.agents)
        dying = {agent for agent in before if self.generator.random() < 0.2}
        self.agents = [agent for agent in before if agent not in dying]
        while len(self.agents) < self.most and self.generator.random() < 0.4 and self._give_birth(before):
            pass
        seen = before + [agent for agent in self.agents if agent not in before]
        timed_out = {agent: self.time >= self.length and agent not in dying for agent in seen}
        if self.time >= self.length:
            self.agents = []
        rewards = {agent: self.generator.normal() + actions.get(agent, 0) for agent in seen}
        return self._observe(seen, actions), rewards, {a: a in dying for a in seen}, timed_out, self._infos(seen)

    def _give_birth(self, recent):
        self.births += 1
        free = [name for name in self.names or [f"villager_{self.births}"] if name not in (*self.agents, *recent)]
        self.agents += free[:1]
        return bool(free)

    def _observe(self, agents, actions):
        return {a: np.array([self.time + 1, self.generator.random(), actions.get(a, -1)], np.float32) for a in agents}

    def _infos(self, agents):
        masks = np.array([[1, 1, 0], [0, 1, 1]], np.int8)
        return {agent: {"action_mask": masks[self.generator.integers(2)], "name": agent} for agent in agents}
