"""A built-in MLP's forward and backward passes, with no autograd."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import Adam, adam

from parenv.agents.distributed import Ranks
from parenv.agents.jit import kernel
from parenv.agents.nets.encoders import Encoder, Standardized
from parenv.agents.nets.model import Model
from parenv.agents.nets.normalizers import LIMIT, MIN_VARIANCE
from parenv.agents.nets.torsos import is_mlp

LINEAR, RELU, TANH = range(3)


def is_plain(model: Model, *torsos: nn.Module | None) -> bool:
    """Tell whether a model's torsos are built-in MLPs, and all its weights are trained in float32 on the CPU."""
    parameters_suit = all(each.is_cpu and each.requires_grad and each.is_contiguous() for each in model.parameters())
    return parameters_suit and all(torso is None or is_mlp(torso) for torso in torsos) and not model.in_bfloat16


class Gradients:
    """Keeps the gradient of each of an optimizer's parameters in one flat array, which the backward passes fill."""

    def __init__(self, optimizer: Adam, ranks: Ranks) -> None:
        self._optimizer = optimizer
        self._ranks = ranks
        self._parameters = optimizer.param_groups[0]["params"]
        sizes = [each.numel() for each in self._parameters]
        self._flat = torch.zeros(sum(sizes))
        self._grads = [part.view_as(each) for each, part in zip(self._parameters, self._flat.split(sizes), strict=True)]
        self.of = {parameter: grad.numpy() for parameter, grad in zip(self._parameters, self._grads, strict=True)}

    def step(self, max_norm: float, weight: float = 1.0) -> None:
        """Average the gradients over the ranks, clip their norm, and take the optimizer's step."""
        if self._ranks.is_distributed:
            self._ranks.average([self._flat], weight)
        _clip(self._flat.numpy(), float(max_norm))
        # This is the function that `Adam.step` calls. Its checks and hooks would take longer than the step itself.
        group = self._optimizer.param_groups[0]
        states = [self._optimizer.state[parameter] for parameter in self._parameters]
        means, squares, steps = ([state[key] for state in states] for key in ("exp_avg", "exp_avg_sq", "step"))
        settings = {name: group[name] for name in ("lr", "eps", "weight_decay", "maximize", "amsgrad", "fused")}
        beta1, beta2 = group["betas"]
        with torch.no_grad():
            adam(self._parameters, self._grads, means, squares, [], steps, beta1=beta1, beta2=beta2, **settings)


class FusedEncoder:
    """This encodes an MLP's inputs in fewer calls. It reads the encoder's own normalisers, and so follows them."""

    def __init__(self, encoder: Encoder) -> None:
        self._parts = [_fuse_part(part) for part in encoder.parts]

    def __call__(self, obs: Sequence[Tensor]) -> np.ndarray:
        """Return [batch, width], from as many of the leaves as the encoder takes."""
        parts = [part(leaf) for part, leaf in zip(self._parts, obs, strict=False)]
        return np.ascontiguousarray(parts[0]) if len(parts) == 1 else np.hstack(parts)


def _fuse_part(part: nn.Module) -> Callable[[Tensor], np.ndarray]:
    if not isinstance(part, Standardized):
        return lambda raw: part.forward(raw).numpy().reshape(len(raw), -1)
    mean, variance = (each.view(-1).numpy() for each in (part.moments.mean, part.moments.variance))
    return lambda raw: _standardize(part.features(raw).numpy().reshape(len(raw), -1), mean, variance)


class FusedMLP:
    """This runs a torso with linear heads. It reads the modules' own weights, and so follows every change to them."""

    def __init__(self, torso: Any, heads: Sequence[nn.Linear], grads: Gradients | None = None) -> None:
        self._activation = TANH if isinstance(torso.mlp[1], nn.Tanh) else RELU
        self._hidden, self._heads = ([_Layer(each, grads) for each in group] for group in (torso.mlp[::2], heads))
        self._inputs: list[np.ndarray] = []

    def forward(self, joined: np.ndarray) -> list[np.ndarray]:
        """Return each head's outputs [batch, width], and keep the layers' inputs for `backward`."""
        self._inputs = [joined]
        for layer in self._hidden:
            self._inputs.append(joined := layer.forward(joined, self._activation))
        return [head.forward(joined, LINEAR) for head in self._heads]

    def backward(self, output_grads: Sequence[np.ndarray]) -> None:
        """Fill the grads, from the loss's gradient for each head's outputs."""
        inputs = self._inputs
        for head, grad in zip(self._heads, output_grads, strict=True):
            head.backward(grad, inputs[-1])
        if len(output_grads) == 1:
            below = _matmul(output_grads[0], self._heads[0].weight)
        else:
            below = _matmul(np.hstack(output_grads), np.vstack([head.weight for head in self._heads]))
        for depth, layer in reversed(list(enumerate(self._hidden))):
            _through_activation(below, inputs[depth + 1], self._activation == TANH)
            layer.backward(below, inputs[depth])
            if depth:
                below = _matmul(below, layer.weight)


class _Layer:
    """A linear layer, as NumPy views of its weights and of their gradients."""

    def __init__(self, layer: nn.Linear, grads: Gradients | None) -> None:
        self.weight, self._bias = layer.weight.detach().numpy(), layer.bias.detach().numpy()
        if grads is not None:
            self._weight_grad, self._bias_grad = grads.of[layer.weight], grads.of[layer.bias]

    def forward(self, inputs: np.ndarray, activation: int) -> np.ndarray:
        _activate(outputs := _matmul(inputs, self.weight.T), self._bias, activation)
        return outputs

    def backward(self, grad: np.ndarray, inputs: np.ndarray) -> None:
        _matmul(grad.T, inputs, self._weight_grad)
        _sum_rows(grad, self._bias_grad)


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
            flat[index] = _tanh(flat[index])


@kernel
def _tanh(x: np.float32) -> np.float32:
    """Compute tanh to within 1e-6 by Lambert's continued fraction. Unlike the C library's, it can use SIMD."""
    x = np.float32(9) if x > 9 else np.float32(-9) if x < -9 else x
    square, above, below = x * x, np.float32(1), np.float32(27)
    for odd in range(25, 0, -2):
        above, below = below, np.float32(odd) * below + square * above
    return x * above / below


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
def _clip(grads: np.ndarray, max_norm: float) -> None:
    total = 0.0
    for index in range(len(grads)):
        total += grads[index] * grads[index]
    grads *= np.float32(min(max_norm / (np.sqrt(total) + 1e-6), 1.0))


@kernel
def _standardize(values: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    out, limit = np.empty(values.shape, np.float32), np.float32(LIMIT)
    scale = np.float32(1) / np.sqrt(variance + np.float32(MIN_VARIANCE))
    for row in range(len(values)):
        for column in range(len(mean)):
            value = (values[row, column] - mean[column]) * scale[column]
            out[row, column] = limit if value > limit else -limit if value < -limit else value
    return out


def _matmul(left: np.ndarray, right: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Multiply with torch's BLAS. NumPy's has threads of its own, which would spin on the workers' cores."""
    if out is None:
        out = np.empty((len(left), right.shape[1]), np.float32)
    torch.mm(torch.from_numpy(left), torch.from_numpy(right), out=torch.from_numpy(out))
    return out
