"""Approximations of tanh and exp in float32. Unlike the C library's, a loop over them can use SIMD."""

import numpy as np

from parenv.agents.jit import kernel


@kernel
def tanh(x: np.float32) -> np.float32:
    """Compute tanh to within 1e-6 by Lambert's continued fraction."""
    x = np.float32(9) if x > 9 else np.float32(-9) if x < -9 else x
    square, above, below = x * x, np.float32(1), np.float32(27)
    for odd in range(25, 0, -2):
        above, below = below, np.float32(odd) * below + square * above
    return x * above / below


@kernel
def exp(x: np.float32) -> np.float32:
    """Compute exp(x) to within 3e-6 for x <= 0, as exp(x / 32) ** 32.

    It stops falling at exp(-32), since products of smaller numbers would be subnormal, which is slow.
    """
    step = (np.float32(-32) if x < -32 else x) * np.float32(1 / 32)
    power = np.float32(1)
    for term in range(8, 0, -1):
        power = np.float32(1) + power * step * np.float32(1 / term)
    for _ in range(5):
        power *= power
    return power


@kernel
def exp_of_all(values: np.ndarray) -> np.ndarray:
    """Return `exp` of each element of a contiguous array."""
    flat, out = values.reshape(-1), np.empty(values.size, np.float32)
    for index in range(len(flat)):
        out[index] = exp(flat[index])
    return out.reshape(values.shape)
