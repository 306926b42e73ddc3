"""What the example training scripts share: their flags, and a run from the first update to the saved policy."""

import contextlib
import time
from dataclasses import dataclass
from pathlib import Path

from parenv.agents.agent import Agent
from parenv.agents.policy import FILE_NAME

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


def train_and_save(agent: Agent, flags: RunFlags, name: str) -> Path:
    """Train, printing progress, until the budget is spent or Ctrl-C is pressed. Returns the policy's folder."""
    minutes = 2.0 if flags.minutes is None and flags.steps is None else flags.minutes
    updates = agent.train(steps=None if flags.steps is None else int(flags.steps), minutes=minutes)
    out = flags.out or Path("runs") / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    if (out / FILE_NAME).exists():
        raise FileExistsError(f"{out} already holds a policy; choose another --out")
    out.mkdir(parents=True, exist_ok=True)  # now, so that a bad folder does not cost the run
    print(f"Training on {agent.device}. Ctrl-C stops early and keeps the policy.")
    next_report = 0.0
    with contextlib.suppress(KeyboardInterrupt):
        for progress in updates:
            if progress.seconds >= next_report or progress.done == 1:
                print(progress, flush=True)
                next_report = progress.seconds + REPORT_SECONDS
    agent.policy.save(out)
    print(f"Saved the policy. Open it with parenv.agents.load({str(out)!r}).")
    return out
