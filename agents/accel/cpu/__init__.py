"""The built-in MLPs on a CPU, with their gradients written out by hand.

There, a small network's gradient step is mostly overhead: some hundreds of calls into torch, each on cold caches. These
modules do it in a few Numba kernels. The tests compare them with autograd.
"""
