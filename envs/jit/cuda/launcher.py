"""Launches a game's kernels on torch's current stream, with arguments that are marshalled once.

Calling a numba-cuda kernel infers the type of every argument and flattens it again, which takes milliseconds for the
driving simulator's nested state. A game's arrays never move, so both are done here only once.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import cuda.bindings
import torch
from cuda.bindings.nvjitlink import nvJitLinkError
from cuda.core import LaunchConfig, Stream, launch

THREADS_PER_BLOCK = 128


class Launcher:
    """Compiles kernels, each of which takes its number of threads and the same `arguments`, and launches them."""

    def __init__(self, kernels: Sequence[tuple[Any, int]], arguments: tuple[Any, ...], device: torch.device) -> None:
        self._device = device
        self._arguments = arguments  # The launches hold only addresses, so this keeps the arrays alive.
        self._stream_of = cache(Stream.from_handle)  # Wrapping a handle takes longer than a launch.
        with torch.cuda.device(device):  # Numba compiles for, and loads into, whichever context is current.
            self._launches = [_prepare(kernel, threads, arguments) for kernel, threads in kernels]

    def __call__(self) -> None:
        """Queue the kernels behind torch's own work, and return at once. A CUDA graph can capture this."""
        with torch.cuda.device(self._device):
            stream = self._stream_of(torch.cuda.current_stream(self._device).cuda_stream)
            for prepared in self._launches:
                launch(stream, *prepared)


def _prepare(kernel: Any, threads: int, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return all that `cuda.core.launch` takes after the stream."""
    values = threads, arguments
    compiled = _compile(kernel, values)
    parameters: list[Any] = []
    for kind, value in zip(compiled.argument_types, values, strict=True):
        compiled._prepare_args(kind, value, 0, [], parameters)
    config = LaunchConfig(grid=-(-threads // THREADS_PER_BLOCK), block=THREADS_PER_BLOCK)
    return config, compiled.library.get_cufunc().kernel, *parameters


def _compile(kernel: Any, values: tuple[Any, ...]) -> Any:
    try:
        return kernel.compile(tuple(map(kernel.typeof_pyval, values)))
    except nvJitLinkError as error:
        # A process has one CUDA linker, which torch has loaded. An older one cannot read a newer compiler's output.
        for_torch = str(torch.version.cuda).partition(".")[0]
        for_numba = cuda.bindings.__version__.partition(".")[0]
        if for_torch == for_numba:
            raise
        raise ImportError(
            f"torch is built for CUDA {for_torch} and numba-cuda is installed for CUDA {for_numba}, so the game cannot "
            f"be linked; install torch for CUDA {for_numba}, or in a new environment use "
            f"'numba-cuda[cu{for_torch}]' in place of parenv's cuda extra"
        ) from error
