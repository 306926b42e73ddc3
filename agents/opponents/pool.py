"""A pool of past checkpoints, for self-play."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch

from parenv.agents.policy import Policy
from parenv.agents.trainee import Trainee


class OpponentPool:
    """A pool keeps copies of an agent's policy from earlier in its training (Bansal et al. 2018).

    The agent's config gives `pool_size`, `pool_every` and `pool_fraction`.

    Attributes:
        policies: The copies, oldest first.
        current: The one that the games which start now are played against.
    """

    def __init__(self, agent: Trainee) -> None:
        self._agent = agent
        self.policies: list[Policy] = []
        self.current: Policy | None = None
        self._added_at = agent.episode_stats.steps
        """The agent's count of steps when the last copy was made."""

    @property
    def fraction(self) -> float:
        """The fraction of games that are played against the pool."""
        return self._agent.config.pool_fraction

    def refresh(self) -> None:
        """Add the policy as it is now if that is due, and draw the opponent for the next games."""
        agent = self._agent
        if not self.policies or agent.episode_stats.steps - self._added_at >= agent.config.pool_every:
            self._added_at = agent.episode_stats.steps
            while len(self.policies) >= agent.config.pool_size:
                del self.policies[self._draw()]
            self.policies.append(snapshot(agent.policy))
        self.current = self.policies[self._draw()]

    def state_dict(self) -> dict[str, Any]:
        """Return the copies' weights, and the count of steps."""
        steps = self._agent.episode_stats.steps - self._added_at
        return {"weights": [policy.state_dict() for policy in self.policies], "steps": steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Put back what `state_dict` gave."""
        self.policies = [snapshot(self._agent.policy, weights) for weights in state["weights"]]
        self._added_at = self._agent.episode_stats.steps - state["steps"]

    def _draw(self) -> int:
        return int(torch.randint(len(self.policies), (), generator=self._agent.generator, device=self._agent.device))


def snapshot(policy: Policy, weights: Mapping[str, Any] | None = None) -> Policy:
    """Return a copy of `policy` that does not learn, with other `weights` if they are given."""
    copy = deepcopy(policy).requires_grad_(False)
    copy.zero_grad()
    if weights is not None:
        copy.load_state_dict(weights)
    return copy
