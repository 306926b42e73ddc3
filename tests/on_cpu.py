"""Stand-ins for a GPU, so that all but CUDA itself is tested without one."""

from functools import cache

import numba

from parenv.envs.cuda import binding


@cache
def loop_of(tick):
    @numba.njit
    def loop(worlds, arguments):
        for world in range(worlds):
            tick(world, *arguments)

    return loop


def pretend_cuda(monkeypatch):
    """`device="cuda"` gives a game in the CPU's tensors, with a loop over the very rule that a GPU's threads run."""
    monkeypatch.setattr(binding, "SIMULATED", True)
    monkeypatch.setattr(binding, "launch", lambda tick, worlds, arguments, _: loop_of(tick)(worlds, arguments))
