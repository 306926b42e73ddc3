"""Dividing a batch among threads, each of which takes its shard through the whole network.

That is faster than dividing each matrix product, since a small network spends much of its time between the products.
"""

import contextlib
import functools
import importlib
from collections.abc import Iterator
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

from parenv.agents.device import one_thread
from parenv.agents.nets.model import Model
from parenv.agents.nets.ntuple import NTupleModel
from parenv.jit.blas import check_room_for_blas
from parenv.jit.threads import count_parts, split

OVERHEAD = 1e6
"""Starting a shard takes about as long as this many multiplications."""
OVERHEAD_PER_WEIGHT = 12
"""Each shard also reads all the weights, and has a gradient of its own to add up."""
LOOKUP_WORK = 20_000
"""The n-tuple network's pass over one board takes about as long as this many multiplications."""
MAX_SHARDS = 16


class Shards:
    """This divides a model's batches among at most as many threads as torch has when it is made.

    Args:
        passes: The work on one sample, in forward passes.
    """

    def __init__(self, model: Model, passes: float) -> None:
        work = LOOKUP_WORK if isinstance(model, NTupleModel) else sum(each.numel() for each in model.parameters())
        self.most = min(torch.get_num_threads(), MAX_SHARDS)
        self._work = passes * work
        self._overhead = OVERHEAD + OVERHEAD_PER_WEIGHT * work

    def split(self, start: int, stop: int) -> list[slice]:
        """Divide a range of samples."""
        count = count_parts((stop - start) * self._work, self._overhead, min(self.most, stop - start))
        return [slice(start, stop)] if count == 1 else split(start, stop, count)


@contextlib.contextmanager
def leave_cores_to_shards() -> Iterator[None]:
    """Limit torch and the BLAS libraries to one thread within the block, since their idle threads would spin."""
    earlier = [(library, library.get_num_threads()) for library in _blas_libraries()]
    try:
        for library, _ in earlier:
            library.set_num_threads(1)
        with one_thread(True):
            yield
    finally:
        for library, count in earlier:
            library.set_num_threads(count)


@functools.cache
def _blas_libraries() -> list[Any]:
    check_room_for_blas()
    importlib.import_module("scipy.linalg")  # Numba's matrix products are SciPy's.
    return ThreadpoolController().select(user_api="blas").lib_controllers
