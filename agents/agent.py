"""What the agents share: a policy for each group of rows, and training as a generator with a budget."""

import math
import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch

from parenv.agents.config import Config
from parenv.agents.device import pick_device
from parenv.agents.evaluation import Evaluation
from parenv.agents.model import Spaces
from parenv.agents.networks import Network
from parenv.agents.policy import Policy
from parenv.agents.rows import Tally
from parenv.arguments import seeds_by_world


@dataclass(frozen=True, kw_only=True)
class Progress:
    """How training stands after an update."""

    steps: int
    """Actions that agents have taken, in this call of `train`."""
    seconds: float
    done: float
    """The share of the budget that is spent."""
    episodes: int
    mean_return: float
    """Of the last 100 agents' lives to end, in the env's own rewards. NaN until one has."""
    losses: dict[str, float]
    evaluation: Evaluation | None = None
    """The latest greedy one, where the agent makes them."""

    def __str__(self) -> str:
        speed = f"{self.steps:>12,} steps {self.steps / self.seconds:>9,.0f}/s"
        greedy = f"   greedy {self.evaluation.mean:,.2f}" if self.evaluation else ""
        rest = "".join(f"   {key} {value:.0%}" for key, value in self.losses.items() if key.endswith("_accuracy"))
        return f"{self.done:>4.0%} {self.seconds:>5.0f} s {speed}   mean return {self.mean_return:,.2f}{greedy}{rest}"


class Agent(ABC):
    _tally: Tally

    def __init__(
        self, groups: Mapping[str, Spaces], config: Config, seed: int | None, device: str, network: Network | None
    ) -> None:
        self.device, self._seed = pick_device(device), seeds_by_world(seed, 1)[0]
        weights_seed, self._sampling_seed = np.random.SeedSequence(self._seed).generate_state(2).tolist()
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(weights_seed)
            self.policy = Policy(groups, config, network).to(self.device)
        self._evaluation: Evaluation | None = None

    def act(self, obs: Any, action_mask: Any = None) -> Any:
        """Greedy actions, as `Policy.act` gives them."""
        return self.policy.act(obs, action_mask)

    def train(self, *, steps: int | None = None, minutes: float | None = None) -> Iterator[Progress]:
        """Reset the envs and train until either budget is spent, yielding after each update.

        Nothing happens until you iterate. Stop early by leaving the loop; do not step the envs from inside it.
        """
        if steps is None and minutes is None:
            raise ValueError("give train a budget: steps=, minutes= or both")
        for name, budget in (("steps", steps), ("minutes", minutes)):
            if budget is not None and not (isinstance(budget, Real) and budget > 0):
                raise ValueError(f"{name} must be a positive number, not {budget!r}")
        return self._train(steps or math.inf, 60 * (minutes or math.inf))

    def learn(self, *, steps: int | None = None, minutes: float | None = None) -> Progress:
        """`train`, run to its end."""
        for progress in self.train(steps=steps, minutes=minutes):  # noqa: B007
            pass
        return progress

    @abstractmethod
    def _begin(self, seed: int | None) -> None:
        """Reset the envs."""

    @abstractmethod
    def _advance(self, done: float, learning_rate: float) -> Mapping[str, dict[str, float]]:
        """Gather experience and learn from it, with the share `done` of the budget spent. Gives each group's losses."""

    def _train(self, max_steps: float, max_seconds: float) -> Iterator[Progress]:
        tally, config = self._tally, self.policy.config
        self._begin(self._seed)
        self._seed = None  # a later call goes on to new episodes
        first_step, first_episode, seconds, done = tally.steps, tally.episodes, 0.0, 0.0
        while done < 1:
            start = time.perf_counter()
            by_group = self._advance(done, config.learning_rate * (1 - done * config.anneal))
            losses = {
                f"{group}/{key}" if len(by_group) > 1 else key: loss
                for group, own in by_group.items()
                for key, loss in own.items()
            }
            if not all(map(math.isfinite, losses.values())):
                raise FloatingPointError(f"training has diverged, with the losses {losses}; lower learning_rate")
            seconds += time.perf_counter() - start  # time that the caller takes between updates is not charged
            steps = tally.steps - first_step
            done = min(1.0, max(steps / max_steps, seconds / max_seconds))
            yield Progress(
                steps=steps,
                seconds=seconds,
                done=done,
                episodes=tally.episodes - first_episode,
                mean_return=statistics.fmean(tally.recent_returns) if tally.recent_returns else math.nan,
                losses=losses,
                evaluation=self._evaluation,
            )
