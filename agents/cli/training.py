"""Takes a job through a run, for `parenv train` and for the examples."""

import contextlib
import shlex
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from parenv.agents.agent import Agent
from parenv.agents.cli.factories import open_agent
from parenv.agents.cli.saved import names_code
from parenv.agents.data.demonstrations import Demonstrations
from parenv.agents.distributed import join
from parenv.agents.gail.agent import GAIL
from parenv.agents.policy import Policy
from parenv.agents.presets import bundled
from parenv.agents.runs.config import RunConfig
from parenv.agents.runs.folder import Folder, new_path
from parenv.agents.runs.job import Job
from parenv.agents.runs.run import Run

USUAL_MINUTES = 2.0


def budgeted(**settings: Any) -> RunConfig:
    if all(settings.get(name) is None for name in ("steps", "episodes", "minutes")):
        settings["minutes"] = USUAL_MINUTES
    return RunConfig(**settings)


def start(
    job: Job, config: RunConfig, out: Path | None, demos: Demonstrations | None = None, policy: Policy | None = None
) -> Run:
    """Returns the run, which Ctrl-C may have interrupted.

    `demos` take the place of the job's file, and `policy` that of new weights.
    """
    if out is not None:
        Folder(out).check_unused()  # now, and not after the envs have started
    if job.agent == "gail" and demos is None:
        if job.demos is None:
            raise ValueError(
                "GAIL needs --demos FILE; make one with `parenv record`, with `parenv play --keyboard`, or from logs "
                "with parenv.agents.from_dataset(...).save(FILE)"
            )
        demos = Demonstrations.load(job.demos)
    with open_agent(job := bundled.filled(job), demos) as agent:
        on_main = agent._ranks.on_main
        run = Run(agent, config, out or on_main(lambda: new_path(job.env)))
        if demos is not None:
            on_main(lambda: _keep(demos, Folder(run.path).demonstrations))
            say(f"Imitating {demos}")
        if policy is None:
            _warm_up(agent, job)
        else:
            agent.policy.load_state_dict(policy.state_dict())
        _see_through(run, job)
    return run


def resume(job: Job, path: Path, changes: dict[str, Any]) -> Run:
    folder = Folder(path)
    with open_agent(job, Demonstrations.load(folder.demonstrations) if job.agent == "gail" else None) as agent:
        run = Run.reopen(agent, path, **changes)
        if run.progress.done == 1:
            say(f"{path} has spent its budget, at {run.progress.steps:,} steps; to go on, give it a larger one.")
            return run
        if not folder.latest.exists():
            _warm_up(agent, job)
        _see_through(run, job)
    return run


def say(text: str) -> None:
    """Once, however many ranks there are."""
    if join().is_main:
        print(text, flush=True)


def _keep(demos: Demonstrations, path: Path) -> None:
    """So that the run can go on without their source."""
    if not (path.exists() and Path(demos._source).resolve() == path.resolve()):
        demos.save(path)


def _warm_up(agent: Agent, job: Job) -> None:
    if isinstance(agent, GAIL) and job.clone_updates:
        say(f"Cloning the expert first, for {job.clone_updates:,} updates; --clone-updates 0 skips it")
        agent.clone(job.clone_updates)


def _see_through(run: Run, job: Job) -> None:
    run._job = job.to_json()
    path = shlex.quote(run.path.as_posix())  # Backslashes would be quoted in a way that Windows' shell does not read.
    env = f" {shlex.quote(job.env)}" if names_code(job.env) else ""
    try:
        with _exiting_on_sigterm():
            run.train()
    except KeyboardInterrupt:
        if run.status != "interrupted":  # it was a second one
            raise
    finally:
        if run.status == "interrupted":
            say(f"Saved a checkpoint. To go on: parenv train{env} --resume {path}")
    if run.status == "plateaued":
        why = f"the mean return has not improved in {run.config.patience:,} episodes"
        say(f"Stopped early: {why}. To go on, resume with --patience None.")
    if run.status != "interrupted":
        say(f"Saved the run. To score it: parenv eval {path}{env and ' --env' + env}")


@contextlib.contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """By an exception, so that the envs close and the terminal gets its cursor back."""
    earlier = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)
