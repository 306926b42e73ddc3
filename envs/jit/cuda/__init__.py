"""The compiled games on a GPU. Nothing here is imported until `device="cuda"` is asked for."""

import numpy as np

# numba-cuda 0.30 refers to this alias when it first compiles, and NumPy 2.5 removed it (NVIDIA/numba-cuda#907).
vars(np).setdefault("row_stack", np.vstack)
