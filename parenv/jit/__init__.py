"""Caches the envs' and the agents' Numba kernels on disk. The vector layer does not import this package."""
