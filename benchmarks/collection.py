"""How well PPO learns from central collection, from collection in the workers, and with overlap, on the same steps."""

import argparse
from typing import Any

import parenv
from benchmarks.harness import hardware
from parenv.agents import PPO, PPOConfig, evaluate

WAYS: dict[str, dict[str, Any]] = {
    "central": {},
    "in the workers": {"collect_in_workers": True},
    "with overlap": {"overlap": True},
}
TASKS = {
    "acrobot": ("Acrobot-v1", 32, 100_000),
    "2048": ("parenv/2048-v0", 512, 2_000_000),
    "driving": ("parenv/Drive-v0", 32, 2_000_000),
}
"""Each has an env, a number of envs and a number of steps."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=list(TASKS))
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    print(f"{hardware()}\nThe mean greedy return by seed, with the seconds of training")
    for task in args.tasks:
        env, num_envs, steps = TASKS[task]
        with parenv.make_vec(env, num_envs, "subproc", num_workers=2) as envs:
            for way, changes in WAYS.items():
                print(f"  {task:<8} {way:<15}", end="")
                for seed in range(args.seeds):
                    agent = PPO(envs, PPOConfig.tuned(envs, **changes), seed=seed * 10**6, device="cpu")
                    seconds = agent.learn(steps=steps).seconds
                    result = evaluate(agent.policy, envs, num_envs, max_steps=300 if task == "driving" else None)
                    print(f"{result!s:>20} ({seconds:.0f} s)", end="", flush=True)
                print()


if __name__ == "__main__":
    main()
