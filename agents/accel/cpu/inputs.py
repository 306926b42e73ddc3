"""A built-in MLP's inputs, in fewer calls than its encoder makes."""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor, nn

from parenv.agents.jit import kernel
from parenv.agents.nets.encoders import Encoder, Standardized
from parenv.agents.nets.normalizers import LEAST_VARIANCE, LIMIT


class Inputs:
    """It reads the encoder's own normalisers, and so follows every change to them."""

    def __init__(self, encoder: Encoder) -> None:
        self._parts = [_fused(part) for part in encoder.parts]

    def __call__(self, raw: Sequence[Tensor]) -> np.ndarray:
        """[batch, width], from as many of the leaves as the encoder takes."""
        parts = [part(leaf) for part, leaf in zip(self._parts, raw, strict=False)]
        return np.ascontiguousarray(parts[0]) if len(parts) == 1 else np.hstack(parts)


def _fused(part: nn.Module) -> Callable[[Tensor], np.ndarray]:
    if not isinstance(part, Standardized):
        return lambda raw: part.forward(raw).numpy().reshape(len(raw), -1)
    mean, variance = (each.view(-1).numpy() for each in (part.moments.mean, part.moments.variance))
    return lambda raw: _standardised(part.features(raw).numpy().reshape(len(raw), -1), mean, variance)


@kernel
def _standardised(values: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    out, limit = np.empty(values.shape, np.float32), np.float32(LIMIT)
    scale = np.float32(1) / np.sqrt(variance + np.float32(LEAST_VARIANCE))
    for row in range(len(values)):
        for column in range(len(mean)):
            value = (values[row, column] - mean[column]) * scale[column]
            out[row, column] = limit if value > limit else -limit if value < -limit else value
    return out
