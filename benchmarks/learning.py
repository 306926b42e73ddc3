"""What an agent reaches on the standard tasks with its default settings, scored greedily on unseen seeds."""

import argparse
import math
import os
import signal
import warnings

import parenv
from benchmarks.harness import hardware
from parenv.agents import C51, PPO, evaluate

AGENTS = {"ppo": PPO, "c51": C51}


def run(args: argparse.Namespace, env_id: str, seed: int) -> None:
    kill_every, steps = args.kill_every, args.steps
    on_error = "restart" if kill_every < math.inf else "raise"
    with parenv.make_vec(env_id, args.num_envs, args.backend, on_error=on_error) as envs:
        agent, next_kill = AGENTS[args.agent](envs, seed=seed), kill_every
        for progress in agent.train(steps=steps):
            if progress.seconds > next_kill:
                os.kill(envs.worker_pids[envs.restarts % envs.num_workers], signal.SIGKILL)
                next_kill += kill_every
        result, restarts = evaluate(agent, envs, 100), envs.restarts
    print(
        f"{env_id}, seed {seed}: {result} after {progress.steps:,} steps, {progress.seconds:.0f} s, {restarts} restarts"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", choices=AGENTS, default="ppo")
    parser.add_argument("--envs", nargs="+", default=["CartPole-v1", "Acrobot-v1"])
    parser.add_argument("--steps", type=int, default=498_000, help="the last rollout takes it to just under 500,000")
    parser.add_argument("--num-envs", type=int, default=32)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--kill-every", type=float, default=math.inf, help="seconds between SIGKILLs of a worker")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "restart")
    print(hardware())
    for env_id in args.envs:
        for seed in range(args.seeds):
            run(args, env_id, seed)
