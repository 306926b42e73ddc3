"""A training budget, and the report of how far training has got through it."""

import math
from dataclasses import dataclass, field
from numbers import Real

from parenv.agents.evaluation import Evaluation


@dataclass(frozen=True, kw_only=True)
class Progress:
    """A report of how training stands after an update."""

    steps: int
    """The actions that agents have taken, in this call of `train` or in the whole of a `Run`."""
    seconds: float
    """The time spent training."""
    done: float
    """The fraction of the budget that is spent. `fraction_done` is the same number."""
    episodes: int
    """The episodes that have ended. In a multi-agent env, each agent has its own."""
    mean_return: float
    """The mean return of the last 100 episodes, or in a multi-agent env of 8 for each row if that is more. It is in
    the env's own rewards, and is NaN until an episode has ended."""
    returns: dict[str, float] = field(default_factory=dict)
    """The same mean for each policy or group, if there are several. `mean_return` is over those that learn."""
    losses: dict[str, float]
    """The latest mean of everything that was given to `Agent.log_losses`."""
    metrics: dict[str, float] = field(default_factory=dict)
    """The latest mean of everything that was given to `Agent.log`, and the values of scheduled settings."""
    evaluation: Evaluation | None = None
    """The latest evaluation, if the agent has `eval_envs`."""
    rating: float | None = None
    """In a run of a zero-sum game, this adds up the margins by which the policy has beaten its earlier best selves."""

    @property
    def fraction_done(self) -> float:
        """The fraction of the budget that is spent, from 0 to 1."""
        return self.done

    def __str__(self) -> str:
        speed = f"{self.steps:>12,} steps {self.steps / (self.seconds or math.inf):>9,.0f}/s"
        scores = "".join(f"   {name} {value:,.2f}" for name, value in self.returns.items())
        scores += f"   evaluation {self.evaluation.mean:,.2f}" if self.evaluation else ""
        scores += "" if self.rating is None else f"   rating {self.rating:,.2f}"
        rest = "".join(f"   {key} {value:.0%}" for key, value in self.losses.items() if key.endswith("_accuracy"))
        rest += "".join(f"   {key} {value:.3g}" for key, value in self.metrics.items())
        returns = "no episode has ended" if math.isnan(self.mean_return) else f"mean return {self.mean_return:,.2f}"
        return f"{self.done:>4.0%} {self.seconds:>5.0f} s {speed}   {returns}{scores}{rest}"


NOT_STARTED = Progress(steps=0, seconds=0.0, done=0.0, episodes=0, mean_return=math.nan, losses={})


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The limits on training, which ends when it reaches any of them."""

    steps: float | None = None
    """Train for this many steps, such as 5e6. A step is one agent's action."""
    episodes: float | None = None
    """Train until this many episodes have ended. With several agents, each agent's episode counts."""
    minutes: float | None = None
    """Train for this long."""

    def __post_init__(self) -> None:
        if self.steps is None and self.episodes is None and self.minutes is None:
            raise ValueError("give train a budget: steps=, episodes= or minutes=")
        for name in ("steps", "episodes", "minutes"):
            if (limit := getattr(self, name)) is not None and not (isinstance(limit, Real) and float(limit) > 0):
                raise ValueError(f"{name} must be a positive number, not {limit!r}")

    def share(self, steps: int, episodes: int, seconds: float) -> float:
        """Return the fraction of the budget that this much training spends, up to 1."""
        pairs = (steps, self.steps), (episodes, self.episodes), (seconds / 60, self.minutes)
        return min(1.0, max(spent / limit for spent, limit in pairs if limit is not None))
