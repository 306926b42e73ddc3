"""Training's steps a second with the presets: the fused passes against autograd, and against another checkout."""

import argparse
import sys
from functools import partial

from benchmarks.harness import Contender, Stepper, hardware, race, report

WORKLOADS = {
    "ppo-2048": ("PPO", "parenv/2048-v0", 512, {}),
    "ppo-2048-ntuple": ("PPO", "parenv/2048-v0", 512, {"net": "afterstates"}),
    "ppo-driving": ("PPO", "parenv/Drive-v0", 32, {}),
    "ppo-cartpole": ("PPO", "CartPole-v1", 32, {}),
    "c51-flappy": ("C51", "parenv/FlappyBird-v0", 256, {}),
    "c51-2048": ("C51", "parenv/2048-v0", 512, {}),
}
"""Each has an algorithm, an env, a number of envs and changes to the preset."""


def trainer(workload: str, checkout: str | None = None, **changes: object) -> Contender:
    """Make an agent in this fresh process, from the parenv in `checkout` if one is given."""
    if checkout is not None:
        sys.path.insert(0, checkout)
    import parenv.agents

    assert parenv.__file__.startswith(checkout or ""), f"{checkout} holds no parenv"
    name, env, num_envs, own_changes = WORKLOADS[workload]
    envs = parenv.make_vec(env, num_envs)
    config = getattr(parenv.agents, f"{name}Config").tuned(envs, **own_changes | changes)
    updates = getattr(parenv.agents, name)(envs, config, seed=0, device="cpu").train(steps=10**9)
    taken = next(progress.steps for progress in updates if progress.losses)

    def update() -> int:
        nonlocal taken
        earlier, taken = taken, next(updates).steps
        return taken - earlier

    return Stepper(update, envs.close)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", default=list(WORKLOADS), choices=list(WORKLOADS))
    parser.add_argument("--against", metavar="FOLDER", help="the absolute path of another checkout of parenv")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--seconds", type=float, default=0.4, help="each contender's turn in a round")
    args = parser.parse_args()
    print(hardware())
    for workload in args.workloads:
        baselines = {"accelerate=False": partial(trainer, workload, accelerate=False)}
        if args.against:
            baselines["the other checkout"] = partial(trainer, workload, args.against)
        rates = race({"default": partial(trainer, workload)} | baselines, args.rounds, args.seconds)
        report(workload, rates, *baselines)


if __name__ == "__main__":
    main()
