"""Training's steps a second on CartPole-v1, against Stable-Baselines3 with the same network, batch and update ratio.

Stable-Baselines3 steps its envs in its own process, as "serial" does. It runs with one torch thread and with one for
each core, and the faster is the one to compare with.
"""

import argparse
import time
from functools import partial

import torch
from stable_baselines3 import DQN
from stable_baselines3 import PPO as TheirPPO
from stable_baselines3.common.env_util import make_vec_env

import parenv
from benchmarks.harness import Contender, hardware, race, report, updating
from parenv.agents import C51, PPO, C51Config, PPOConfig
from parenv.limits import usable_cores

ENV, NUM_ENVS = "CartPole-v1", 32
PPO_SETTINGS = PPOConfig()
C51_SETTINGS = C51Config.tuned(ENV)
PLAIN_C51_SETTINGS = C51Config.tuned(ENV, double=False, dueling=False, n_step=1)
"""Without the extensions that the peer's DQN lacks."""


def ours(kind: type[PPO] | type[C51], config: PPOConfig | C51Config, backend: str) -> Contender:
    envs = parenv.make_vec(ENV, NUM_ENVS, backend)
    return updating(kind(envs, config, seed=0, device="cpu"), envs, budget=10**6)


class Theirs:
    def __init__(self, name: str, threads: int) -> None:
        torch.set_num_threads(threads)
        envs = make_vec_env(ENV, NUM_ENVS, seed=0)
        if name == "PPO":
            like = PPO_SETTINGS
            settings = {"n_steps": like.rollout_steps, "n_epochs": like.epochs, "batch_size": like.minibatch_size}
        else:
            like = C51_SETTINGS
            settings = {
                "batch_size": like.batch_size,
                "train_freq": like.train_every // NUM_ENVS,
                "learning_starts": like.learning_starts,
                "buffer_size": like.replay_size,
                "target_update_interval": like.target_every * like.train_every,
            }
        kind, network = TheirPPO if name == "PPO" else DQN, {"net_arch": list(like.hidden)}
        self._model = kind("MlpPolicy", envs, policy_kwargs=network, seed=0, device="cpu", **settings)
        self.close = envs.close

    def measure(self, seconds: float) -> float:
        model, start = self._model, time.perf_counter()
        first = model.num_timesteps
        while (elapsed := time.perf_counter() - start) < seconds:
            model.learn(2048, reset_num_timesteps=False)
        return (model.num_timesteps - first) / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11)
    rounds = parser.parse_args().rounds
    print(hardware())
    for peer, ways in {
        "PPO": {"PPO": (PPO, PPO_SETTINGS)},
        "DQN": {"C51, plain": (C51, PLAIN_C51_SETTINGS), "C51, as tuned": (C51, C51_SETTINGS)},
    }.items():
        contenders = {
            f"{name}, {backend}": partial(ours, *way, backend)
            for name, way in ways.items()
            for backend in ("serial", "subproc")
        }
        peers = {f"SB3, threads={count}": partial(Theirs, peer, count) for count in (1, usable_cores())}
        report(f"Against Stable-Baselines3's {peer}", race(contenders | peers, rounds, 1.0), *peers)


if __name__ == "__main__":
    main()
