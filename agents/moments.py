"""Running means and variances, for normalising observations and rewards."""

import torch
from torch import Tensor, nn

LIMIT = 10.0
"""Normalised values are clipped to this many standard deviations."""


class Moments(nn.Module):
    """The mean and variance of everything that it has been shown. They are buffers, so they are saved with a policy."""

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    def update(self, samples: Tensor) -> None:
        """Take in `samples` [n, *shape] (Chan, Golub and LeVeque 1979)."""
        if not len(samples):
            return
        variance, mean = torch.var_mean(samples.float(), dim=0, correction=0)
        self.count += len(samples)
        share, shift = len(samples) / self.count, mean - self.mean
        self.mean += share * shift
        self.variance.copy_((1 - share) * self.variance + share * variance + share * (1 - share) * shift**2)

    def standardise(self, values: Tensor) -> Tensor:
        return self.rescale(values - self.mean)

    def rescale(self, values: Tensor) -> Tensor:
        return (values * (self.variance + 1e-8).rsqrt()).clamp(-LIMIT, LIMIT)
