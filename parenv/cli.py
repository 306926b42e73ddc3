"""The `parenv` command. It only reads the arguments, and imports the tool that they ask for."""

import argparse
import sys
from collections.abc import Sequence

from parenv.console import plain_errors
from parenv.options import suggestion
from parenv.tools import target

ENV_HELP = f"{target.ENV_HELP} for any Gymnasium or PettingZoo env"
RUN_COMMANDS = {
    "train": "train PPO, C51 or GAIL on an env, or resume a run",
    "eval": "score a run's policy",
    "play": "watch a run's policy play, or play a game at the keyboard",
    "plot": "draw runs' learning curves",
}
"""They read their own flags, which takes torch."""


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    with plain_errors():
        if argv and argv[0] in RUN_COMMANDS:
            from parenv.agents.cli import dispatch

            dispatch(argv[0], argv[1:])
            return 0
        args = _parser(argv).parse_args(argv)
        return args.run(args)


def _parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    summary = "Step any Gymnasium or PettingZoo env on every core, and train on the batch."
    parser = argparse.ArgumentParser("parenv", description=summary)
    commands = parser.add_subparsers(required=True)
    for name, purpose in RUN_COMMANDS.items():
        commands.add_parser(name, help=purpose)

    check = commands.add_parser("check", help="find an env's faults, or with no env describe this machine")
    check.add_argument("env", nargs="?", help=ENV_HELP)
    check.add_argument("--steps", type=int, default=1000, help="how many to play (default: %(default)s)")
    check.add_argument("--seed", type=int, default=0)
    check.set_defaults(run=_check)

    bench = commands.add_parser("bench", help="find the fastest backend and worker count for an env")
    bench.add_argument("env", help=ENV_HELP)
    bench.add_argument("--num-envs", type=int, help="default: 8 for each core")
    bench.add_argument("--seconds", type=float, default=1.0, help="to time each choice for (default: %(default)s)")
    bench.add_argument("--max-agents", type=int, help="rows for each world, if possible_agents does not bound them")
    bench.set_defaults(run=_bench)

    record = commands.add_parser("record", help="keep a trained policy's episodes as demonstrations for GAIL")
    record.add_argument("policy", metavar="RUN", help="the folder that training saved its policy in")
    record.add_argument("env", nargs="?", help=f"by default the run's own, or {ENV_HELP}")
    record.add_argument("--out", required=True, metavar="FILE", help="the file to write, such as expert.safetensors")
    record.add_argument("--episodes", type=int, default=20, help="default: %(default)s")
    record.add_argument("--seed", type=int, help="by default, one that neither training nor evaluation uses")
    record.add_argument("--env-arg", action="append", default=[], metavar="KEY=VALUE", help="one option of the env")
    record.set_defaults(run=_record)

    if argv and (nearest := suggestion(argv[0], commands.choices)) and argv[0] not in commands.choices:
        parser.error(f"there is no command {argv[0]!r}{nearest}")
    return parser


def _check(args: argparse.Namespace) -> int:
    if args.env is None:
        from parenv.tools.machine import describe_machine

        print(describe_machine())
        return 0
    from parenv.tools.check import check_env

    report = check_env(target.resolve(args.env), steps=args.steps, seed=args.seed)
    print(report)
    return 0 if report else 1


def _bench(args: argparse.Namespace) -> int:
    from parenv.tools.bench import bench

    for line in bench(args.env, args.num_envs, args.seconds, args.max_agents):
        print(line, flush=True)
    return 0


def _record(args: argparse.Namespace) -> int:
    from parenv.agents.cli.record import record_run

    print(record_run(args.policy, args.env, args.env_arg, args.episodes, args.seed, args.out))
    return 0
