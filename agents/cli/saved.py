"""Opens a saved run, to go on with it or to use its policy."""

import contextlib
import shlex
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from tyro.conf import Positional

from parenv.agents.cli.envs import make_envs, make_network
from parenv.agents.config import AgentConfig
from parenv.agents.io.video import record_video
from parenv.agents.policy import Policy, load
from parenv.agents.presets import find_preset
from parenv.agents.runs.folder import Folder
from parenv.agents.runs.job import Job, names_code
from parenv.flags import Names, Pairs
from parenv.tools.target import ENV_HELP, SHORT_NAMES, keywords, resolve
from parenv.vector import VecEnv


def saved_job(path: Path, env: str | None, usage: str, may_differ: bool = True) -> Job | None:
    """Return the run's job, if it has one. An env that is code to import must be given again, as `env`."""
    folder = Folder(path)
    if (settings := folder.read_settings())["job"] is None:
        return None
    with folder.reading_settings():
        job = Job.from_json(settings["job"])
        needs_env = names_code(job.env)
    if env is None and needs_env:
        again = usage.format(env=job.env, run=path)
        raise ValueError(
            f"{path} names code to import, which a run folder may not do by itself; if you trust it, use: {again}"
        )
    if env is None or SHORT_NAMES.get(env, env) == SHORT_NAMES.get(job.env, job.env):
        return job
    if needs_env and names_code(env):  # It may have been renamed.
        warnings.warn(f"{env} takes the place of the run's {job.env}, with the same arguments", stacklevel=1)
        return replace(job, env=env)
    if not may_differ:
        raise ValueError(f"{path} has env={job.env!r}, which cannot change to {env!r}; keep it, or start a new run")
    if job.preset.family and job.preset.family == find_preset(env).family:
        return replace(job.in_simulator(env), train_args={})
    preset = find_preset(env)
    preprocessing = job.preprocessing if preset.preprocessing == job.preprocessing else "none"
    return replace(
        job, env=env, env_args=preset.env_args.get(job.agent, {}), train_args={}, preprocessing=preprocessing
    )


def with_code(job: Job, path: Path, wrappers: Sequence[str], network: str | None, may_add: bool = True) -> Job:
    """Return a saved job with the wrappers and network that the user named, which must stand in for the run's own."""
    if (job.wrappers and not wrappers) or (job.network and not network):
        again = " ".join(f"{flag} {shlex.quote(name)}" for flag, name in job.code_flags)
        raise ValueError(
            f"{path} names code to import, which a run folder may not do by itself; if you trust it, add {again}"
        )
    if not may_add and (len(wrappers) != len(job.wrappers) or bool(network) != bool(job.network)):
        raise ValueError(
            f"{path} has the wrappers {list(job.wrappers)} and the network {job.network}, which cannot change; keep "
            "them, or start a new run"
        )
    named = replace(job, wrappers=tuple(wrappers), network=network)
    if job.code_flags and named.code_flags != job.code_flags:
        ours, theirs = ([name for _, name in each.code_flags] for each in (named, job))
        warnings.warn(f"{ours} takes the place of the run's {theirs}", stacklevel=1)
    return named


@dataclass(frozen=True, kw_only=True)
class Saved:
    """The flags that name a saved run, and the env to use its policy in."""

    run: Positional[Path]
    """A run's folder, or one of the checkpoints in it."""
    best: bool = False
    """Use the best checkpoint, and not the latest."""
    env: str | None = None
    """By default the run's own. One that is module:factory must be given again."""
    env_arg: Pairs = field(default_factory=list)
    """A change to the env's arguments."""
    agent: str | None = None
    """module:Class, if your own algorithm trained it with a model of its own."""
    wrapper: Names = field(default_factory=list)
    """A wrapper for each env. Those that the run was trained with must be given again."""
    network: str | None = None
    """module:name, if the run was trained with your own network."""
    preprocessing: Literal["none", "atari"] | None = None
    """The env's standard wrappers. By default they are the run's own."""
    device: str = "cpu"
    """Or cuda, mps or auto."""

    def job(self) -> Job:
        """Return the job that makes the envs to play in."""
        folder = Folder(self.run.parent if self.run.is_file() else self.run)
        folder.check_holds(self._file)
        job = saved_job(folder.path, self.env, "--env {env}") if folder.settings.exists() else None
        if job is None and self.env is None:
            name = folder.read_settings().get("env") if folder.settings.exists() else None
            hint = f"it was trained on {name}, made in Python" if name else f"it is {ENV_HELP}"
            raise ValueError(f"{self.run} does not say how to make its env; give --env ({hint})")
        job = job.off_cluster if job else Job(env=self.env or "")
        job = with_code(job, folder.path, self.wrapper, self.network)
        job = replace(job, preprocessing=self.preprocessing or job.preprocessing)
        return replace(job, env_args=job.env_args | keywords(self.env_arg)).with_counts()

    @contextlib.contextmanager
    def open(self, episodes: int, **more: Any) -> Iterator[tuple[Policy, VecEnv]]:
        """Yield the policy, and envs in which to play so many episodes."""
        policy = self.policy()
        with make_envs(job := self.job(), min(episodes, job.num_envs or 1), **more) as envs:
            policy.description.check_spaces(AgentConfig().model_spaces(envs), self.run)
            yield policy, envs

    def policy(self) -> Policy:
        """Load the policy."""
        job = self.job()
        if self.agent is not None:
            resolve(self.agent)  # Importing the class registers it.
        return load(self._file, device=self.device, network=make_network(job))

    def film(self, name: str, steps: int, every: int = 1, **more: Any) -> Path:
        """Record a video in the run's folder. This is a deprecated alias of `parenv.agents.record_video`."""
        warnings.warn("Saved.film is deprecated; use parenv.agents.record_video", DeprecationWarning, stacklevel=2)
        with self.open(1, render_mode="rgb_array", **more) as (policy, envs):
            return record_video(policy, envs, self.run / name, max_steps=steps, every=every)

    @property
    def _file(self) -> Path:
        folder = Folder(self.run)
        return self.run if self.run.is_file() else folder.best if self.best else folder.policy
