"""PPO's wall time to a greedy return of 475 on CartPole-v1, against Stable-Baselines3 with its zoo's settings.

Each run has a fresh process, and the clock starts before the envs are made, with the imports done. Both are scored
after every 2,048 steps on 20 unseen episodes, with the clock stopped. The last column goes on to where the last 100
episodes of training itself average 475.
"""

import argparse
import math
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import torch
import torch._dynamo  # Either contender's first optimizer would import this on the clock.
from stable_baselines3 import PPO as TheirPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule

import parenv
from benchmarks.harness import hardware
from parenv.agents import PPO, evaluate
from parenv.limits import usable_cores

ENV, GOAL, EVERY, BUDGET = "CartPole-v1", 475, 2048, 100_000
ZOO: dict[str, Any] = {
    "n_steps": 32,
    "batch_size": 256,
    "gae_lambda": 0.8,
    "gamma": 0.98,
    "n_epochs": 20,
    "ent_coef": 0,
}
"""From RL Baselines3 Zoo's hyperparams/ppo.yml, which also has 8 envs, and lowers the rate and the clip to 0."""
Stages = Iterator[tuple[Any, float]]
"""A policy, and training's own mean return."""


def ours(backend: str, seed: int) -> Stages:
    with parenv.make_vec(ENV, 32, backend) as envs:
        agent = PPO(envs, seed=seed, device="cpu")
        for progress in agent.train(steps=2 * BUDGET):
            yield agent, progress.mean_return


class Theirs(TheirPPO):
    def act(self, obs: Any, action_mask: Any = None) -> Any:
        return self.predict(obs, deterministic=True)[0]


def theirs(threads: int, seed: int) -> Stages:
    torch.set_num_threads(threads)
    falling = {"learning_rate": LinearSchedule(1e-3, 0, 1), "clip_range": LinearSchedule(0.2, 0, 1)}
    model = Theirs("MlpPolicy", make_vec_env(ENV, 8, seed=seed), seed=seed, device="cpu", **ZOO, **falling)
    _, callback = model._setup_learn(BUDGET)
    while model.num_timesteps < BUDGET:  # the loop of `learn`, which cannot pause
        model.collect_rollouts(model.env, callback, model.rollout_buffer, model.n_steps)
        model._update_current_progress_remaining(model.num_timesteps, BUDGET)
        model.train()
        if model.num_timesteps % EVERY == 0:
            yield model, statistics.fmean(episode["r"] for episode in model.ep_info_buffer)


def seconds(contender: Callable[[int], Stages], seed: int) -> tuple[float, float]:
    eval_envs, spent, greedy = parenv.make_vec(ENV, 20, "serial"), 0.0, math.inf
    start = time.perf_counter()
    for policy, own_return in contender(seed):
        spent += time.perf_counter() - start
        if greedy == math.inf and evaluate(policy, eval_envs, 20).mean >= GOAL:
            greedy = spent
        if own_return >= GOAL and greedy < math.inf:
            return greedy, spent
        start = time.perf_counter()
    return greedy, math.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    contenders = {f"parenv, {backend}": partial(ours, backend) for backend in ("serial", "auto")}
    contenders |= {f"SB3, threads={count}": partial(theirs, count) for count in (1, usable_cores())}
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in contenders}
    for seed in range(parser.parse_args().seeds):
        for name, contender in contenders.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                times[name].append(process.submit(seconds, contender, seed).result())
    print(f"{hardware()}\nMedian seconds to {GOAL}, greedily and in training; then greedily, by seed")
    for name, own in times.items():
        greedy, in_training = zip(*own, strict=True)
        medians = (f"{statistics.median(each):>7.2f}" for each in (greedy, in_training))
        print(f"  {name:<20}", *medians, "  ", *(f"{each:.2f}" for each in greedy))


if __name__ == "__main__":
    main()
