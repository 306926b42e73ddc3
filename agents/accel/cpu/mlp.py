"""A built-in MLP's forward and backward passes, and Adam's step, with no autograd."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from parenv.agents.accel.cpu.products import product
from parenv.agents.jit import kernel
from parenv.agents.nets.torsos import Torso
from parenv.agents.optim import BETAS, Descent

LINEAR, RELU, TANH = range(3)


def is_plain(model: Any, *trunks: nn.Module | None) -> bool:
    """Whether these passes would do all that autograd would."""
    parameters_suit = all(each.is_cpu and each.requires_grad and each.is_contiguous() for each in model.parameters())
    trunks_suit = all(trunk is None or (isinstance(trunk, Torso) and trunk.is_mlp) for trunk in trunks)
    return parameters_suit and trunks_suit and not model.in_bfloat16


class Slopes:
    """The gradient of each of an optimiser's parameters, in one array."""

    def __init__(self, optimizer: Descent) -> None:
        self._optimizer, parameters = optimizer, optimizer.parameters
        ends = np.cumsum([each.numel() for each in parameters])
        self._flat, self._steps = np.zeros(ends[-1], np.float32), optimizer.steps.numpy()
        parts = np.split(self._flat, ends[:-1])
        self.of = {each: part.reshape(each.shape) for each, part in zip(parameters, parts, strict=True)}
        self._arrays = [
            [part, *(tensor.detach().view(-1).numpy() for tensor in (each, own["exp_avg"], own["exp_avg_sq"]))]
            for part, each, own in zip(parts, parameters, optimizer.state, strict=True)
        ]

    def descend(self) -> None:
        """As `Descent.step` does after its backward pass."""
        optimizer = self._optimizer
        if optimizer.ranks.is_distributed:
            optimizer.ranks.average([torch.from_numpy(self._flat)], optimizer.weight)
        self._steps += 1
        step, scale = float(self._steps[0]), min(optimizer.max_norm / (_length(self._flat) + 1e-6), 1.0)
        correction = math.sqrt(1 - BETAS[1] ** step)
        size, eps = optimizer.rate * correction / (1 - BETAS[0] ** step), optimizer.eps * correction
        for slopes, weights, means, squares in self._arrays:
            _adam(weights, slopes, means, squares, scale, size, eps)
        optimizer.started = True


class Dense:
    """A trunk with linear heads. It reads the modules' own weights, and so follows every change to them."""

    def __init__(self, trunk: Any, heads: Sequence[nn.Linear], slopes: Slopes | None = None) -> None:
        self._activation = TANH if isinstance(trunk.mlp[1], nn.Tanh) else RELU
        self._hidden, self._heads = ([_Layer(each, slopes) for each in group] for group in (trunk.mlp[::2], heads))
        self._inputs: list[np.ndarray] = []

    def forward(self, joined: np.ndarray) -> list[np.ndarray]:
        """Each head's outputs [batch, width]. The layers' inputs are kept for `backward`."""
        self._inputs = [joined]
        for layer in self._hidden:
            self._inputs.append(joined := layer.forward(joined, self._activation))
        return [head.forward(joined, LINEAR) for head in self._heads]

    def backward(self, of_outputs: Sequence[np.ndarray]) -> None:
        """Fill the slopes, from the loss's gradient for each head's outputs."""
        inputs = self._inputs
        for head, slope in zip(self._heads, of_outputs, strict=True):
            head.backward(slope, inputs[-1])
        if len(of_outputs) == 1:
            below = product(of_outputs[0], self._heads[0].weight)
        else:
            below = product(np.hstack(of_outputs), np.vstack([head.weight for head in self._heads]))
        for depth, layer in reversed(list(enumerate(self._hidden))):
            _through_activation(below, inputs[depth + 1], self._activation == TANH)
            layer.backward(below, inputs[depth])
            if depth:
                below = product(below, layer.weight)


class _Layer:
    def __init__(self, layer: nn.Linear, slopes: Slopes | None) -> None:
        self.weight, self._bias = layer.weight.detach().numpy(), layer.bias.detach().numpy()
        if slopes is not None:
            self._of_weight, self._of_bias = slopes.of[layer.weight], slopes.of[layer.bias]

    def forward(self, inputs: np.ndarray, activation: int) -> np.ndarray:
        _activate(outputs := product(inputs, self.weight.T), self._bias, activation)
        return outputs

    def backward(self, slope: np.ndarray, inputs: np.ndarray) -> None:
        product(slope.T, inputs, self._of_weight)
        _sum_rows(slope, self._of_bias)


@kernel
def _activate(outputs: np.ndarray, bias: np.ndarray, activation: int) -> None:
    least = np.float32(0 if activation == RELU else -np.inf)
    for row in range(len(outputs)):
        for unit in range(len(bias)):
            value = outputs[row, unit] + bias[unit]
            outputs[row, unit] = least if value < least else value
    if activation == TANH:
        flat = outputs.reshape(-1)
        for index in range(len(flat)):
            flat[index] = _tanh(flat[index])


@kernel
def _tanh(x: np.float32) -> np.float32:
    """Lambert's continued fraction, within 1e-6. Unlike the C library's, it runs in SIMD lanes."""
    x = np.float32(9) if x > 9 else np.float32(-9) if x < -9 else x
    square, above, below = x * x, np.float32(1), np.float32(27)
    for odd in range(25, 0, -2):
        above, below = below, np.float32(odd) * below + square * above
    return x * above / below


@kernel
def _through_activation(slopes: np.ndarray, activations: np.ndarray, tanh: bool) -> None:
    slopes, activations = slopes.reshape(-1), activations.reshape(-1)
    for index in range(len(slopes)):
        value = activations[index]
        slopes[index] *= np.float32(1) - value * value if tanh else np.float32(value > 0)


@kernel
def _sum_rows(rows: np.ndarray, out: np.ndarray) -> None:
    out[:] = 0
    for row in range(len(rows)):
        for unit in range(len(out)):
            out[unit] += rows[row, unit]


@kernel
def _length(vector: np.ndarray) -> float:
    total = 0.0
    for index in range(len(vector)):
        total += vector[index] * vector[index]
    return math.sqrt(total)


@kernel
def _adam(
    weights: np.ndarray,
    slopes: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    scale: float,
    size: float,
    eps: float,
) -> None:
    """`size` and `eps` carry the bias corrections."""
    factor, step, floor = np.float32(scale), np.float32(size), np.float32(eps)
    first, second = np.float32(1 - BETAS[0]), np.float32(1 - BETAS[1])
    for index in range(len(weights)):
        slope = factor * slopes[index]
        mean = means[index] + first * (slope - means[index])
        square = squares[index] + second * (slope * slope - squares[index])
        # A dead unit's moments would decay into subnormal numbers, which are a hundred times as slow.
        means[index] = np.float32(0) if abs(mean) < 1e-30 else mean
        squares[index] = np.float32(0) if square < 1e-30 else square
        weights[index] -= step * mean / (np.sqrt(square) + floor)
