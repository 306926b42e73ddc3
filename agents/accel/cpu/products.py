"""Matrix products of the sizes that small networks have."""

import numpy as np
import torch

from parenv.agents.accel.cpu.lanes import WIDTH, add_product, load, store, zeros
from parenv.agents.jit import kernel

HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
MOST_THREADS, MOST_DEPTH = 2, 4096
"""Past these, a library's threads and cache blocking win."""


def product(left: np.ndarray, right: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Of float32 matrices. Torch's BLAS leaves AVX-512 unused on AMD's cores, and so runs at half their speed."""
    if out is None:
        out = np.empty((len(left), right.shape[1]), np.float32)
    if not HAS_AVX512 or len(right) > MOST_DEPTH or torch.get_num_threads() > MOST_THREADS:
        torch.mm(torch.from_numpy(left), torch.from_numpy(right), out=torch.from_numpy(out))
    elif 4 * right.shape[1] <= WIDTH <= len(left):  # most lanes would be idle
        out[:] = product(right.T, left.T).T
    else:
        _multiply(left, right if right.flags.c_contiguous else _transposed(right.T), out)
    return out


@kernel
def _multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Six rows at a time, whose sums fill 24 of the 32 registers. The last rows may be worked out twice."""
    last = len(out) - 1
    for column in range(0, out.shape[1], WIDTH):
        for first in range(0, len(out), 6):
            a, b, c = first, min(first + 1, last), min(first + 2, last)
            d, e, f = min(first + 3, last), min(first + 4, last), min(first + 5, last)
            of_a = of_b = of_c = of_d = of_e = of_f = zeros()
            for depth in range(len(right)):
                lanes = load(right, depth, column)
                of_a, of_b = add_product(of_a, left[a, depth], lanes), add_product(of_b, left[b, depth], lanes)
                of_c, of_d = add_product(of_c, left[c, depth], lanes), add_product(of_d, left[d, depth], lanes)
                of_e, of_f = add_product(of_e, left[e, depth], lanes), add_product(of_f, left[f, depth], lanes)
            store(out, a, column, of_a)
            store(out, b, column, of_b)
            store(out, c, column, of_c)
            store(out, d, column, of_d)
            store(out, e, column, of_e)
            store(out, f, column, of_f)


@kernel
def _transposed(matrix: np.ndarray) -> np.ndarray:
    out = np.empty(matrix.shape[::-1], np.float32)
    for row in range(len(out)):
        for column in range(len(matrix)):
            out[row, column] = matrix[column, row]
    return out
