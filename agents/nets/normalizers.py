"""Running means and variances, for normalising observations and rewards."""

import math

import torch
from torch import Tensor, nn

from parenv.agents.distributed import ALONE, Ranks

LIMIT = 10.0
"""Normalised values are clipped to this many standard deviations."""
MIN_VARIANCE = 1e-8


def weighted_moments(samples: Tensor, valid: Tensor, ranks: Ranks = ALONE) -> tuple[Tensor, Tensor, Tensor]:
    """Return the count, mean and variance of all ranks' `samples` [n, ...] that are `valid` [n].

    No shape depends on `valid`, so a CUDA graph can capture it.
    """
    count = ranks.all_reduce(valid.sum())
    weights, flat = valid / count.clamp(min=1), samples.reshape(len(samples), math.prod(samples.shape[1:]))
    mean = ranks.all_reduce(flat.T.mv(weights))
    variance = ranks.all_reduce((flat - mean).square_().T.mv(weights))
    return count, mean.view(samples.shape[1:]), variance.view(samples.shape[1:])


class RunningMeanStd(nn.Module):
    """This tracks the mean and variance of its samples. They are buffers, so they are saved with a policy."""

    mean: Tensor
    variance: Tensor
    count: Tensor
    ranks = ALONE
    """Each update pools the samples of these ranks."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    def update(self, samples: Tensor, valid: Tensor | None = None) -> None:
        """Add `samples` [n, *shape], or those that are `valid` [n] (Chan, Golub and LeVeque 1979)."""
        if valid is None:
            valid = torch.ones(len(samples), dtype=torch.bool, device=samples.device)
        count, mean, variance = weighted_moments(samples.float(), valid, self.ranks)
        self.count += count
        fraction = count / self.count.clamp(min=1)
        delta = mean - self.mean
        self.mean += fraction * delta
        self.variance.copy_((1 - fraction) * self.variance + fraction * variance + fraction * (1 - fraction) * delta**2)

    def standardize(self, values: Tensor) -> Tensor:
        """Subtract the mean from `values` [n, *shape], and then `rescale` them."""
        return self._rescale_in_place(values - self.mean)

    def rescale(self, values: Tensor) -> Tensor:
        """Divide `values` [n, *shape] by the standard deviation, and clip them to `LIMIT`."""
        return self._rescale_in_place(values.clone())

    def _rescale_in_place(self, values: Tensor) -> Tensor:
        # Working in place matters for images, whose temporary copies cost more than the arithmetic does.
        return values.mul_((self.variance + MIN_VARIANCE).rsqrt()).clamp_(-LIMIT, LIMIT)


def share_normalizers(network: nn.Module, ranks: Ranks) -> None:
    """Make every normaliser in `network` pool the samples of all `ranks`."""
    for module in network.modules():
        if isinstance(module, RunningMeanStd):
            module.ranks = ranks
