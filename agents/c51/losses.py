"""C51's gradient step, by autograd."""

from collections.abc import Sequence

import torch
from torch import Tensor

from parenv.agents.c51.model import QNetwork
from parenv.agents.data.replay import Transitions
from parenv.agents.optim import Descent
from parenv.agents.ppo.losses import mass_beyond, project

TOTALS = ("cross_entropy", "value", "below", "above")
"""Of a batch's targets: their mean, and the mass that is clipped at each edge of the support."""


class QUpdate:
    """Each step adds its batch's means to `totals`."""

    def __init__(self, model: QNetwork, target: QNetwork, double: bool, optimizer: Descent, totals: Tensor) -> None:
        self._model, self._target, self._double, self._optimizer, self._totals = (
            model,
            target,
            double,
            optimizer,
            totals,
        )

    @torch.no_grad()
    def best(self, raw: Sequence[Tensor], legal: Tensor) -> Tensor:
        return self._model.best(self._model(raw), legal)

    def descend(self, batch: Transitions, weights: Tensor) -> Tensor:
        """One step down the weighted cross-entropy. Returns each transition's KL divergence from its target."""
        targets, clipped = self._targets(batch)
        log_probs = _of_actions(self._model(batch.observations), batch.actions).log_softmax(dim=1)
        losses = -(targets * log_probs).sum(dim=1)
        self._optimizer.step((losses * weights).mean())
        self._totals += torch.stack([losses.detach().mean(), targets.mean(dim=0) @ self._model.support, *clipped])
        return losses.detach() + torch.xlogy(targets, targets).sum(dim=1)

    @torch.no_grad()
    def _targets(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        model, logits = self._model, self._target(batch.later)
        best = model.best(model(batch.later) if self._double else logits, batch.later_legal)
        probabilities = _of_actions(logits, best).softmax(dim=1)
        returns = batch.rewards.unsqueeze(1) + batch.discounts.unsqueeze(1) * model.support
        return project(probabilities, returns, model.support), mass_beyond(probabilities, returns, model.support)


def _of_actions(logits: Tensor, actions: Tensor) -> Tensor:
    """From [batch, actions, atoms] to [batch, atoms]."""
    return logits.gather(1, actions.view(-1, 1, 1).expand(-1, 1, logits.shape[2])).squeeze(1)
