"""Stand-ins for a GPU, so that all but CUDA itself is tested without one."""

from functools import cache, partial

from parenv.envs.jit.cuda import binding
from parenv.envs.jit.decorators import kernel


@cache
def loop_of(phase):
    @kernel
    def loop(count, arguments):
        for index in range(count - 1, -1, -1):  # A GPU's threads have no order, so this one is not the CPU kernel's.
            phase(index, *arguments)

    return loop


def pretend_cuda(monkeypatch):
    """`device="cuda"` gives a game in the CPU's tensors, with loops over the very rules that a GPU's threads run."""
    monkeypatch.setattr(binding, "SIMULATED", True)
    monkeypatch.setattr(binding, "launcher", lambda phases, arguments, _: partial(_run, phases, arguments))


def _run(phases, arguments):
    for phase, count in phases:
        loop_of(phase)(count, arguments)
