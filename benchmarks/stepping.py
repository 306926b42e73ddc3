"""The vector envs' steps a second under random actions, against another checkout. It shows what a change has cost."""

import argparse
import os
import sys
from functools import partial
from typing import Any

from benchmarks import workloads
from benchmarks.harness import Contender, hardware, race, report

WORKLOADS: dict[str, tuple[Any, int, str]] = {
    "cartpole": (workloads.cartpole, 64, "subproc"),
    "cartpole-serial": (workloads.cartpole, 64, "serial"),
    "frozenlake": (workloads.frozenlake, 64, "subproc"),
    "taxi": ("Taxi-v4", 64, "subproc"),
    "frames": (workloads.Frames, 16, "subproc"),
    "pong": (workloads.pong, 8, "subproc"),
    "2048": ("parenv/2048-v0", 4096, "auto"),
    "flappy": ("parenv/FlappyBird-v0", 256, "auto"),
    "driving": ("parenv/Drive-v0", 32, "auto"),
}
"""Each has an env, a number of envs and a backend."""


def stepper(workload: str, checkout: str | None = None) -> Contender:
    """Make the envs in this fresh process, from the parenv in `checkout` if one is given."""
    if checkout is not None:
        sys.path.insert(0, checkout)
        os.chdir(checkout)  # Workers import from there too.
    import parenv
    from parenv.tools import rates

    assert parenv.__file__.startswith(checkout or ""), f"{checkout} holds no parenv"
    timer = getattr(rates, "VectorThroughput", None) or vars(rates)["VectorRate"]  # its name in older checkouts
    return timer(parenv.make_vec(*WORKLOADS[workload]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("against", metavar="FOLDER", help="the absolute path of another checkout of parenv")
    parser.add_argument("--workloads", nargs="+", default=list(WORKLOADS), choices=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=41)
    parser.add_argument("--seconds", type=float, default=0.1, help="each contender's turn in a round")
    args = parser.parse_args()
    print(hardware())
    for workload in args.workloads:
        contenders = {
            "this checkout": partial(stepper, workload),
            "the other": partial(stepper, workload, args.against),
        }
        report(workload, race(contenders, args.rounds, args.seconds), "the other")


if __name__ == "__main__":
    main()
