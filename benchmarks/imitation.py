"""GAIL with no env reward and no warm start, beside behaviour cloning and a constant reward, on the small tasks.

Each figure is a mean greedy return over 100 unseen episodes, and the share of the way from random play to the expert.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.wrappers.vector import TransformReward

import parenv
from benchmarks.harness import hardware
from parenv.agents import C51, GAIL, PPO, GAILConfig, PPOConfig, evaluate, load, record
from parenv.tools.play import RandomPlayer

EPISODES = 20


class Task(NamedTuple):
    env: str
    num_envs: int
    teacher: Any
    teacher_steps: int
    steps: int
    options: dict[str, Any] = {}  # noqa: RUF012


PENDULUM = PPOConfig(gamma=0.95, entropy_weight=0.0, epochs=8)
TASKS = {
    "cartpole": Task("CartPole-v1", 32, PPO, 100_000, 200_000),
    "acrobot": Task("Acrobot-v1", 32, PPO, 200_000, 300_000),
    "pendulum": Task("Pendulum-v1", 32, partial(PPO, config=PENDULUM), 300_000, 400_000),
    "flappy": Task("parenv/FlappyBird-v0", 256, C51, 2_000_000, 4_000_000, {"max_pipes": 50}),
}


def run(name: str, task: Task, seeds: int, experts: Path) -> None:
    make = partial(parenv.make_vec, task.env, backend="serial", **task.options)
    with make(task.num_envs) as envs, make(100) as test_envs:
        if not (experts / name).exists():
            teacher = task.teacher(envs, seed=0)
            teacher.learn(steps=task.teacher_steps)
            teacher.policy.save(experts / name)
        expert = load(experts / name)
        low, high = (evaluate(player, test_envs).mean for player in (RandomPlayer(test_envs, 0), expert))
        demos = record(expert, test_envs, EPISODES)
        print(f"\n{task.env}: random {low:.1f}, expert {high:.1f}, {demos}", flush=True)

        def show(label: str, agent: PPO, start: float) -> None:
            seconds, score = time.perf_counter() - start, evaluate(agent, test_envs)
            print(f"  {label}: {score}, {(score.mean - low) / (high - low):.0%}, in {seconds:.0f} s", flush=True)

        for seed in range(seeds):
            start, agent = time.perf_counter(), GAIL(envs, demos, seed=seed)
            losses = agent.learn(steps=task.steps).losses
            accuracy = f"{losses['expert_accuracy']:.0%} and {losses['policy_accuracy']:.0%} accurate"
            show(f"GAIL, seed {seed}, {task.steps:,} steps, {accuracy}", agent, start)
        start, agent = time.perf_counter(), GAIL(envs, demos, seed=0)
        agent.clone()
        show("behaviour cloning", agent, start)
        settings = {key: value for key, value in vars(GAILConfig.tuned(envs)).items() if key in vars(PPOConfig())}
        start, control = time.perf_counter(), PPO(TransformReward(envs, np.ones_like), PPOConfig(**settings), seed=0)
        control.learn(steps=task.steps)
        show("a reward of 1 on every step", control, start)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--experts", type=Path, default=Path("runs/experts"), help="they are trained once, and kept")
    args = parser.parse_args()
    print(hardware())
    for name in args.tasks:
        run(name, TASKS[name], args.seeds, args.experts)
