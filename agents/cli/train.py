"""`parenv train`: gathers the settings from a run, a file and the flags, in that order of rising rank."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, make_dataclass, replace
from pathlib import Path
from typing import Annotated, Any, get_args, get_type_hints

import tyro
from tyro.conf import Positional

from parenv.agents.cli import flags, settings_file
from parenv.agents.cli.flags import Pairs
from parenv.agents.cli.saved import saved_job
from parenv.agents.cli.training import budgeted, resume, start
from parenv.agents.config import AgentConfig
from parenv.agents.io.policy_file import KINDS
from parenv.agents.presets import bundled
from parenv.agents.runs.config import RunConfig
from parenv.agents.runs.folder import Folder
from parenv.agents.runs.job import TABLES, AgentName, Job
from parenv.options import check_choice
from parenv.tools.target import ENV_HELP, keywords

SUMMARY = "Train an agent, for two minutes unless given a budget. The run's settings.json has the values that it took."
MOVABLE = ("device", "num_envs", "backend", "num_workers", "ray_resources", "timeout", "on_error", "greedy_envs")
"""Those of a job's settings that may change when it is resumed."""


@dataclass(frozen=True, kw_only=True)
class Start:
    env: Annotated[Positional[str], tyro.conf.arg(help=ENV_HELP, help_behavior_hint="")] = ""
    env_arg: Pairs = field(default_factory=list)
    """One of the env's own arguments."""
    train_arg: Pairs = field(default_factory=list)
    """One that it gets in training alone, such as a shaped reward."""
    out: Path | None = None
    """The folder for the run. By default, a new one under runs/."""
    settings: Path | None = None
    """A TOML file of settings, by these flags' names. A flag outranks it."""
    resume: Path | None = None
    """Go on with the run in this folder."""


def main(argv: Sequence[str]) -> None:
    early = _early_flags(argv)
    from_file = settings_file.read(early.settings) if early.settings else {}
    stored = Folder(early.resume).read_settings() if early.resume else {}
    check_choice(
        "agent", agent := early.agent or from_file.get("agent", stored.get("agent", "ppo")), get_args(AgentName)
    )
    kind = KINDS[agent].config
    _check_agent_has([*flags.named(argv), *from_file], agent)
    hints = {"out": Path | None, **_hints(Job), **_hints(RunConfig), **_hints(kind)}
    del hints["changes"]

    given = settings_file.typed(from_file, hints, early.settings)
    typed_in = _from_flags(argv, kind)
    for table, flag in zip(TABLES, ("env_arg", "train_arg"), strict=True):
        if flag in typed_in:
            typed_in[table] = given.get(table, {}) | keywords(typed_in[flag])
    given |= typed_in
    for_job, for_run, changes = (
        {key: given[key] for key in _hints(each) if key in given} for each in (Job, RunConfig, kind)
    )

    if early.resume:
        job = _resumed_job(early.resume, for_job, given.get("out"))
        run = resume(replace(job, changes=job.changes | changes), early.resume, for_run)
    elif "env" in for_job:
        run = start(Job(**for_job, changes=changes), budgeted(**for_run), given.get("out"))
    else:
        raise ValueError(f"name an env to train on: {ENV_HELP}")
    if run.status == "interrupted":
        raise KeyboardInterrupt


def _early_flags(argv: Sequence[str]) -> argparse.Namespace:
    """Those that decide which others there are."""
    parser = argparse.ArgumentParser("parenv train", usage=argparse.SUPPRESS, add_help=False, allow_abbrev=False)
    for name, kind in (("--agent", str), ("--settings", Path), ("--resume", Path)):
        parser.add_argument(name, type=kind)
    return parser.parse_known_args(argv)[0]


def _from_flags(argv: Sequence[str], kind: type[AgentConfig]) -> dict[str, Any]:
    """Only those that were typed, since the rest depend on the env."""
    known = bundled.find(argv[0]) if argv else None
    shown = {"start": Start(), "job": Job(), "run": budgeted(), "agent": kind.tuned(known and known.tuned_as)}
    whole = make_dataclass("Flags", [_unchecked(name, default) for name, default in shown.items()])
    flags.check_named(argv, {key for each in shown.values() for key in vars(each)} - {"env", "changes", *TABLES})
    parsed: Any = flags.parse(whole, "train", argv, description=SUMMARY)
    values = {key: value for name in reversed(shown) for key, value in vars(getattr(parsed, name)).items()}
    return {name: values[name] for name in (*flags.named(argv), *(["env"] if values["env"] else []))}


def _unchecked(name: str, default: Any) -> tuple[str, type, Any]:
    """A field of `default`'s type, less the checks, which are for the settings once all are in."""
    kind = type(name, (type(default),), {"__post_init__": lambda _: None, "__doc__": " "})
    return name, kind, field(default_factory=lambda: kind(**vars(default)))


def _check_agent_has(names: Sequence[str], agent: str) -> None:
    for name in names:
        owners = [other for other, kind in KINDS.items() if name in _hints(kind.config)]
        if owners and agent not in owners:
            raise ValueError(
                f"{agent} has no setting {name}, which is {owners[0]}'s; drop it, or add --agent {owners[0]}"
            )


def _resumed_job(path: Path, given: dict[str, Any], out: Path | None) -> Job:
    job = saved_job(path, given.pop("env", None), "parenv train {env} --resume {run}", may_differ=False)
    if job is None:
        raise ValueError(f"{path} was started from Python, so only you can make its envs; go on with Run.reopen")
    if out is not None and out.resolve() != path.resolve():
        raise ValueError("a run goes on in its own folder; drop --out, or copy the folder and resume the copy")
    for name, value in given.items():
        old = getattr(job, name)
        if name not in MOVABLE and (old | value != old if name in TABLES else str(value) != str(old)):
            raise ValueError(
                f"{path} has {name}={old!r}, which cannot change to {value!r}; keep it, or start a new run"
            )
    job = job.at_home if given.get("backend", "ray") != "ray" else job
    return bundled.filled(replace(job, **{name: given[name] for name in MOVABLE if name in given}))


def _hints(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {each.name: hints[each.name] for each in fields(kind)}
