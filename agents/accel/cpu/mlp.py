"""A built-in MLP's forward and backward passes, with no autograd."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from parenv.agents.accel.cpu import simd
from parenv.agents.accel.cpu.encoder import Inputs
from parenv.agents.accel.cpu.gradients import Grads
from parenv.agents.jit import kernel
from parenv.agents.nets.model import Model
from parenv.agents.nets.torsos import is_mlp

LINEAR, RELU, TANH = range(3)
Arrays = tuple[np.ndarray, ...]
"""An array for each hidden layer, and then for each head."""


def is_plain(model: Model, *torsos: nn.Module | None) -> bool:
    """Tell whether a model's torsos are built-in MLPs, and all its weights are trained in float32 on the CPU."""
    parameters_suit = all(each.is_cpu and each.requires_grad and each.is_contiguous() for each in model.parameters())
    return parameters_suit and all(torso is None or is_mlp(torso) for torso in torsos) and not model.in_bfloat16


class FusedMLP:
    """This runs a torso with linear heads. It reads the modules' own weights, and so follows every change to them.

    Each pass is one kernel, so that several threads can make theirs at once.
    """

    def __init__(self, torso: Any, heads: Sequence[nn.Linear], grads: Grads | None = None) -> None:
        layers = [*torso.mlp[::2], *heads]
        self._shape = len(layers) - len(heads), TANH if isinstance(torso.mlp[1], nn.Tanh) else RELU
        self._weights = tuple(layer.weight.detach().numpy() for layer in layers)
        self._biases = tuple(layer.bias.detach().numpy() for layer in layers)
        if grads is not None:
            self._grads = tuple(grads[layer.weight] for layer in layers), tuple(grads[layer.bias] for layer in layers)

    def forward(self, inputs: Inputs) -> list[np.ndarray]:
        """Return each head's outputs [batch, width], and keep every layer's for `backward`."""
        self._inputs = inputs
        self._outputs = outputs = _forward(*inputs, self._weights, self._biases, *self._shape)
        return outputs[self._shape[0] :]

    def backward(self) -> None:
        """Fill the grads, once the heads' outputs have been overwritten with the loss's gradient for them."""
        _backward(*self._inputs, tuple(self._outputs), self._weights, *self._grads, *self._shape)


@kernel
def _forward(
    inputs: np.ndarray, ones: np.ndarray, weights: Arrays, biases: Arrays, depth: int, activation: int
) -> list[np.ndarray]:
    outputs = [_add_columns(weights[0], ones) if len(ones) else np.dot(inputs, weights[0].T)]
    for layer in range(len(weights)):
        if layer:
            outputs.append(np.dot(outputs[min(layer, depth) - 1], weights[layer].T))
        _activate(outputs[layer], biases[layer], activation if layer < depth else LINEAR)
    return outputs


@kernel
def _backward(
    inputs: np.ndarray,
    ones: np.ndarray,
    outputs: Arrays,
    weights: Arrays,
    weight_grads: Arrays,
    bias_grads: Arrays,
    depth: int,
    activation: int,
) -> None:
    grad = np.dot(outputs[depth], weights[depth])
    for head in range(depth, len(weights)):
        np.dot(outputs[head].T, outputs[depth - 1], weight_grads[head])
        _sum_rows(outputs[head], bias_grads[head])
        if head > depth:
            _add_product(outputs[head], weights[head], grad)
    for layer in range(depth - 1, -1, -1):
        _through_activation(grad, outputs[layer], activation == TANH)
        _sum_rows(grad, bias_grads[layer])
        if not layer and len(ones):
            _column_grads(grad, ones, weight_grads[0])
        else:
            np.dot(grad.T, outputs[layer - 1] if layer else inputs, weight_grads[layer])
        if layer:
            grad = np.dot(grad, weights[layer])


@kernel
def _add_product(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Add `left @ right` to `out`, for a `left` that is too narrow for BLAS to pay."""
    for row in range(len(left)):
        for inner in range(len(right)):
            factor = left[row, inner]
            for column in range(right.shape[1]):
                out[row, column] += factor * right[inner, column]


@kernel
def _activate(outputs: np.ndarray, bias: np.ndarray, activation: int) -> None:
    floor = np.float32(0 if activation == RELU else -np.inf)
    for row in range(len(outputs)):
        for unit in range(len(bias)):
            value = outputs[row, unit] + bias[unit]
            outputs[row, unit] = floor if value < floor else value
    if activation == TANH:
        flat = outputs.reshape(-1)
        for index in range(len(flat)):
            flat[index] = simd.tanh(flat[index])


@kernel
def _through_activation(grads: np.ndarray, activations: np.ndarray, tanh: bool) -> None:
    grads, activations = grads.reshape(-1), activations.reshape(-1)
    for index in range(len(grads)):
        value = activations[index]
        grads[index] *= np.float32(1) - value * value if tanh else np.float32(value > 0)


@kernel
def _sum_rows(rows: np.ndarray, out: np.ndarray) -> None:
    out[:] = 0
    for row in range(len(rows)):
        for unit in range(len(out)):
            out[unit] += rows[row, unit]


@kernel
def _add_columns(weight: np.ndarray, ones: np.ndarray) -> np.ndarray:
    """Multiply one-hot inputs by `weight` [units, inputs], given the positions [batch, cells] of their ones."""
    columns = np.ascontiguousarray(weight.T)
    out = np.zeros((len(ones), len(weight)), np.float32)
    for row in range(len(ones)):
        total = out[row]
        for position in ones[row]:
            column = columns[position]
            for unit in range(len(total)):
                total[unit] += column[unit]
    return out


@kernel
def _column_grads(grad: np.ndarray, ones: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` [units, inputs] with the gradient of `_add_columns` for its weights."""
    columns = np.zeros(out.shape[::-1], np.float32)
    for row in range(len(ones)):
        own = grad[row]
        for position in ones[row]:
            column = columns[position]
            for unit in range(len(own)):
                column[unit] += own[unit]
    for unit in range(len(out)):
        for position in range(len(columns)):
            out[unit, position] = columns[position, unit]
