"""Deprecated: what earlier copies of the examples import. Today's examples use `parenv.agents` alone."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from parenv.agents.cli.saved import Saved
from parenv.agents.cli.training import start
from parenv.agents.data.demonstrations import Demonstrations
from parenv.agents.distributed import Value, call_on_main, continue_on_main
from parenv.agents.policy import load
from parenv.agents.runs.config import RunConfig
from parenv.agents.runs.folder import Folder, new_path
from parenv.agents.runs.job import Job
from parenv.agents.runs.script_flags import ImitationFlags, RunFlags
from parenv.agents.teacher import record_teacher as teach

__all__ = ["ImitationFlags", "Job", "RunFlags", "Saved", "fine_tune", "in_both_simulators", "new_path", "once"]
__all__ += ["refuse", "teach", "train"]

warnings.warn(f"{__name__} is deprecated; see today's examples, which use parenv.agents", DeprecationWarning, 2)


def train(job: Job, flags: RunFlags, demos: Demonstrations | None = None) -> Saved:
    """Train as `parenv train` does. Afterwards, even after Ctrl-C, rank 0 alone goes on with the script."""
    run = start(flags.apply(job), flags.run_config, flags.out, demos)
    continue_on_main()
    return Saved(run=run.path, env=job.env, device=flags.device)


def fine_tune(first: Saved, job: Job, flags: RunFlags, minutes: float) -> Saved:
    """Go on in the other simulator, with the run's rewards and a tenth of its learning rate, in a folder inside it."""
    policy = load(first.run)
    settings = policy.config.to_dict() | {"learning_rate": 0.1 * policy.config.learning_rate}
    settings |= {name: value for name, value in job.changes.items() if name == "first_ready"}
    rewards = in_both_simulators(first.job().train_args)
    job = replace(job, seed=flags.seed, device=flags.device, changes=settings, train_args=rewards)
    demos = Demonstrations.load(Folder(first.run).demonstrations) if job.agent == "gail" else None
    run = start(job, RunConfig(minutes=minutes), first.run / "fine-tuned", demos, policy)
    return Saved(run=run.path, env=job.env, device=flags.device)


def in_both_simulators(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that MetaDrive and the batched simulator both take."""
    return Job(env="drive", env_args=arguments).in_simulator("metadrive").env_args


def once(work: Callable[[], Value]) -> Value:
    """Do as `call_on_main` does."""
    return call_on_main(work)


def refuse(flags: RunFlags, names: Iterable[str], where: str) -> None:
    """Do as `RunFlags.refuse` does."""
    flags.refuse(names, where)
