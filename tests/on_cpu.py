"""Stand-ins for a GPU, so that all but CUDA itself is tested without one."""

import sys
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
    monkeypatch.setattr(binding, "launch", _launch)


def _launch(tick, count, arguments, _):
    rules = sys.modules[tick.__module__]
    if not hasattr(rules, "PHASES"):
        loop_of(tick)(count, arguments)
    elif tick is rules.PHASES[0][0]:  # the driving simulator's are slow to compile, and its cached kernel runs them all
        orders, actions, *rest = arguments
        rules.advance(orders, actions.astype("float32"), *rest)
