"""Making a job's agent and taking it through a run, for `parenv train`."""

import contextlib
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from parenv.agents.agent import Agent
from parenv.agents.cli.envs import make_envs, make_network
from parenv.agents.data.demonstrations import Demonstrations
from parenv.agents.data.recording import RECORDING_SEED
from parenv.agents.distributed import call_on_main
from parenv.agents.gail.agent import GAIL
from parenv.agents.policy import Policy
from parenv.agents.runs.config import RunConfig
from parenv.agents.runs.folder import Folder, new_path
from parenv.agents.runs.job import Job
from parenv.agents.runs.logging import Record
from parenv.agents.runs.run import Run
from parenv.agents.runs.terminal import say, train_in_terminal
from parenv.files import FixedPath
from parenv.options import check_count

Logger = Callable[[Record], object] | None
SEED_SPACING = 10**6
"""World i of a run takes the seed + i, so runs whose seeds are this far apart have no env seed in common."""


def start(
    job: Job,
    config: RunConfig,
    out: Path | None,
    demos: Demonstrations | None = None,
    policy: Policy | None = None,
    on_record: Logger = None,
) -> Run:
    """Train a new run, and return it. Ctrl-C may have interrupted it.

    `demos` take the place of the job's file, and `policy` takes that of new weights.
    """
    if out is not None:
        Folder(out).check_unused()  # This is found now, and not after the envs have started.
    if demos is None and job.takes("demonstrations"):
        if job.demos is None:
            raise ValueError(
                "GAIL needs --demos FILE; make one with `parenv record`, with `parenv play --keyboard`, or from logs "
                "with parenv.agents.from_dataset(...).save(FILE)"
            )
        demos = Demonstrations.load(job.demos)
    elif job.demos is not None and not job.takes("demonstrations"):
        raise ValueError(f"{job.agent} takes no demonstrations; drop --demos")
    job = job.with_preset()
    fixed_out = FixedPath(out or "runs")
    with open_agent(job, demos) as agent:
        path = fixed_out.current if out else agent.ranks.on_main(lambda: new_path(job.env, fixed_out.current))
        run = Run(agent, config, path, job=job, on_record=on_record)
        if demos is not None:
            say(f"Imitating {demos}")
        if policy is None:
            _clone(agent, job)
        else:
            agent.policy.load_state_dict(policy.state_dict())
        train_in_terminal(run)
    return run


def start_seeds(job: Job, config: RunConfig, out: Path | None, count: int, on_record: Logger) -> Run:
    """Train `count` runs one after another, in folders seed-N of one folder, and return the last that was trained."""
    check_count("--seeds", count)
    if job.seed + count * SEED_SPACING > RECORDING_SEED:
        problem = f"the runs' seeds would pass {RECORDING_SEED:,}, where those of recording and evaluation begin"
        raise ValueError(f"{problem}; lower --seed or --seeds")
    parent = FixedPath(out or call_on_main(new_path, job.env))
    seeds = range(job.seed, job.seed + count * SEED_SPACING, SEED_SPACING)
    for name in ("", *(f"seed-{seed}" for seed in seeds)):
        Folder(parent.current / name).check_unused()
    for seed in seeds:
        run = start(replace(job, seed=seed), config, parent.current / f"seed-{seed}", on_record=on_record)
        if run.status in ("interrupted", "stopped"):
            if later := [str(each) for each in seeds if each > seed]:
                say(f"The seeds {', '.join(later)} were not started; train each with --seed and --out.")
            return run
    say(f"To draw their mean: parenv plot {shlex.quote(parent.current.as_posix())}")
    return run


def resume(job: Job, path: Path, changes: dict[str, Any], on_record: Logger = None) -> Run:
    """Go on with the run at `path`, with `changes` to its `RunConfig`, and return it."""
    folder = Folder(path)
    demos = Demonstrations.load(folder.demonstrations) if job.takes("demonstrations") else None
    # The run has its own copies of the frozen policies, whose runs may have changed or gone.
    own_copies = tuple(f"{pair.partition('=')[0]}={folder.latest}" for pair in job.frozen)
    with open_agent(replace(job, frozen=own_copies) if folder.latest.exists() else job, demos) as agent:
        run = Run.reopen(agent, folder.path, on_record=on_record, **changes)
        run.job = job
        if run.progress.fraction_done == 1:
            say(f"{path} has spent its budget, at {run.progress.steps:,} steps; to go on, give it a larger one.")
            return run
        if not folder.latest.exists():
            _clone(agent, job)
        train_in_terminal(run)
    return run


@contextlib.contextmanager
def open_agent(job: Job, demos: Demonstrations | None) -> Iterator[Agent]:
    """Make the envs and the agent of a job that has its numbers of envs, and close the envs afterwards."""
    with contextlib.ExitStack() as stack:
        envs = stack.enter_context(make_envs(job, job.num_envs or 1, **job.training_args))
        extras: dict[str, Any] = {} if demos is None else {"demonstrations": demos}
        config = job.config(envs)
        if job.greedy_envs and config.eval_every is not None:
            extras["eval_envs"] = stack.enter_context(make_envs(job.off_cluster, job.greedy_envs))
        if job.network:
            extras["network"] = make_network(job)
        if job.policies:
            extras["policy_mapping"] = job.policy_of
        if job.frozen:
            extras["frozen"] = {name: Path(run).expanduser() for name, _, run in (x.partition("=") for x in job.frozen)}
        for name in [name for name in extras if not job.takes(name)]:
            raise ValueError(f"the constructor of {job.agent} takes no {name}; have it pass **options on to Agent's")
        yield job.algorithm(envs, config=config, seed=job.seed, device=job.device, **extras)


def _clone(agent: Agent, job: Job) -> None:
    if isinstance(agent, GAIL) and job.clone_updates:
        say(f"Cloning the expert first, for {job.clone_updates:,} updates; --clone-updates 0 skips it")
        agent.clone(job.clone_updates)
