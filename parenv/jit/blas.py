"""Guards the loading of SciPy's BLAS, which Numba does before it first compiles or loads a kernel."""

import importlib.util
import sys

from threadpoolctl import threadpool_info

from parenv.limits import address_space_limit, check_address_space

LIBRARY_BYTES, BYTES_PER_THREAD = 64 * 2**20, 40 * 2**20
"""The address space that SciPy and its OpenBLAS take, as measured on x86-64 Linux."""


def check_room_for_blas() -> None:
    """Raise `MemoryError` if `ulimit -v` leaves too little. OpenBLAS would retry its allocation for ever."""
    if "scipy.linalg" in sys.modules or address_space_limit() is None or importlib.util.find_spec("scipy") is None:
        return
    # It will start as many threads as NumPy's copy of OpenBLAS has.
    threads = max((pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"), default=1)
    check_address_space(LIBRARY_BYTES + threads * BYTES_PER_THREAD, "Numba's linear algebra library")
