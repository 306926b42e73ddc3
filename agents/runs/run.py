"""The one loop that trains any agent, and that people can watch, pause, stop and resume."""

import contextlib
import math
import os
import sys
import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, astuple, fields, replace
from pathlib import Path
from typing import Any, Literal, Self

from parenv.agents.agent import Agent
from parenv.agents.data.demonstrations import Demonstrations
from parenv.agents.evaluator import Measure
from parenv.agents.presets import env_name
from parenv.agents.progress import NOT_STARTED, Budget, Progress
from parenv.agents.runs import checkpoint
from parenv.agents.runs.checkpoint import Checkpoint
from parenv.agents.runs.checkpoint_manager import CheckpointManager
from parenv.agents.runs.config import RunConfig
from parenv.agents.runs.control import Control
from parenv.agents.runs.display import Screen, open_screen
from parenv.agents.runs.folder import Folder, new_path
from parenv.agents.runs.job import Job
from parenv.agents.runs.logging import Record
from parenv.agents.runs.report import Report, Reporter
from parenv.agents.runs.statistics import EarlyStopping, Episode, Statistics, episodes, rolled
from parenv.errors import require_extra
from parenv.options import suggestion

Status = Literal["ready", "training", "paused", "finished", "plateaued", "stopped", "interrupted", "failed"]


class Run:
    """A run trains `agent`, and keeps a folder from which the training can go on.

    Args:
        agent: Any `Agent`.
        config: The budget, and how to keep and show the run.
        out: The folder, which must not hold a run. By default, a new one under runs/.
        on_episode: Called with each episode that ended in an update, after that update.
        on_update: Called next, with the progress. Neither may step the agent's envs.
        on_record: Called with each record of metrics.jsonl as it is written, on rank 0 alone. This is the place for
            another logger, such as `wandb.log`.
        job: How the envs were made, so that `parenv eval`, `play` and `train --resume` can make them again. A run that
            the command resumes has none of your callbacks, schedules or networks.

    Where several ranks train the agent, each makes the run and gets the callbacks, and rank 0 alone keeps the folder.
    """

    def __init__(
        self,
        agent: Agent,
        config: RunConfig,
        out: str | os.PathLike[str] | None = None,
        *,
        on_episode: Callable[[Episode], object] | None = None,
        on_update: Callable[[Progress], object] | None = None,
        on_record: Callable[[Record], object] | None = None,
        job: Job | None = None,
    ) -> None:
        self._set_up(agent, config, on_episode, on_update, on_record)
        name = agent.policy.algorithm_name if job is None else job.env
        self._folder = Folder(agent.ranks.on_main(lambda: new_path(name) if out is None else os.fspath(out)))
        agent.ranks.on_main(self._folder.check_unused)
        self._is_new = True
        self._earlier: dict[str, Any] = {}
        self._origin = {"seed": agent.seed, "env": _env_id(agent), "num_envs": agent.num_worlds}
        self.job = job and job.describing(agent)

    def _set_up(
        self,
        agent: Agent,
        config: RunConfig,
        on_episode: Callable[[Episode], object] | None,
        on_update: Callable[[Progress], object] | None,
        on_record: Callable[[Record], object] | None,
    ) -> None:
        require_extra("train", "filelock", "matplotlib", "rich", "tensorboard")
        if not (isinstance(agent, Agent) and isinstance(config, RunConfig)):
            raise TypeError("a run takes an agent and its settings, as in Run(PPO(envs), RunConfig(minutes=2))")
        self.agent = agent
        self.config = config
        self._on_episode = on_episode
        self._on_update = on_update
        self._on_record = on_record
        self.status: Status = "ready"
        self.progress = NOT_STARTED
        self.statistics = Statistics()
        self._control = Control()
        self._early_stopping = EarlyStopping()
        self._best = -math.inf
        self.measure: Measure = agent._evaluator.measure
        """What picks the best checkpoint, and what `patience` watches."""
        self._episodes_judged = 0
        """The number of episodes when that measure was last taken."""
        self._manager: CheckpointManager | None = None
        self._start: dict[str, Any] | None = checkpoint.new_episodes(agent, 0)
        """How the envs are to begin, or None while they are in play."""
        self._stamp: tuple[int, int] | None = None
        """This identifies the checkpoint that this object last read or wrote."""

    @classmethod
    def reopen(
        cls,
        agent: Agent,
        path: str | os.PathLike[str],
        *,
        on_episode: Callable[[Episode], object] | None = None,
        on_update: Callable[[Progress], object] | None = None,
        on_record: Callable[[Record], object] | None = None,
        **changes: Any,
    ) -> Self:
        """Put the latest checkpoint of the run at `path` into `agent`, which you make as you made the first.

        Wherever the agent's settings were left to the preset, it takes the run's own instead. `changes` are to the
        `RunConfig`. A budget among them takes the place of the whole earlier one.
        """
        self = cls.__new__(cls)
        folder = Folder(path)
        settings = folder.read_settings()
        names = [field.name for field in fields(RunConfig)]
        for name in changes.keys() - set(names):
            raise TypeError(f"a run has no setting {name!r}{suggestion(name, names)}")
        if changes.keys() & (no_budget := dict.fromkeys(field.name for field in fields(Budget))).keys():
            changes = no_budget | changes
        with folder.reading_settings():
            config = RunConfig(**settings["run"])
            job = settings["job"] and Job.from_json(settings["job"])
        self._set_up(agent, replace(config, **changes), on_episode, on_update, on_record)
        if settings["agent"] == agent.policy.algorithm_name:
            with folder.reading_settings():
                own = agent.policy.config.with_saved(settings["config"], agent.envs)
            if own is not agent.policy.config:
                agent._configure(own)
        self._folder = folder
        self.job = job
        self._is_new = False
        self._origin = {key: settings.get(key) for key in ("seed", "env", "num_envs")}
        self._earlier = settings
        self._stamp = folder.stamp()
        if folder.latest.exists() or folder.policy.exists():  # Otherwise it was killed before its first step.
            hint = f"restore it, or copy {folder.best.name} over it to go on from there"
            if not folder.latest.exists():
                raise FileNotFoundError(f"there is no {folder.latest}; {hint}")
            kept = Checkpoint.read(folder.latest, hint)
            kept.put_into(agent, folder.latest)
            self._restore(kept.state["run"], kept.state["start"])
        if len(steps := set(agent.ranks.gather(self.progress.steps))) > 1:
            raise ValueError(f"the ranks' copies of {path} are at the steps {sorted(steps)}; give each rank 0's")
        return self

    @property
    def path(self) -> Path:
        """The run's folder. A change of the working folder does not move it."""
        return self._folder.path

    def pause(self) -> None:
        """After this update, write a checkpoint and wait; `status` is then "paused". Any thread may call it."""
        self._control.pause = True

    def resume(self) -> None:
        """End a pause. Any thread may call it."""
        self._control.pause = False

    def stop(self) -> None:
        """After this update, write a checkpoint and have `train` return. Any thread may call it."""
        self._control.stop = True

    def train(self) -> Progress:
        """Until the budget is spent or it is stopped; `status` says which. Calling it again goes on.

        Ctrl-C, SIGTERM and SIGHUP wait for this update and a checkpoint, and then act as they usually do.
        """
        agent = self.agent
        with contextlib.ExitStack() as stack, self._control.deferring_signals():
            agent.ranks.on_main(lambda: self._claim(stack))
            self._is_new = False
            self.status = "training"
            self._manager = manager = None
            try:
                if agent.ranks.is_main:
                    manager = CheckpointManager(
                        self._folder, self.config, self.progress, self._best, self._checkpoint, self._on_record
                    )
                    manager.by_mean_return = self.measure == "mean_return"
                    self._manager = manager
                    stack.callback(manager.log.close)
                    if not self._folder.policy.exists():
                        manager.save(self.progress)
                display, history = (self.config.display, manager.log.records) if manager else ("none", [])
                with open_screen(
                    display, f"{agent._describe()}, into {self.path}", str(self.path), history, self._control
                ) as screen:
                    self._loop(screen)
            except BaseException as error:
                self.status = "failed"
                if manager and self._folder.latest.exists():
                    error.add_note(
                        f"The last good checkpoint is {self._folder.latest}, of step {manager.saved.steps:,}."
                    )
                raise
            finally:
                self._stamp = self._folder.stamp()
                self._control.stop = self._control.pause = False
                agent.episode_stats.finished = None
        return self.progress

    def _claim(self, lock: contextlib.ExitStack) -> None:
        """Take the folder, if it is as this run left it, and write what it takes to make the agent again."""
        lock.enter_context(self._folder.locked())
        if self._is_new:
            self._folder.check_unused()
        elif self._folder.stamp() not in (None, self._stamp):
            raise FileExistsError(f"{self.path} has moved on since this Run last saw it; go on with Run.reopen")
        demos, kept = getattr(self.agent, "demonstrations", None), self._folder.demonstrations
        if self._is_new and self.job and isinstance(demos, Demonstrations) and demos._file != kept.resolve():
            demos.save(kept)
        policy = self.agent.policy
        settings = {"agent": policy.algorithm_name, "config": policy.config.to_dict(), "run": asdict(self.config)}
        code = {"class": type(self.agent).__name__, "schedules": sorted(self.agent._schedules)}
        for name, new in (code | {"env": _env_id(self.agent) or self._origin["env"]}).items():
            if (old := self._earlier.pop(name, None)) not in (None, new):
                warnings.warn(f"the run goes on with the {name} {new!r}, in place of {old!r}", stacklevel=1)
        self._folder.write_settings({**self._origin, **code, "job": self.job and self.job.to_json(), **settings})

    def _loop(self, screen: Screen) -> None:
        self._reporter = Reporter(self.agent, self.progress)
        self.agent.fraction_done = self.progress.fraction_done
        try:
            checkpoint.begin(self.agent, self._start or checkpoint.new_episodes(self.agent, self.progress.steps))
            self._start = None
            while (status := self._final_status(asked := self._control.agreed(self.agent.ranks))) is None:
                if asked.pause:
                    self._write_all(screen, "paused")
                    self._control.wait(self.agent.ranks)
                    self.status = "training"
                    continue
                self._update()
                if self._manager:
                    self._manager.write_due(self.progress, self._report)
                if screen.is_due(self.progress.seconds) and self.progress.fraction_done < 1:
                    screen.show(self._report())
        except Exception as error:
            self._rescue(error)
            raise
        self._start = checkpoint.current_episodes(self.agent, self.progress.steps)
        self._write_all(screen, status)

    def _update(self) -> None:
        earlier = self.progress
        finished = self.agent.episode_stats.finished = []
        progress = self.agent._next(earlier, self.config, in_run=True)
        if finished:
            window = self.agent.episode_stats.window if self.config.window == RunConfig.window else self.config.window
            self.statistics = rolled(self.statistics, finished, window)
        self.progress = progress = replace(progress, mean_return=self.statistics.mean_return)
        self._judge()
        if self._on_episode is not None:
            for episode in episodes(finished, earlier.episodes):
                self._on_episode(episode)
        if self._on_update is not None:
            self._on_update(progress)

    def _judge(self) -> None:
        """Give the latest score, if there is a new one, to early stopping and to the choice of the best checkpoint."""
        evaluator, manager = self.agent._evaluator, self._manager
        if evaluator.measure != self.measure:  # Scores by another measure cannot be compared with the new ones.
            self.measure, self._early_stopping = evaluator.measure, EarlyStopping()
            if manager:
                # A best checkpoint by the mean return stands until the first evaluation, unless that mean was always 0.
                manager.best = -math.inf if self.measure == "rating" else min(manager.best, -sys.float_info.max)
                manager.by_mean_return = self.measure == "mean_return"
        score = evaluator.score
        if self.measure == "mean_return" and len(self.statistics.returns) >= self.config.window:
            score = self.progress.mean_return
        if score is None:
            return
        self._episodes_judged = self.progress.episodes
        self._early_stopping = self._early_stopping.after(score, self.progress.episodes, self.config.min_improvement)
        if manager and self.measure != "mean_return":
            manager.offer(score)

    def _final_status(self, asked: Control) -> Status | None:
        if asked.caught is not None:
            return "interrupted"
        if self.progress.fraction_done >= 1:
            return "finished"
        best = self._early_stopping
        if best.mean is not None and self._episodes_judged - best.episode >= (self.config.patience or math.inf):
            return "plateaued"
        return "stopped" if asked.stop else None

    def _write_all(self, screen: Screen, status: Status) -> None:
        """Bring the folder and the screen up to date."""
        if self._manager:
            self._manager.write_due(self.progress, self._report, everything=True)
            self._best = self._manager.best
        screen.show(self._report(), status)
        self.agent.ranks.gather(None)  # Once any rank has exited, torchrun ends rank 0, so they wait for it.
        self.status = status

    def _rescue(self, error: Exception) -> None:
        """Save what is sound. A failed env or callback leaves the weights so, but the episodes may be in mid-step."""
        self._start = checkpoint.new_episodes(self.agent, self.progress.steps)
        with contextlib.suppress(OSError, FloatingPointError, TypeError):
            if self._manager and isinstance(error, FloatingPointError):
                self._manager.save_best()
            elif self._manager:
                self._manager.save(self.progress)

    def _report(self) -> Report:
        return self._reporter.report(self.progress, self.statistics)

    def _checkpoint(self, replay: bool) -> Checkpoint:
        now = self.progress
        own = {
            "spent": {"steps": now.steps, "episodes": now.episodes, "seconds": now.seconds},
            "statistics": vars(self.statistics),
            "peak": astuple(self._early_stopping),
            "best": self._manager.best if self._manager else self._best,
            "measure": self.measure,
        }
        start = self._start or checkpoint.current_episodes(self.agent, now.steps)
        return Checkpoint.take(self.agent, own, start, replay)

    def _restore(self, own: dict[str, Any], start: dict[str, Any]) -> None:
        own, self._start = deepcopy((own, start))  # The copies let go of the file.
        self.statistics = Statistics(**own["statistics"])
        self._early_stopping = EarlyStopping(*own["peak"])
        self._best = own["best"]
        self.measure = own.get("measure", "mean_return")
        self._episodes_judged = own["spent"]["episodes"] if self.measure == "mean_return" else 0
        done = self.config.share(**own["spent"])
        self.progress = Progress(**own["spent"], done=done, mean_return=self.statistics.mean_return, losses={})


def _env_id(agent: Agent) -> str | None:
    return getattr(agent.envs.spec, "id", None) or env_name(agent.envs)
