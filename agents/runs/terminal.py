"""Training a run as a command does, for a person at a terminal."""

import contextlib
import shlex
import signal
import sys

from parenv.agents.device import tensor_float_32
from parenv.agents.distributed import join
from parenv.agents.runs.job import names_code
from parenv.agents.runs.run import Run


def train_in_terminal(run: Run) -> None:
    """Train a run as `parenv train` does, and then print how to evaluate or resume it.

    Ctrl-C saves a checkpoint and returns, with `run.status` set to "interrupted". SIGTERM saves one and exits. With
    graphs on a GPU, matrix products use TF32 meanwhile.

    Args:
        run: A new or a reopened run. Call this from the main thread, which is the one that receives signals.
    """
    path = shlex.quote(run.path.as_posix())  # Backslashes would be quoted in a way that Windows' shell does not read.
    # The commands import the user's modules only if they are named again.
    env = f" {shlex.quote(run.job.env)}" if run.job and names_code(run.job.env) else ""
    agent = f" --agent {shlex.quote(run.job.agent)}" if run.job and names_code(run.job.agent) else ""
    agent += "".join(f" {flag} {shlex.quote(name)}" for flag, name in (run.job.code_flags if run.job else ()))
    with contextlib.ExitStack() as stack:
        # SIGTERM exits by an exception, so that the envs close and the terminal gets its cursor back.
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, lambda n, _: sys.exit(128 + n)))
        if run.agent.config.graphs and run.agent.device.type == "cuda":
            stack.enter_context(tensor_float_32())
        try:
            run.train()
        except KeyboardInterrupt:
            if run.status != "interrupted":  # This was a second Ctrl-C.
                raise
        finally:
            if run.status in ("interrupted", "stopped"):
                command = f"parenv train{env}{agent} --resume {path}"
                say(f"Saved a checkpoint. To go on: {command if run.job else 'Run.reopen'}")
    if run.status == "plateaued":
        why = f"the {run.measure.replace('_', ' ')} has not improved in {run.config.patience:,} episodes"
        say(f"Stopped early: {why}. To go on, resume with --patience None.")
    if run.status != "interrupted":
        env_flag = (f" --env{env}" if env else "") if run.job else " --env ENV"
        say(f"Saved the run. To score it: parenv eval {path}{env_flag}{agent}")


def say(text: str) -> None:
    """Print once, however many ranks there are."""
    if join().is_main:
        print(text, flush=True)
