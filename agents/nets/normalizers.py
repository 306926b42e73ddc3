"""Running means and variances, for normalising observations and rewards."""

import torch
from torch import Tensor, nn

from parenv.agents.distributed import ALONE, Ranks

LIMIT = 10.0
"""Normalised values are clipped to this many standard deviations."""
LEAST_VARIANCE = 1e-8


def weighted_moments(samples: Tensor, counted: Tensor, ranks: Ranks = ALONE) -> tuple[Tensor, Tensor, Tensor]:
    """The count, mean and variance of all ranks' `samples` [n, ...] that are `counted` [n], in fixed shapes."""
    count = ranks.all_reduce(counted.sum())
    weights = (counted / count.clamp(min=1)).view(-1, *[1] * (samples.ndim - 1))
    mean = ranks.all_reduce((weights * samples).sum(dim=0))
    return count, mean, ranks.all_reduce((weights * (samples - mean).square()).sum(dim=0))


class RunningMeanStd(nn.Module):
    """The mean and variance of everything that it has been shown. They are buffers, so they are saved with a policy."""

    mean: Tensor
    variance: Tensor
    count: Tensor
    ranks = ALONE
    """It is shown what any of them is."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    def update(self, samples: Tensor, counted: Tensor | None = None) -> None:
        """Take in `samples` [n, *shape], or those that are `counted` [n] (Chan, Golub and LeVeque 1979)."""
        if counted is None:
            counted = torch.ones(len(samples), dtype=torch.bool, device=samples.device)
        count, mean, variance = weighted_moments(samples.float(), counted, self.ranks)
        self.count += count
        share, shift = count / self.count.clamp(min=1), mean - self.mean
        self.mean += share * shift
        self.variance.copy_((1 - share) * self.variance + share * variance + share * (1 - share) * shift**2)

    def standardize(self, values: Tensor) -> Tensor:
        return self.rescale(values - self.mean)

    def rescale(self, values: Tensor) -> Tensor:
        return (values * (self.variance + LEAST_VARIANCE).rsqrt()).clamp(-LIMIT, LIMIT)


def share_normalizers(network: nn.Module, ranks: Ranks) -> None:
    for module in network.modules():
        if isinstance(module, RunningMeanStd):
            module.ranks = ranks
