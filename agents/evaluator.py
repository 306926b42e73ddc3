"""The evaluations that an agent makes as it trains, by which a run picks its best checkpoint."""

import math
from typing import Any, Literal

import numpy as np
import torch

from parenv.agents.evaluation import UNSEEN_SEED, evaluate
from parenv.agents.opponents.match import head_to_head
from parenv.agents.opponents.pool import snapshot
from parenv.agents.policy import Policy
from parenv.agents.trainee import Trainee

Measure = Literal["mean_return", "evaluation", "rating"]
EVALUATION_SEED = UNSEEN_SEED // 2
"""Evaluations during training use this seed, so that `evaluate`'s own seeds stay unseen."""
FRESH_SEEDS = 10**8
"""New episodes in the middle of a run take a seed below this, apart from those of recording and evaluation."""
EVALUATIONS = 20
"""Without `eval_every`, there are this many over the budget."""
MATCH_FRACTION, MAX_GAMES = 0.1, 1000
"""A match takes about this fraction of the steps that training took since the last one, and at most this many games."""


class Evaluator:
    """An evaluator scores the policy on the agent's `eval_envs`, and rates it in a zero-sum game.

    There, the mean return says nothing of how good the policy is. So it plays the best policy so far, and takes
    its place by winning with 95% confidence (after Silver et al. 2017).

    Attributes:
        score: The latest update's result by `measure`, or None if no evaluation was due.
        rating: The margin of the latest match, plus those by which each best policy beat the one before it.
    """

    def __init__(self, agent: Trainee) -> None:
        self._agent = agent
        self.score: float | None = None
        self.rating: float | None = None
        self._is_zero_sum = False
        self._best: Policy | None = None
        self._best_rating = 0.0
        self._steps_at_match = 0

    @property
    def measure(self) -> Measure:
        """What a run judges the policy by."""
        if self._is_zero_sum:
            return "rating"
        return "mean_return" if self._agent.eval_envs is None else "evaluation"

    def is_due(self, steps: tuple[int, int], fractions: tuple[float, float], in_run: bool) -> bool:
        """Tell whether an evaluation fell due in an update. `steps` and `fractions` are from before and after it.

        Only a run has matches, and a last evaluation at its end.
        """
        agent, config = self._agent, self._agent.config
        self.score = None
        if in_run and not (self._is_zero_sum or agent.policy.frozen) and agent.envs.num_envs > agent.num_worlds:
            self._is_zero_sum = any(agent.ranks.gather(agent.episode_stats.zero_sum.verdict))
        every = config.eval_every
        before, after = [each // every for each in steps] if every else [each * EVALUATIONS // 1 for each in fractions]
        return before != after or (in_run and fractions[1] == 1)

    def evaluate(self, steps: int, in_run: bool) -> None:
        """Set `score`, if there is anything to evaluate by, after so many `steps` of training."""
        agent, config = self._agent, self._agent.config
        if agent.eval_envs is not None:
            options: dict[str, Any] = {"max_steps": config.eval_max_steps, "deterministic": config.eval_deterministic}
            own = evaluate(agent.policy, agent.eval_envs, config.eval_episodes, seed=EVALUATION_SEED, **options)
            agent.evaluation = result = agent.ranks.gather(own)[0]
            learners = [returns for name, returns in result.by_policy.items() if name not in agent.policy.frozen]
            self.score = float(np.concatenate(learners).mean()) if learners else -math.inf
        if in_run and self.measure == "rating":
            self.score = self._challenge(steps)
        if self.score is not None:
            agent.episode_stats.lap("evaluation")

    def _challenge(self, steps: int) -> float:
        """Play the best policy so far. Return the new best rating, or minus infinity if that policy keeps its place."""
        agent, config, stats = self._agent, self._agent.config, self._agent.episode_stats
        margin, has_won = 0.0, True
        if self._best is not None:
            steps_per_game = stats.steps / max(1, stats.episodes) * agent.envs.num_envs / agent.num_worlds
            games = min(MAX_GAMES, int(MATCH_FRACTION * (steps - self._steps_at_match) / max(1, steps_per_game)))
            envs, seed = agent.eval_envs or agent.envs, EVALUATION_SEED + steps % FRESH_SEEDS
            own = head_to_head(
                agent.policy,
                self._best,
                envs,
                max(games, config.eval_episodes),
                seed=seed,
                max_steps=config.eval_max_steps,
            )
            match = agent.ranks.gather(own)[0]
            margin, has_won = match.margin, match.margin > match.interval
            if envs is agent.envs:
                fresh = torch.randint(FRESH_SEEDS, (), generator=agent.generator, device=agent.device)
                agent.reset(agent.ranks.gather(int(fresh))[0])
        self._steps_at_match = steps
        self.rating = self._best_rating + margin
        if not has_won:
            return -math.inf
        self._best, self._best_rating = snapshot(agent.policy), self.rating
        return self.rating

    def state_dict(self) -> dict[str, Any]:
        """Return what a resumed run needs to go on rating the policy."""
        best = None if self._best is None else self._best.state_dict()
        return {"zero_sum": self._is_zero_sum, "best": best, "rating": self._best_rating, "steps": self._steps_at_match}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Put back what `state_dict` gave."""
        self._is_zero_sum = state["zero_sum"]
        self._best = None if state["best"] is None else snapshot(self._agent.policy, state["best"])
        self._best_rating = state["rating"]
        self._steps_at_match = state["steps"]
