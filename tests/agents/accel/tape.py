"""A stand-in for CUDA graphs, with their two rules: a capture may not wait for a value, and a replay runs no Python."""

from functools import partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from parenv.agents.accel.cuda import graph
from parenv.envs.jit.cuda import binding

aten = torch.ops.aten
INDEXING = aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_
WAITING = aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten._unique2, aten.lift_fresh
"""The last is a tensor made from the host's data."""


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self._just_ran = [], True

    def __torch_dispatch__(self, operation, _, arguments=(), keywords=None):
        by_mask = operation.overloadpacket in INDEXING and any(
            index is not None and index.dtype == torch.bool for index in arguments[1]
        )
        waits = by_mask or operation.overloadpacket in WAITING
        assert not waits, f"{operation} would wait for the host"
        call = partial(operation, *arguments, **keywords or {})
        results = call()
        self.calls.append(partial(_again, call, results))
        return results

    def replay(self):
        """Unlike a real capture, this one did the work, so the first replay is left out."""
        if not self._just_ran:
            with torch.no_grad():
                for call in self.calls:
                    call()
        self._just_ran = False


def _again(call, results):
    for kept, new in zip(tree_leaves(results), tree_leaves(call()), strict=True):
        if isinstance(kept, torch.Tensor) and kept.data_ptr() != new.data_ptr():
            kept.data.copy_(new)


def tape_graphs(monkeypatch):
    """Return the list that each capture's tape will join. Call it before making a game on the device."""
    tapes, recording, launcher = [], [], binding.launcher

    def capture(run, *_):
        tapes.append(tape := Tape())
        recording.append(tape)
        with tape:
            run()
        return recording.pop().replay

    def launch_and_record(launch):
        launch()
        for tape in recording:
            tape.calls.append(launch)

    monkeypatch.setattr(graph, "capture", capture)
    monkeypatch.setattr(binding, "launcher", lambda *game: partial(launch_and_record, launcher(*game)))
    return tapes
