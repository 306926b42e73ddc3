"""The disk cache for Numba kernels, which the envs and the agents share. The vector layer does not import it."""
