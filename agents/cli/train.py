"""`parenv train`, which takes its settings from the preset, a run, a file and the flags. Each outranks the last."""

import contextlib
from collections.abc import Sequence
from dataclasses import MISSING, dataclass, field, fields, make_dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import tyro
from tyro.conf import Positional

from parenv import flags
from parenv.agents.cli import settings_file
from parenv.agents.cli.envs import make_envs
from parenv.agents.cli.saved import saved_job, with_code
from parenv.agents.cli.training import resume, start, start_seeds
from parenv.agents.config import AgentConfig
from parenv.agents.presets import check_named_preset
from parenv.agents.registry import ALGORITHMS
from parenv.agents.runs.config import RunConfig, with_default_budget
from parenv.agents.runs.folder import Folder
from parenv.agents.runs.job import TABLES, Job, JobOptions, names_code
from parenv.flags import Names, Pairs
from parenv.tools.target import ENV_HELP, keywords, resolve_call

SUMMARY = "Train an agent, for two minutes unless given a budget. With an env, --help shows the defaults that it gets."
MOVABLE = ("device", "num_envs", "backend", "num_workers", "ray_resources", "timeout", "on_error", "greedy_envs")
"""The parts of a job that may change when it is resumed."""
EVAL_ENVS = 2
"""The number of envs for --eval-every, where the preset has none."""


@dataclass(frozen=True, kw_only=True)
class Sources:
    """The flags that decide which other flags there are."""

    agent: Annotated[str, tyro.conf.arg(metavar="{" + ",".join(sorted(ALGORITHMS)) + ",MODULE:CLASS}")] = "ppo"
    """The algorithm. With it, --help shows that algorithm's settings."""
    settings: Path | None = None
    """A TOML file of settings, by these flags' names. A flag outranks it."""
    resume: Path | None = None
    """Go on with the run in this folder."""


@dataclass(frozen=True, kw_only=True)
class Start(Sources):
    """The flags that say what to train on, and where the run goes."""

    env: Annotated[Positional[str], tyro.conf.arg(help=ENV_HELP, help_behavior_hint="")] = ""
    env_arg: Pairs = field(default_factory=list)
    """One of the env's own arguments."""
    train_arg: Pairs = field(default_factory=list)
    """An argument that the env gets in training alone, such as a shaped reward."""
    wrapper: Names = field(default_factory=list)
    """A wrapper for each env. It may have arguments, as in 'gymnasium.wrappers:FrameStackObservation(4)'."""
    preset: str | None = None
    """An alternative to the env's usual preset. Flappy Bird has classic, the small set-up of the first DQNs for it."""
    seeds: int | None = None
    """Train this many runs, one after another, with no env seeds in common. Each gets a folder inside --out."""
    logger: str | None = None
    """module:name of a function that is called with each record of the metrics, as a dictionary."""
    out: Path | None = None
    """The folder for the run. By default, it is a new one under runs/."""


def main(argv: Sequence[str]) -> None:
    """Run the command."""
    words = [word for word in argv if word not in ("-h", "--help")]
    sources = tyro.cli(Sources, prog="parenv train", args=words, return_unknown_args=True)[0]
    from_file = settings_file.read(sources.settings) if sources.settings else {}
    stored = Folder(sources.resume).read_settings() if sources.resume else {}
    named_agent = sources.agent if "agent" in flags.named(words) else from_file.get("agent")
    agent = str(named_agent or _stored_agent(stored, sources.resume))
    kind = Job(agent=agent).algorithm.config_class
    _check_agent_has([*flags.named(words), *from_file], agent, kind)

    given = _gather(words, from_file, sources.settings, kind)
    for_job, for_run, changes = (
        {key: given[key] for key in _hints(each) if key in given} for each in (Job, RunConfig, kind)
    )
    if sources.resume:
        if given.get("preset"):
            raise ValueError("a run keeps the settings that it began with; drop --preset")
        job = _resumed_job(sources.resume, for_job, given.get("out"))
        with Folder(sources.resume).reading_settings():
            saved = vars(kind.from_dict(stored["config"]))
        job = replace(job, changes={name: saved[name] for name in _hints(kind)} | changes)
    else:
        job = replace(Job(agent=agent, changes=changes, variant=given.get("preset")), **for_job)
        if job.env and job.variant is not None:
            check_named_preset(job.env, job.variant, kind.AGENT.lower())

    if len(words) < len(argv):
        _show_help(job, with_default_budget(**stored.get("run", {}) | for_run))
    if not job.env:
        raise ValueError(f"name an env to train on: {ENV_HELP}")
    if "eval_every" in changes and "greedy_envs" not in for_job and not job.with_counts().greedy_envs:
        job = replace(job, greedy_envs=EVAL_ENVS)
    logger = resolve_call(given["logger"], "--logger") if given.get("logger") else None
    if sources.resume and given.get("seeds") is not None:
        raise ValueError("--resume goes on with one run; drop --seeds, and resume each seed's folder")
    if sources.resume:
        run = resume(job, sources.resume, for_run, logger)
    elif given.get("seeds") is not None:
        run = start_seeds(job, with_default_budget(**for_run), given.get("out"), given["seeds"], logger)
    else:
        run = start(job, with_default_budget(**for_run), given.get("out"), on_record=logger)
    if run.status == "interrupted":
        raise KeyboardInterrupt


def _gather(words: Sequence[str], from_file: dict[str, Any], path: Any, kind: type[AgentConfig]) -> dict[str, Any]:
    """Return only the settings that the user gave, since the defaults of the rest depend on the env."""
    own = {
        "out": Path | None,
        "seeds": int | None,
        "logger": str | None,
        "wrapper": tuple[str, ...],
        "preset": str | None,
    }
    hints = {**own, **_hints(Job), **_hints(RunConfig), **_hints(kind)}
    del hints["changes"], hints["variant"], hints["wrappers"]
    given = settings_file.typed(from_file, hints, path)
    values = _parse(words, Start(), JobOptions(), with_default_budget(), kind())
    typed_in = {name: values[name] for name in (*flags.named(words), *(["env"] if values["env"] else []))}
    for table, flag in zip(TABLES, ("env_arg", "train_arg"), strict=True):
        if flag in typed_in:
            typed_in[table] = given.get(table, {}) | keywords(typed_in[flag])
    given |= typed_in
    return given | ({"wrappers": tuple(given["wrapper"])} if "wrapper" in given else {})


def _show_help(job: Job, run: RunConfig) -> None:
    """Print the help, with the values that this command would really use as the defaults, and exit."""
    job = job.with_preset() if job.backend != "ray" else job
    with contextlib.ExitStack() as stack:
        has_settings = job.algorithm.config_class.AGENT.lower() in job.preset.algorithms or not job.env
        local = replace(job.off_cluster, backend="serial", timeout=None, on_error="raise", num_workers=None)
        config = job.config(job.preset if has_settings else stack.enter_context(make_envs(local, 1, **job.train_args)))
    options = JobOptions(**{name: getattr(job, name) for name in _hints(JobOptions)})
    train_args = ", ".join(f"{key}={value}" for key, value in job.train_args.items())
    note = f"\n\nIn training, {job.env} gets the arguments {train_args}." if train_args else ""
    _parse(["--help"], Start(agent=job.agent), options, run, config, note=note)


def _parse(words: Sequence[str], *defaults: Any, note: str = "") -> dict[str, Any]:
    """Read flags into the fields of several dataclasses. Their checks are skipped until all the settings are in."""
    sections = []
    for name, default in zip(("start", "job", "run", "algorithm"), defaults, strict=True):
        kind = type(name, (type(default),), {"__post_init__": lambda _: None, "__doc__": " "})
        values = {each.name: getattr(default, each.name) for each in fields(default)}
        sections.append((name, kind, field(default_factory=partial(kind, **values))))
    known = {each.name for default in defaults for each in fields(default)} - {"env"}
    parsed: Any = flags.parse(make_dataclass("Flags", sections), "train", words, known, description=SUMMARY + note)
    return {key: value for section in reversed(vars(parsed).values()) for key, value in vars(section).items()}


def _stored_agent(stored: dict[str, Any], path: Path | None) -> str:
    agent = str(stored["job"].get("agent", stored["agent"])) if stored.get("job") else "ppo"
    if names_code(agent):
        raise ValueError(
            f"{path} names code to import, which a run folder may not do by itself; if you trust it, add "
            f"--agent {agent}"
        )
    return agent


def _check_agent_has(names: Sequence[str], agent: str, kind: type[AgentConfig]) -> None:
    for each in fields(kind):
        if each.name in {**_hints(Job), **_hints(Start), **_hints(RunConfig)}:
            raise ValueError(f"{agent} has a setting {each.name}, and so does the command; rename the setting")
        if each.default is MISSING and each.default_factory is MISSING:
            raise ValueError(f"the command needs a default for each setting; give {agent}'s {each.name} one")
    for name in set(names) - _hints(kind).keys():
        for other in sorted(ALGORITHMS, reverse=True):
            if name in _hints(ALGORITHMS[other].config_class):
                raise ValueError(f"{agent} has no setting {name}, which is {other}'s; drop it, or add --agent {other}")


def _resumed_job(path: Path, given: dict[str, Any], out: Path | None) -> Job:
    job = saved_job(path, given.pop("env", None), "parenv train {env} --resume {run}", may_differ=False)
    if job is None:
        raise ValueError(f"{path} was started from Python, so only you can make its envs; go on with Run.reopen")
    if out is not None and out.resolve() != path.resolve():
        raise ValueError("a run goes on in its own folder; drop --out, or copy the folder and resume the copy")
    job = with_code(job, path, given.pop("wrappers", ()), given.pop("network", None), may_add=False)
    if names_code(job.agent) and names_code(given["agent"]):  # The class may have moved.
        job = replace(job, agent=given["agent"])
    for name, value in given.items():
        old = getattr(job, name)
        if name not in MOVABLE and (old | value != old if name in TABLES else str(value) != str(old)):
            raise ValueError(
                f"{path} has {name}={old!r}, which cannot change to {value!r}; keep it, or start a new run"
            )
    job = job.off_cluster if given.get("backend", "ray") != "ray" else job
    return replace(job, **{name: given[name] for name in MOVABLE if name in given}).with_counts()


def _hints(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {each.name: hints[each.name] for each in fields(kind)}
