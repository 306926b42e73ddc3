"""What PPO reaches on tasks that need memory or opponents, on unseen seeds. Each task is named on the command line."""

import argparse
import warnings
from collections.abc import Callable
from functools import partial

import gymnasium

import parenv
from benchmarks.harness import hardware
from parenv.agents import PPO, PPOConfig, RandomPlayer, evaluate, head_to_head
from tests.agents.memory_games import ComingAndGoing, TakingTurns


def cartpole_without_velocities() -> gymnasium.Env:
    env = gymnasium.make("CartPole-v1")
    positions = gymnasium.spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return gymnasium.wrappers.TransformObservation(env, lambda obs: obs[::2], positions)


def with_and_without_memory(env: Callable[[], object], steps: int, seed: int) -> str:
    scores = {}
    with parenv.make_vec(env, 32, "serial") as envs:
        for rnn in ("lstm", None):
            agent = PPO(envs, PPOConfig.tuned(envs, rnn=rnn), seed=seed)
            agent.learn(steps=steps)
            scores[rnn or "mlp"] = evaluate(agent, envs, 100)
    return ", ".join(f"{name} {score}" for name, score in scores.items())


def tag(seed: int) -> str:
    """Train both sides of simple_tag, and then new predators against the prey, frozen."""
    import torch
    from mpe2 import simple_tag_v4

    with parenv.make_vec(simple_tag_v4.parallel_env, 32, "serial") as envs:
        both = PPO(envs, seed=seed + 500)
        both.learn(steps=200_000)
        hunters = PPO(envs, seed=seed, frozen={"agent": both.policy})
        score = partial(evaluate, hunters, envs, 300, deterministic=False)
        before = score().by_policy["adversary"].mean()
        hunters.learn(steps=600_000)
        after = score().by_policy["adversary"].mean()
    prey = (each.policy.part("agent").state_dict().values() for each in (both, hunters))
    return f"predators from {before:.1f} to {after:.1f}, prey unchanged: {all(map(torch.equal, *prey))}"


def connect_four(seed: int) -> str:
    """Train with a pool and without one, for the same number of moves, and play them against each other."""
    from pettingzoo.classic import connect_four_v3

    with parenv.make_vec(connect_four_v3.env, 32, "serial") as envs:
        pool, plain = (PPO(envs, PPOConfig.tuned(envs, pool_size=size), seed=seed) for size in (20, 0))
        for agent in (pool, plain):
            agent.learn(steps=500_000)
        wins = [head_to_head(agent, RandomPlayer(envs, seed), envs, 500).wins / 5 for agent in (pool, plain)]
        return f"pool against plain: {head_to_head(pool, plain, envs, 1000)}; against random: {wins[0]}% and {wins[1]}%"


TASKS = {
    "cartpole": partial(with_and_without_memory, cartpole_without_velocities, 198_000),
    "turns": partial(with_and_without_memory, TakingTurns, 100_000),
    "births": partial(with_and_without_memory, ComingAndGoing, 200_000),
    "tag": tag,
    "connect-four": connect_four,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    warnings.simplefilter("ignore", DeprecationWarning)
    print(hardware())
    for task in args.tasks:
        for number in range(args.seeds):
            print(f"{task}, seed {number * 10**6}: {TASKS[task](number * 10**6)}", flush=True)
