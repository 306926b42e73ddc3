"""A run's settings."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, get_args

from parenv.agents.progress import Budget
from parenv.options import check_choice, check_count

Display = Literal["auto", "panel", "lines", "none"]
DEFAULT_MINUTES = 2.0


@dataclass(frozen=True, kw_only=True)
class RunConfig(Budget):
    """This holds a run's budget, and how to save and show it. The budget covers the whole run, across resumes."""

    window: int = 100
    """The rolling statistics cover this many of the latest episodes. In a multi-agent env, the default grows to 8
    for each row, so that it spans several episodes of every world."""
    patience: int | None = None
    """Stop early when the rolling mean return, or the evaluations, have not improved for this many episodes."""
    min_improvement: float = 0.01
    """To count as an improvement, a score must exceed its best by this fraction of the best's magnitude."""
    checkpoint_seconds: float = 60.0
    """Save a checkpoint after this many seconds of training."""
    keep_every: int | None = None
    """Also keep a numbered checkpoint, such as step-0000100000.safetensors, after each this many steps."""
    save_replay: bool = False
    """Keep C51's replay buffer in the latest checkpoint."""
    display: Display = "auto"
    """How to show progress. With auto, it is a live panel in a terminal, and plain lines elsewhere."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("window", self.window)
        for name in ("patience", "keep_every"):
            if (count := getattr(self, name)) is not None:
                check_count(name, count)
        for name in ("min_improvement", "checkpoint_seconds"):
            if not (isinstance(value := getattr(self, name), Real) and float(value) >= 0):
                raise ValueError(f"{name} must be a number of 0 or more, not {value!r}")
        check_choice("save_replay", self.save_replay, [False, True])
        check_choice("display", self.display, get_args(Display))


def with_default_budget(**settings: Any) -> RunConfig:
    """Make a `RunConfig` for a command or a script, which trains for two minutes if it is given no budget."""
    if all(settings.get(name) is None for name in ("steps", "episodes", "minutes")):
        settings["minutes"] = DEFAULT_MINUTES
    return RunConfig(**settings)
