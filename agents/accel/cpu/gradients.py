"""The gradients that the backward passes fill, and Adam's step on them."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Adam

from parenv.agents.distributed import Ranks
from parenv.agents.jit import kernel

Grads = dict[Tensor, np.ndarray]
"""The gradient of each parameter."""


class Gradients:
    """Keeps a gradient of an optimizer's parameters for each shard of a batch.

    Attributes:
        shards: The arrays that each shard's backward pass fills.
    """

    def __init__(self, optimizer: Adam, ranks: Ranks, num_shards: int) -> None:
        self._optimizer = optimizer
        self._ranks = ranks
        parameters = optimizer.param_groups[0]["params"]
        edges = [0, *accumulate(each.numel() for each in parameters)]
        self._flat = np.zeros((num_shards, edges[-1]), np.float32)
        spans = dict(zip(parameters, (slice(*ends) for ends in pairwise(edges)), strict=True))
        self.shards: list[Grads] = [
            {parameter: flat[span].reshape(parameter.shape) for parameter, span in spans.items()} for flat in self._flat
        ]
        self._views: list[list[np.ndarray]] = []
        for parameter, span in spans.items():
            state = optimizer.state[parameter]
            tensors = parameter.detach(), state["exp_avg"], state["exp_avg_sq"], state["step"]
            self._views.append([self._flat[0, span], *(tensor.view(-1).numpy() for tensor in tensors)])

    def step(self, sizes: Sequence[int], max_norm: float) -> None:
        """Average the gradients of shards of these `sizes` and of all ranks, clip their norm, and take Adam's step."""
        if len(sizes) > 1:
            _average_into_first(self._flat, np.array(sizes, np.float32) / sum(sizes))
        if self._ranks.is_distributed:
            self._ranks.average([torch.from_numpy(self._flat[0])], sum(sizes))
        group = self._optimizer.param_groups[0]
        scale = min(max_norm / (_norm(self._flat[0]) + 1e-6), 1.0) * (-1 if group["maximize"] else 1)
        settings = tuple(map(float, (scale, group["lr"], *group["betas"], group["eps"], group["weight_decay"])))
        # Torch's own step would spend several times as long on calling its kernel.
        for grads, weights, means, squares, step in self._views:
            _adam_step(grads, weights, means, squares, step, settings)


@kernel
def _average_into_first(grads: np.ndarray, weights: np.ndarray) -> None:
    total = grads[0]
    total *= weights[0]
    for shard in range(1, len(weights)):
        own = grads[shard]
        for index in range(len(total)):
            total[index] += weights[shard] * own[index]


@kernel
def _norm(grads: np.ndarray) -> float:
    total = 0.0
    for index in range(len(grads)):
        total += grads[index] * grads[index]
    return math.sqrt(total)


@kernel
def _adam_step(
    grads: np.ndarray, weights: np.ndarray, means: np.ndarray, squares: np.ndarray, step: np.ndarray, settings: Any
) -> None:
    """Do as `torch.optim.Adam` does for one parameter, whose gradient is first multiplied by `scale`."""
    scale, lr, beta1, beta2, eps, weight_decay = settings
    step[0] += 1
    step_size, correction = np.float32(lr / (1 - beta1 ** step[0])), np.float32(1 / (1 - beta2 ** step[0]))
    for index in range(len(grads)):
        grad = np.float32(scale) * grads[index] + np.float32(weight_decay) * weights[index]
        mean = means[index] + np.float32(1 - beta1) * (grad - means[index])
        square = np.float32(beta2) * squares[index] + np.float32(1 - beta2) * grad * grad
        # A dead unit's moments would decay into subnormal numbers, which are slow.
        means[index] = np.float32(0) if abs(mean) < np.float32(1e-30) else mean
        squares[index] = np.float32(0) if square < np.float32(1e-30) else square
        weights[index] -= step_size * mean / (np.sqrt(square * correction) + np.float32(eps))
