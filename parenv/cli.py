"""The `parenv` command. It only reads the arguments, and imports the tool that they ask for."""

import argparse
import contextlib
import sys
from collections.abc import Iterator, Sequence

from gymnasium.error import Error as GymnasiumError

from parenv.errors import WorkerError

ENV_HELP = "a Gymnasium id, module:id, or module:factory for any Gymnasium or PettingZoo env"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("parenv", description="Step any Gymnasium or PettingZoo env on every core.")
    commands = parser.add_subparsers(required=True)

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
    record.add_argument("env", help=ENV_HELP)
    record.add_argument("--out", required=True, metavar="FILE", help="the file to write, such as expert.safetensors")
    record.add_argument("--episodes", type=int, default=20, help="default: %(default)s")
    record.add_argument("--seed", type=int, help="by default, one that neither training nor evaluation uses")
    record.add_argument("--env-arg", action="append", default=[], metavar="KEY=VALUE", help="one option of the env")
    record.set_defaults(run=_record)

    args = parser.parse_args(argv)
    with plain_errors():
        return args.run(args)


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """End a script with one line, and no traceback, for a mistake in its arguments or for Ctrl-C."""
    try:
        yield
    except (ValueError, OSError, ImportError, MemoryError, FloatingPointError, GymnasiumError, WorkerError) as error:
        sys.exit("\n".join([f"error: {error}", *getattr(error, "__notes__", ())]))
    except KeyboardInterrupt:
        sys.exit(130)


def _check(args: argparse.Namespace) -> int:
    if args.env is None:
        from parenv.tools.machine import describe_machine

        print(describe_machine())
        return 0
    from parenv.tools.check import check_env
    from parenv.tools.target import resolve

    report = check_env(resolve(args.env), steps=args.steps, seed=args.seed)
    print(report)
    return 0 if report else 1


def _bench(args: argparse.Namespace) -> int:
    from parenv.tools.bench import bench

    for line in bench(args.env, args.num_envs, args.seconds, args.max_agents):
        print(line, flush=True)
    return 0


def _record(args: argparse.Namespace) -> int:
    from parenv.agents.commands import record_run
    from parenv.tools.target import keywords, resolve

    print(record_run(args.policy, resolve(args.env), keywords(args.env_arg), args.episodes, args.seed, args.out))
    return 0
