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

from parenv.files import write_atomically
from parenv.jit.blas import check_room_for_blas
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
    """This is one kernel's cache. Numba calls `load_overload` before it compiles, and `save_overload` afterwards."""

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._name = kernel.py_func.__qualname__
        self._stem = f"{kernel.__module__}.{kernel.__name__}"
        self._unsaved: dict[Any, tuple[Path, list[Any]]] = {}
        """For each signature that is being compiled: its file, and the jitted functions that go into it."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the stored code for a signature, or None if Numba must compile it."""
        check_room_for_blas()
        target_context.refresh()
        try:
            hashes = fingerprints(self._kernel)
        except UnknownDependencyError:
            return None
        arguments = [describe_type(each) for each in sigutils.normalize_signature(sig)[0]]
        versions = sys.implementation.cache_tag, numba.__version__, np.__version__
        settings = [repr(getattr(numba.config, name)) for name in ("BOUNDSCHECK", "OPT")]
        key = digest((hashes[self._kernel], arguments, versions, settings, target_context.codegen().magic_tuple()))
        # Kernels call each other through symbols made from this name, so two variants in a process must not share it.
        self._kernel.py_func.__qualname__ = f"{self._name}_{key}"
        with contextlib.suppress(RuntimeError):  # It means that no folder is writable.
            storage = CompileResultCacheImpl(self._kernel.py_func)
            path = Path(storage.locator.get_cache_path(), f"{self._stem}.{key}.nbc")
            if (stored := _read(path)) is not None:
                return storage.rebuild(target_context, stored)
            self._unsaved[sig] = path, list(hashes)
        self._recompile_outdated(hashes)
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        """Store what Numba has just compiled, if it will work in another process and the disk will take it."""
        if sig not in self._unsaved:
            return
        path, functions = self._unsaved.pop(sig)
        if cres.library.has_dynamic_globals or _has_ambiguous_symbol(cres.library, functions):
            return
        with contextlib.suppress(OSError):
            write_atomically(path, serialize.dumps(cres._reduce()))
            oldest_first = sorted(path.parent.glob(f"{self._stem}.*.nbc"), key=lambda each: each.stat().st_mtime)
            for old in oldest_first[:-FILES_PER_KERNEL]:
                old.unlink()

    def _recompile_outdated(self, hashes: dict[Any, str]) -> None:
        """Make sure that compiling the kernel now gives the code that its hash describes.

        Numba would reuse a function that it compiled before one of its globals changed, as happens in a notebook.
        """
        for function, fingerprint in hashes.items():
            if function.signatures and _compiled_from.get(function) != fingerprint:
                if function is self._kernel:
                    continue  # Its other signatures are not part of this one.
                function.recompile()
            _compiled_from[function] = fingerprint


def _read(path: Path) -> Any:
    try:
        return pickle.loads(path.read_bytes())
    except Exception:  # The file is missing, unreadable or damaged, and will be written again.
        return None


def _has_ambiguous_symbol(library: Any, functions: list[Any]) -> bool:
    """Tell whether compiled code calls a function that was not inlined, and whose name has no hash in it.

    Another process may use that name for other code, as with a recursive rule that is made by a closure.
    """
    defined = {each.name for each in library.get_defined_functions()}
    unhashed = (function for function in functions if not isinstance(function._cache, KernelCache))
    return any(each.fndesc.mangled_name in defined for function in unhashed for each in function.overloads.values())
