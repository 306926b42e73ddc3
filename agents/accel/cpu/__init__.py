"""The built-in MLPs on a CPU, with their gradients written out by hand.

There, a small network's step is mostly overhead: some hundreds of calls into torch, each on cold caches. This does
it in a few Numba kernels. Autograd serves every other case, and is what the
tests compare this with.
"""

from parenv.agents.accel.cpu.c51 import fused_c51
from parenv.agents.accel.cpu.ppo import fused_ppo

__all__ = ["fused_c51", "fused_ppo"]
