"""The one loop that trains any agent, and that people can watch, pause, stop and resume."""

import contextlib
import math
import os
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import asdict, astuple, fields, replace
from typing import Any, Literal, Self

from parenv.agents.agent import NOT_STARTED, Agent, Budget, Progress
from parenv.agents.runs import checkpoint
from parenv.agents.runs.checkpoint import Checkpoint
from parenv.agents.runs.checkpoint_manager import Bystander, CheckpointManager
from parenv.agents.runs.config import RunConfig
from parenv.agents.runs.control import Control
from parenv.agents.runs.display import Screen, open_screen
from parenv.agents.runs.folder import Folder, new_path
from parenv.agents.runs.report import Report, Reporter
from parenv.agents.runs.statistics import EarlyStopping, Episode, Statistics, episodes, rolled
from parenv.errors import require_extra
from parenv.options import suggestion

Status = Literal["ready", "training", "paused", "finished", "plateaued", "stopped", "interrupted", "failed"]


class Run:
    """Trains `agent`, and keeps a folder from which the training can go on.

    Args:
        agent: PPO, C51 or GAIL.
        config: The budget, and how to keep and show the run.
        out: The folder, which must not hold a run. By default, a new one under runs/.
        on_episode: Called with each episode that ended in an update, after that update.
        on_update: Called next, with the progress. Neither may step the agent's envs.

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
    ) -> None:
        self._set_up(agent, config, on_episode, on_update)
        name, on_main = agent.policy.config.AGENT.lower(), agent._ranks.on_main
        self._folder = Folder(on_main(lambda: new_path(name) if out is None else os.fspath(out)))
        on_main(self._folder.check_unused)
        self.path, self._is_new = self._folder.path, True

    def _set_up(
        self,
        agent: Agent,
        config: RunConfig,
        on_episode: Callable[[Episode], object] | None,
        on_update: Callable[[Progress], object] | None,
    ) -> None:
        require_extra("train", "filelock", "matplotlib", "rich", "tensorboard")
        if not (isinstance(agent, Agent) and isinstance(config, RunConfig)):
            raise TypeError("a run takes an agent and its settings, as in Run(PPO(envs), RunConfig(minutes=2))")
        self.agent, self.config, self._on_episode, self._on_update = agent, config, on_episode, on_update
        self.status: Status = "ready"
        self.progress, self.statistics = NOT_STARTED, Statistics()
        self._control, self._peak, self._best = Control(), EarlyStopping(), -math.inf
        self._job: Mapping[str, Any] | None = None
        """How the command line made the envs."""
        self._start: dict[str, Any] | None = checkpoint.afresh(agent, 0)
        """How the envs are to begin, or None while they are in play."""
        self._stamp: tuple[int, int] | None = None
        """Of the checkpoint that this object last read or wrote."""

    @classmethod
    def reopen(
        cls,
        agent: Agent,
        path: str | os.PathLike[str],
        *,
        on_episode: Callable[[Episode], object] | None = None,
        on_update: Callable[[Progress], object] | None = None,
        **changes: Any,
    ) -> Self:
        """Put the latest checkpoint of the run at `path` into `agent`, which you make as you made the first.

        `changes` are to its `RunConfig`. A budget among them takes the place of the whole earlier one.
        """
        folder, self = Folder(path), cls.__new__(cls)
        settings, names = folder.read_settings(), [field.name for field in fields(RunConfig)]
        for name in changes.keys() - set(names):
            raise TypeError(f"a run has no setting {name!r}{suggestion(name, names)}")
        if changes.keys() & (no_budget := dict.fromkeys(field.name for field in fields(Budget))).keys():
            changes = no_budget | changes
        with folder.reading_settings():
            config = RunConfig(**settings["run"])
        self._set_up(agent, replace(config, **changes), on_episode, on_update)
        self._folder, self.path, self._is_new, self._job = folder, folder.path, False, settings["job"]
        self._stamp = folder.stamp()
        if folder.latest.exists() or folder.policy.exists():  # or else it was killed before its first step
            hint = f"restore it, or copy {folder.best.name} over it to go on from there"
            if not folder.latest.exists():
                raise FileNotFoundError(f"there is no {folder.latest}; {hint}")
            kept = Checkpoint.read(folder.latest, hint)
            kept.put_into(agent, folder.latest)
            self._take_up(kept.state["run"], kept.state["start"])
        if len(steps := set(agent._ranks.gather(self.progress.steps))) > 1:
            raise ValueError(f"the ranks' copies of {path} are at the steps {sorted(steps)}; give each rank 0's")
        return self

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
        agent, ranks = self.agent, self.agent._ranks
        with contextlib.ExitStack() as lock, self._control.deferring_signals():
            ranks.on_main(lambda: self._claim(lock))
            self._is_new, self.status = False, "training"
            keeper: CheckpointManager | None = None
            try:
                if ranks.is_main:
                    keeper = CheckpointManager(self._folder, self.config, self.progress, self._best, self._checkpoint)
                self._keeper = keeper or Bystander(self.progress, self._best)
                if not self._folder.policy.exists():
                    self._keeper.save(self.progress)
                agent._follow_weights()
                heading = f"{agent._describe()}, into {self.path}"
                display, history = (self.config.display, keeper.log.records) if keeper else ("none", [])
                with open_screen(display, heading, str(self.path), history) as screen:
                    self._loop(screen)
            except BaseException as error:
                self.status = "failed"
                if keeper is not None and self._folder.latest.exists():
                    error.add_note(
                        f"The last good checkpoint is {self._folder.latest}, of step {keeper.saved.steps:,}."
                    )
                raise
            finally:
                self._stamp = self._folder.stamp()
                agent._tally.endings, self._control.stop, self._control.pause = None, False, False
        return self.progress

    def _claim(self, lock: contextlib.ExitStack) -> None:
        """Take the folder, if it is as this run left it."""
        lock.enter_context(self._folder.locked())
        if self._is_new:
            self._folder.check_unused()
        elif self._folder.stamp() not in (None, self._stamp):
            raise FileExistsError(f"{self.path} has moved on since this Run last saw it; go on with Run.reopen")
        config = self.agent.policy.config
        settings = {"agent": config.AGENT.lower(), "config": asdict(config), "run": asdict(self.config)}
        self._folder.write_settings({"job": self._job, **settings})

    def _loop(self, screen: Screen) -> None:
        keeper, ranks = self._keeper, self.agent._ranks
        self._reporter = Reporter(self.agent, self.progress)
        try:
            checkpoint.begin(self.agent, self._start or checkpoint.afresh(self.agent, self.progress.steps))
            self._start = None
            while (ending := self._ending(asked := self._control.agreed(ranks))) is None:
                if asked.pause:
                    self._park(screen, "paused")
                    self._control.wait(ranks)
                    self.status = "training"
                    continue
                self._update()
                now = self.progress
                if keeper.record_is_due(now) or keeper.save_is_due(now):
                    keeper.record(self._report())
                if keeper.save_is_due(now):
                    keeper.save(now)
                if keeper.draw_is_due(now):
                    keeper.draw(now)
                if screen.is_due(now.seconds) and now.done < 1:
                    screen.show(self._report())
        except FloatingPointError:
            with contextlib.suppress(OSError):
                keeper.save_best()
            raise
        except Exception as error:
            self._rescue(error)
            raise
        self._start = checkpoint.bookmark(self.agent, self.progress.steps)
        self._park(screen, ending)

    def _update(self) -> None:
        earlier = self.progress
        endings = self.agent._tally.endings = []
        progress = self.agent._next(earlier, self.config)
        if endings:
            self.statistics = rolled(self.statistics, endings, self.config.window)
        self.progress = progress = replace(progress, mean_return=self.statistics.mean_return)
        if len(self.statistics.returns) >= self.config.window:
            self._peak = self._peak.after(progress.mean_return, progress.episodes, self.config.min_improvement)
        if self._on_episode is not None:
            for episode in episodes(endings, earlier.episodes):
                self._on_episode(episode)
        if self._on_update is not None:
            self._on_update(progress)

    def _ending(self, asked: Control) -> Status | None:
        if asked.caught is not None:
            return "interrupted"
        if self.progress.done >= 1:
            return "finished"
        if self._peak.mean is not None and self.progress.episodes - self._peak.episode >= (
            self.config.patience or math.inf
        ):
            return "plateaued"
        return "stopped" if asked.stop else None

    def _park(self, screen: Screen, status: Status) -> None:
        """Bring the folder and the screen up to date."""
        self._keeper.record(report := self._report())
        self._keeper.save(self.progress)
        self._keeper.draw(self.progress)
        self._best = self._keeper.best
        screen.show(report, status)
        self.agent._ranks.gather(None)  # once any rank has exited, torchrun ends the lead
        self.status = status

    def _rescue(self, error: Exception) -> None:
        """A failed env or callback leaves the weights sound, though the episodes may be half-way through a step."""
        self._start = checkpoint.afresh(self.agent, self.progress.steps)
        with contextlib.suppress(OSError, FloatingPointError):
            self._keeper.save(self.progress)

    def _report(self) -> Report:
        return self._reporter.report(self.progress, self.statistics)

    def _checkpoint(self, replay: bool) -> Checkpoint:
        now = self.progress
        own = {
            "spent": {"steps": now.steps, "episodes": now.episodes, "seconds": now.seconds},
            "statistics": vars(self.statistics),
            "peak": astuple(self._peak),
            "best": self._keeper.best,
        }
        return Checkpoint.take(self.agent, own, self._start or checkpoint.bookmark(self.agent, now.steps), replay)

    def _take_up(self, own: dict[str, Any], start: dict[str, Any]) -> None:
        own, self._start = deepcopy((own, start))  # so as to let go of the file
        self.statistics, self._peak, self._best = (
            Statistics(**own["statistics"]),
            EarlyStopping(*own["peak"]),
            own["best"],
        )
        done = self.config.share(**own["spent"])
        self.progress = Progress(**own["spent"], done=done, mean_return=self.statistics.mean_return, losses={})
