"""Training's steps a second with the presets: against other settings, and against another checkout."""

import argparse
import sys
from functools import partial
from typing import Any

from benchmarks.harness import Contender, hardware, race, report, updating

WORKLOADS = {
    "ppo-2048": ("PPO", "parenv/2048-v0", 512, {"hidden": (128, 64)}),
    "ppo-2048-ntuple": ("PPO", "parenv/2048-v0", 512, {"net": "afterstates"}),
    "ppo-driving": ("PPO", "parenv/Drive-v0", 32, {"rollout_steps": 16}),
    "ppo-scenes": ("PPO", "parenv/Drive-v0", 32, {}),
    "ppo-cartpole": ("PPO", "CartPole-v1", 32, {}),
    "c51-flappy": ("C51", "parenv/FlappyBird-v0", 256, {}),
    "c51-2048": ("C51", "parenv/2048-v0", 512, {}),
}
"""Each has an algorithm, an env, a number of envs, and the changes to the preset that keep releases comparable."""
C51_WAYS: dict[str, dict[str, Any]] = {"accelerate=False": {"accelerate": False}}
WAYS = C51_WAYS | {"collect_in_workers": {"collect_in_workers": True}, "overlap": {"overlap": True}}


def trainer(workload: str, scenes: str | None, checkout: str | None = None, **changes: object) -> Contender:
    """Make an agent in this fresh process, from the parenv in `checkout` if one is given."""
    if checkout is not None:
        sys.path.insert(0, checkout)
    import parenv.agents

    assert parenv.__file__.startswith(checkout or ""), f"{checkout} holds no parenv"
    name, env, num_envs, own_changes = WORKLOADS[workload]
    env_args: dict[str, Any] = {"scenes": scenes} if workload == "ppo-scenes" else {}
    envs = parenv.make_vec(env, num_envs, **env_args)
    config = getattr(parenv.agents, f"{name}Config").tuned(envs, **own_changes | changes)
    return updating(getattr(parenv.agents, name)(envs, config, seed=0, device="cpu"), envs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", default=list(WORKLOADS), choices=list(WORKLOADS))
    parser.add_argument("--against", metavar="FOLDER", help="the absolute path of another checkout of parenv")
    parser.add_argument(
        "--scenes", metavar="FOLDER", help="a data set of logged scenes, without which they are left out"
    )
    parser.add_argument("--ways", nargs="*", default=["accelerate=False"], choices=list(WAYS), help="others to time")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--seconds", type=float, default=0.4, help="each contender's turn in a round")
    args = parser.parse_args()
    print(hardware())
    for workload in args.workloads:
        if workload == "ppo-scenes" and args.scenes is None:
            continue
        make = partial(trainer, workload, args.scenes)
        ways = {way: partial(make, **WAYS[way]) for way in args.ways if way in C51_WAYS or workload.startswith("ppo")}
        other = {"the other checkout": partial(make, args.against)} if args.against else {}
        report(workload, race({"default": make} | ways | other, args.rounds, args.seconds), "default", *other)


if __name__ == "__main__":
    main()
