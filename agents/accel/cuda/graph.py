"""Work of a fixed shape, captured once as a CUDA graph and then replayed with no Python and no allocation."""

import contextlib
import gc
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from parenv.agents.metrics import Key, MetricAverages

Work = Callable[[], Sequence[Tensor] | None]
Call = Callable[..., Sequence[Tensor]]
"""`Accelerator.call`, which calls a function with some arguments, as a graph if there are to be graphs."""
WARM_UPS = 2
"""This many calls run before the capture, so that kernels are compiled and libraries allocate their memory."""


class Graph:
    """`Graph` runs `work` as a CUDA graph. On any other device, it simply calls `work`.

    The work may read only tensors that keep their addresses, draw only from `generator`, and never ask for a value.
    Every call returns the same tensors, so another graph can read them. What it logs to `averages` is logged again on
    each replay.
    """

    def __init__(self, work: Work, generator: torch.Generator, averages: MetricAverages) -> None:
        self._work = work
        self._generator = generator
        self._pending = averages.pending
        self._calls = 0
        self._keys: list[Key] = []
        self._results: list[Tensor] = []
        self._replay: Callable[[], None] = self._warm_up
        self._stream = torch.cuda.Stream(generator.device) if generator.device.type == "cuda" else None

    def __call__(self) -> Sequence[Tensor]:
        if self._calls == WARM_UPS:
            self._replay = capture(self._run, self._generator, self._stream)
        self._calls += 1
        self._replay()
        *results, logged = self._results
        self._pending += zip(self._keys, logged.clone(), strict=True)
        return results

    def _warm_up(self) -> None:
        """Run the work on the capture's stream, because autograd ties whatever outlives a pass to that stream."""
        if self._stream is None:
            self._run()
            return
        callers = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(callers)
        with torch.cuda.stream(self._stream):
            self._run()
        callers.wait_stream(self._stream)

    def _run(self) -> None:
        start = len(self._pending)
        results = [result.detach() for result in self._work() or ()]
        logged = self._pending[start:]
        del self._pending[start:]
        self._keys = [key for key, _ in logged]
        zero = torch.zeros((), device=self._generator.device)
        results.append(torch.stack([zero + value for _, value in logged]) if logged else zero.new_zeros(0))
        self._results = self._results or [torch.empty_like(result) for result in results]
        for kept, result in zip(self._results, results, strict=True):
            kept.copy_(result)


def capture(
    run: Callable[[], None], generator: torch.Generator, stream: torch.cuda.Stream | None
) -> Callable[[], None]:
    """Record what `run` would do, without doing it, and return a function that replays it."""
    if stream is None:
        return run
    with torch.cuda.device(generator.device), _no_collection():
        recording = torch.cuda.CUDAGraph()
        recording.register_generator_state(generator)
        with torch.cuda.graph(recording, stream=stream):
            run()
    return recording.replay


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """Pause garbage collection, because freeing an earlier agent's graph would break a capture."""
    was_on = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
