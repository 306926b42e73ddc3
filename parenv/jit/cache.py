"""Keeps compiled kernels on disk, under a hash of everything that they were compiled from.

Numba's own cache watches only the file that defines a kernel, so it runs old code after a rule or a constant changes
in another file. It also raises an error where no folder is writable. This one never does: it compiles again.
"""

import contextlib
import pickle
import sys
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numba
import numpy as np
from numba.core import serialize, sigutils
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.extending import is_jitted

from parenv.files import write_whole
from parenv.jit.fingerprint import UnknownDependencyError, describe_type, digest, fingerprints

FILES_PER_KERNEL = 64
"""How many variants of a kernel are kept. Users' games are all variants of one kernel, and each edit makes another."""

_compiled_from: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
"""The fingerprint that each jitted function had when this process compiled it."""


def cached(kernel: Any) -> Any:
    """Give a jitted function the disk cache, and return it."""
    if is_jitted(kernel):  # It is not with NUMBA_DISABLE_JIT=1.
        kernel._cache = KernelCache(kernel)  # type: ignore[attr-defined]
    return kernel


class KernelCache(NullCache):
    """The cache of one kernel. Numba calls `load_overload` before it compiles, and `save_overload` afterwards."""

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._name = kernel.py_func.__qualname__
        self._stem = f"{kernel.__module__}.{kernel.__name__}"
        self._unsaved: dict[Any, Path] = {}

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the stored code for a signature, or None if Numba must compile it."""
        try:
            hashes = fingerprints(self._kernel)
            storage = CompileResultCacheImpl(self._kernel.py_func)
        except (UnknownDependencyError, RuntimeError):  # The second means that no folder is writable.
            return None
        if not all(map(_has_no_shared_symbol, hashes)):
            return None
        target_context.refresh()
        arguments = [describe_type(each) for each in sigutils.normalize_signature(sig)[0]]
        versions = sys.implementation.cache_tag, numba.__version__, np.__version__
        key = digest((hashes[self._kernel], arguments, versions, target_context.codegen().magic_tuple()))
        # Kernels call each other through symbols made from this name, so two variants in a process must not share it.
        self._kernel.py_func.__qualname__ = f"{self._name}_{key}"
        path = Path(storage.locator.get_cache_path(), f"{self._stem}.{key}.nbc")
        if _record_and_check(hashes):
            self._unsaved[sig] = path
        try:
            stored = pickle.loads(path.read_bytes())
        except Exception:  # The file is missing, unreadable or damaged, and will be written again.
            return None
        return storage.rebuild(target_context, stored)

    def save_overload(self, sig: Any, cres: Any) -> None:
        """Store what Numba has just compiled, if the disk will take it."""
        path = self._unsaved.pop(sig, None)
        if path is None or cres.library.has_dynamic_globals:  # Such code holds addresses in this process.
            return
        with contextlib.suppress(OSError):
            write_whole(path, serialize.dumps(cres._reduce()))
            oldest_first = sorted(path.parent.glob(f"{self._stem}.*.nbc"), key=lambda each: each.stat().st_mtime)
            for old in oldest_first[:-FILES_PER_KERNEL]:
                old.unlink()


def _has_no_shared_symbol(function: Any) -> bool:
    """Tell whether a function is inlined or named by its hash, so that stored code cannot link to a namesake."""
    return bool(function.targetoptions.get("forceinline")) or isinstance(function._cache, KernelCache)


def _record_and_check(hashes: dict[Any, str]) -> bool:
    """Tell whether compiling now gives the code that the hashes describe.

    It does not if a function was compiled earlier and a global that it reads has changed since, as in a notebook.
    """
    for function, fingerprint in hashes.items():
        if not function.signatures:
            _compiled_from[function] = fingerprint
    return all(_compiled_from.get(function) == fingerprint for function, fingerprint in hashes.items())
