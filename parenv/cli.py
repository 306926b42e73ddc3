"""The `parenv` command. It imports only what the subcommand needs, since loading torch takes seconds."""

import importlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from tyro.conf import Positional, arg

from parenv import flags
from parenv.console import plain_errors
from parenv.options import suggestion
from parenv.tools import target
from parenv.tools.check import check_env

SUMMARY = "Step any Gymnasium or PettingZoo env on every core, and train on the batch."
COMMANDS = {
    "train": "train PPO, C51 or GAIL on an env, or resume a run",
    "eval": "score a run's policy",
    "play": "watch a run's policy play, or play a game at the keyboard",
    "plot": "draw runs' learning curves",
    "check": "find an env's faults, or with no env describe this machine",
    "bench": "find the fastest backend and worker count for an env",
    "record": "keep a trained policy's episodes as demonstrations for GAIL",
    "export": "write a run's policy as an ONNX model",
    "scenes": "list a data set of logged driving scenes",
}
"""Each but `check`, `bench` and `scenes` is the module of its name in `parenv.agents.cli`."""


@dataclass(frozen=True, kw_only=True)
class Check:
    """Find an env's faults. With no env, describe this machine."""

    env: Annotated[Positional[str | None], arg(help=target.ENV_HELP)] = None
    steps: int = 1000
    """The number of steps to play."""
    seed: int = 0
    """The seed of the env and of the random actions."""


@dataclass(frozen=True, kw_only=True)
class Bench:
    """Find the fastest backend and number of workers for an env."""

    env: Annotated[Positional[str], arg(help=target.ENV_HELP)]
    num_envs: int | None = None
    """The number of copies of the env. By default, there are 8 for each core."""
    seconds: float = 1.0
    """How long to time each choice for."""
    max_agents: int | None = None
    """The rows for each world, if possible_agents does not bound them."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    command, *rest = (sys.argv[1:] if argv is None else argv) or [""]
    if command not in COMMANDS:
        usage = "\n".join(
            ["usage: parenv COMMAND [--help]", "", SUMMARY, "", *map("  {0[0]:<8}{0[1]}".format, COMMANDS.items())]
        )
        is_help = command in ("-h", "--help")
        mistake = f"\n\nerror: there is no command {command!r}{suggestion(command, COMMANDS)}" if command else ""
        print(usage if is_help else usage + mistake, file=sys.stdout if is_help else sys.stderr)
        sys.exit(0 if is_help else 2)
    with plain_errors():
        if command == "check":
            return _check(flags.parse(Check, command, rest))
        if command == "bench":
            from parenv.tools.bench import bench

            given = flags.parse(Bench, command, rest)
            for line in bench(given.env, given.num_envs, given.seconds, given.max_agents):
                print(line, flush=True)
        else:
            module = "parenv.envs.scenes.command" if command == "scenes" else f"parenv.agents.cli.{command}"
            importlib.import_module(module).main(rest)
    return 0


def _check(given: Check) -> int:
    if given.env is None:
        from parenv.tools.machine import describe_machine

        print(describe_machine())
        return 0
    report = check_env(target.resolve(given.env), steps=given.steps, seed=given.seed)
    print(report)
    return 0 if report else 1
