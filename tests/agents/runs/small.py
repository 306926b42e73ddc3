"""Agents that take milliseconds done an update."""

import json
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import parenv
from parenv.agents import C51, GAIL, PPO, C51Config, GAILConfig, PPOConfig, RunConfig, record
from parenv.tools.play import RandomPlayer

quiet = partial(RunConfig, display="none")


class Scripted(gymnasium.Env):
    """Episode n, from 1, has two steps, and its return is `total(n)`."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def __init__(self, total=float):
        self.total, self.episode = total, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.last = self.episode + 1, False
        return np.zeros(1, np.float32), {}

    def step(self, action):
        done, self.last = self.last, True
        info = {"level": self.episode, "name": "text"} if done else {}
        return np.zeros(1, np.float32), self.total(self.episode) if done else 0.0, done, False, info


def scripted(total=float):
    """Return a PPO agent that finishes one `Scripted` episode in each update."""
    return PPO(parenv.SerialVecEnv([partial(Scripted, total)]), PPOConfig(rollout_steps=3, hidden=(4,)), seed=0)


def small(kind, env="parenv/2048-v0", count=8, seed=0, device="cpu", settings=None, **options):
    envs = parenv.make_vec(env, count, **options)
    common = {"hidden": (16,), "net": "mlp"}
    if kind == "c51":
        own = {"replay_size": 300, "learning_starts": 50, "batch_size": 16, "target_every": 7, "prioritized": True}
        config = C51Config(**common | own | {"train_every": 20} | (settings or {}))
        return C51(envs, config, seed=seed, device=device)
    common |= {"rollout_steps": 8, "epochs": 2} | (settings or {})
    if kind == "ppo":
        return PPO(envs, PPOConfig(**common), seed=seed, device=device)
    config = GAILConfig(**common, spectral_norm=True, discriminator_updates=2, discriminator_batch_size=16)
    return GAIL(envs, record(RandomPlayer(envs, 0), envs, count), config, seed=seed, device=device)


def logged(run):
    return [json.loads(line) for line in (Path(run) / "metrics.jsonl").read_text().splitlines()]
