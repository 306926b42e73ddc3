"""What the example training scripts share: their flags, and a run from the first update to the saved policy."""

import contextlib
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from parenv.agents.agent import Agent, Progress
from parenv.agents.config import GAILConfig
from parenv.agents.demonstrations import Demonstrations
from parenv.agents.gail import GAIL
from parenv.agents.policy import FILE_NAME
from parenv.agents.sources import record
from parenv.vector import VecEnv

REPORT_SECONDS = 5.0


@dataclass(frozen=True, kw_only=True)
class RunFlags:
    minutes: float | None = None
    """Train for this long. With no budget at all, it is 2."""
    steps: float | None = None
    """Train for this many steps, such as 5e6."""
    seed: int = 0
    device: str = "auto"
    """auto takes CUDA, then MPS, then the CPU."""
    out: Path | None = None
    """The folder for the policy. By default, a new one under runs/."""


@dataclass(frozen=True, kw_only=True)
class ImitationFlags(RunFlags):
    demos: Path | None = None
    """For GAIL: a file from `parenv record`. Without one, the script makes its own demonstrations."""
    clone_updates: int = 2000
    """For GAIL: behaviour cloning before it starts, which the budget does not cover. 0 is none."""
    env_reward_weight: float = 0.0
    """For GAIL: how much of the env's own reward is added to the discriminator's."""

    def check(self, agent: str) -> None:
        """Now, and not after a teacher has trained."""
        if self.out is not None:
            _check_unused(self.out)
        if self.clone_updates < 0:
            raise ValueError(f"--clone-updates must be 0 or more, not {self.clone_updates}")
        if self.demos is not None and agent != "gail":
            raise ValueError("only GAIL learns from --demos; add --agent gail")


def teach(teacher: Agent, envs: VecEnv, flags: RunFlags, episodes: int) -> Demonstrations:
    """Train `teacher` on a budget like the run's own, and record it in `envs`."""
    print(f"There are no --demos, so {teacher.policy.config.AGENT} will first learn enough to give some.", flush=True)
    _report(teacher.train(**_budget(flags)))
    return record(teacher, envs, episodes)


def imitator(envs: VecEnv, demos: Demonstrations | Path, flags: ImitationFlags, **settings: Any) -> GAIL:
    """GAIL, after its warm start."""
    demos = Demonstrations.load(demos) if isinstance(demos, Path) else demos
    config = GAILConfig.tuned(envs, env_reward_weight=flags.env_reward_weight, **settings)
    agent = GAIL(envs, demos, config, seed=flags.seed, device=flags.device)
    print(f"Imitating {demos}", flush=True)
    if flags.clone_updates:
        agent.clone(flags.clone_updates)
    return agent


def train_and_save(agent: Agent, flags: RunFlags, name: str) -> Path:
    """Train, printing progress, until the budget is spent or Ctrl-C is pressed. Returns the policy's folder."""
    updates = agent.train(**_budget(flags))
    out = flags.out or Path("runs") / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    _check_unused(out)
    out.mkdir(parents=True, exist_ok=True)  # now, so that a bad folder does not cost the run
    print(f"Training on {agent.device}. Ctrl-C stops early and keeps the policy.")
    with contextlib.suppress(KeyboardInterrupt):
        _report(updates)
    agent.policy.save(out)
    print(f"Saved the policy. Open it with parenv.agents.load({str(out)!r}).")
    return out


def _report(updates: Iterable[Progress]) -> None:
    next_report = 0.0
    for progress in updates:
        if progress.seconds >= next_report or progress.done == 1:
            print(progress, flush=True)
            next_report = progress.seconds + REPORT_SECONDS


def _check_unused(out: Path) -> None:
    if (out / FILE_NAME).exists():
        raise FileExistsError(f"{out} already holds a policy; choose another --out")


def _budget(flags: RunFlags) -> dict[str, Any]:
    minutes = 2.0 if flags.minutes is None and flags.steps is None else flags.minutes
    return {"steps": None if flags.steps is None else int(flags.steps), "minutes": minutes}
