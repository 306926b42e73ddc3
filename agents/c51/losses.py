"""The projection of C51's targets onto its support, as pure functions."""

import torch
from torch import Tensor


def project(probs: Tensor, returns: Tensor, support: Tensor) -> Tensor:
    """Split each return's probability between the two atoms beside it (Bellemare et al. 2017, eq. 7).

    `probs`, `returns` and the result are [batch, atoms]. `support` [atoms] is evenly spaced.
    """
    last = len(support) - 1
    position = ((returns - support[0]) * (last / (support[-1] - support[0]))).clamp_(0, last)
    # The atom above is always the next one, so a return that lands on an atom loses no mass.
    below = position.long().clamp_(max=last - 1)
    upper = probs * (position - below)
    return torch.zeros_like(upper).scatter_add_(1, below, probs - upper).scatter_add_(1, below + 1, upper)


def mass_beyond(probs: Tensor, returns: Tensor, support: Tensor) -> Tensor:
    """Return the mean probability that `project` clips at the support's lower edge, and at its upper one, as [2]."""
    slack = 1e-3 * (support[1] - support[0])  # This allows for rounding.
    outside = torch.stack([returns < support[0] - slack, returns > support[-1] + slack])
    return (outside * probs).sum(dim=2).mean(dim=1)


def of_actions(logits: Tensor, action: Tensor) -> Tensor:
    """Pick the logits [batch, atoms] of each sample's `action` [batch] out of `logits` [batch, actions, atoms]."""
    return logits.gather(1, action.view(-1, 1, 1).expand(-1, 1, logits.shape[2])).squeeze(1)
