"""Gives a worker process the global state that it inherits from the parent, and the state that must be its own."""

import contextlib
import os
import random
import sys
from typing import NamedTuple

import cloudpickle
import numpy as np

from parenv.workers.registry import load_registry, pickle_registry

_THREAD_VARIABLES = ("MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS")


class WorkerSetup(NamedTuple):
    """The setup carries the parent's arguments, working folder, Gymnasium registry and thread counts to a worker."""

    argv: list[str]
    folder: str
    registry: dict[str, bytes]
    threads: dict[str, str]

    @classmethod
    def capture(cls) -> "WorkerSetup":
        """Read the setup from this process, which is the parent."""
        main = sys.modules["__main__"]
        if main.__name__ == "__mp_main__":  # In a spawned process, cloudpickle takes the script for a module.
            cloudpickle.register_pickle_by_value(main)
        folder = os.curdir
        with contextlib.suppress(FileNotFoundError):  # The working folder may have been deleted.
            folder = os.getcwd()
        return cls(sys.argv, folder, pickle_registry(), thread_variables())

    def apply(self) -> None:
        """Apply the setup to this process, which is a worker."""
        sys.argv = self.argv
        with contextlib.suppress(OSError):  # Another machine may not have it.
            os.chdir(self.folder)
        _limit_threads(self.threads)
        load_registry(self.registry)
        seed_globals(None)


def thread_variables() -> dict[str, str]:
    """Return the environment variables that give each library one thread, unless the user has chosen otherwise."""
    chosen = os.environ.get("OMP_NUM_THREADS") or "1"
    default = chosen.split(",")[0]
    return {"OMP_NUM_THREADS": chosen} | {name: os.environ.get(name) or default for name in _THREAD_VARIABLES}


def seed_globals(seed: int | None) -> None:
    """Seed the global generators of NumPy, `random` and torch, for envs that do not use a generator of their own."""
    words = np.random.SeedSequence(seed).generate_state(6)
    np.random.seed(words[:4])
    random.seed(words.tobytes())
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(int(words[4:].view(np.uint64)[0]))


def _limit_threads(variables: dict[str, str]) -> None:
    """Limit the thread pools of libraries that are loaded already, as they are after a fork or a spawn."""
    if all(os.environ.get(name) == value for name, value in variables.items()):
        return
    from threadpoolctl import threadpool_limits

    counts = {name: int(value.split(",")[0]) for name, value in variables.items()}
    if numba := sys.modules.get("numba"):  # It goes first, because starting its pool resets OpenMP's count.
        numba.set_num_threads(min(counts["NUMBA_NUM_THREADS"], numba.config.NUMBA_NUM_THREADS))
        # Numba refuses to compile once this variable disagrees with the pool that it has started.
        variables = {name: value for name, value in variables.items() if name != "NUMBA_NUM_THREADS"}
    threadpool_limits({"blas": counts["OPENBLAS_NUM_THREADS"], "openmp": counts["OMP_NUM_THREADS"]})
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(counts["OMP_NUM_THREADS"])
    os.environ.update(variables)
