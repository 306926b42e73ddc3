"""Pickles values for envs in another process, so that each env has its own copy but large arrays cost memory once."""

import contextlib
import io
import mmap
import pickle
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import numpy as np

from parenv.system import SYSTEM

LARGE_BYTES = 2**20
"""The envs of a worker share an array of this size or more, until one writes to it."""

_inherited_lists: "weakref.WeakValueDictionary[int, Inherited]" = weakref.WeakValueDictionary()
_inherited_objects: dict[int, object] = {}
"""In a forked worker, these are the parent's objects that its envs use as they are, by their ids."""


class Reduced:
    """This placeholder unpickles as whatever its arguments describe. They are the return value of a `__reduce__`."""

    def __init__(self, *reduction: Any) -> None:
        self._reduction = reduction

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduction


def pickle_separately(values: Sequence[object], name: str) -> list[Any]:
    """Return placeholders that each unpickle as a separate copy of a value, even if `values` repeats one object.

    Envs in the same worker then share nothing, just as if each had a process of its own.

    Raises:
        TypeError: A value cannot be pickled. The message calls it `name`.
    """
    try:
        return _placeholders(values, _Pickler)
    except Exception as error:
        inherited = 'pass it to the factory and use context="fork", ' if "inheritance" in str(error) else ""
        hint = f"create what it holds inside the env, {inherited}or use SerialVecEnv or ThreadVecEnv"
        raise TypeError(f"{name} cannot be pickled for a worker process ({error}); {hint}") from error


class Inherited(list[Any]):
    """This list reaches a process that is forked after it was made, even if its items cannot be pickled.

    Each item is copied there as by `pickle_separately`, but for queues, locks, shared memory and the like.
    """

    def __init__(self, items: Sequence[Any]) -> None:
        super().__init__(items)
        _inherited_lists[id(self)] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return self._copy_items, (id(self),)

    @staticmethod
    def _copy_items(key: int) -> list[Any]:
        items = _inherited_lists[key]
        return list(items) if len(items) == 1 else pickle.loads(pickle.dumps(_placeholders(items, _ForkPickler)))


class _Pickler(cloudpickle.Pickler):
    """This pickler hands the data of large arrays and tensors to `keep`, and leaves them out of the pickle."""

    def __init__(self, file: io.BytesIO, keep: Callable[[Any], bool], plain: dict[int, Any]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL, keep)
        self._plain = plain

    def reducer_override(self, obj: Any) -> Any:
        # Only a plain, contiguous array gives pickle its memory. Each other one is converted once for all values.
        if type(obj) in (np.ndarray, np.memmap) and obj.nbytes >= LARGE_BYTES and not obj.dtype.hasobject:
            if type(obj) is np.memmap or not obj.flags.forc:
                if id(obj) not in self._plain:
                    self._plain[id(obj)] = obj, np.array(obj)
                return np.asarray, (self._plain[id(obj)][1],)
        elif (torch := sys.modules.get("torch")) and type(obj) is getattr(torch, "Tensor", None):
            with contextlib.suppress(RuntimeError, TypeError):  # NumPy cannot view every tensor.
                if obj.nbytes >= LARGE_BYTES:
                    return torch.from_numpy, (obj.numpy(),)
        return super().reducer_override(obj)


class _ForkPickler(_Pickler):
    """This pickler, which runs in a forked worker, refers to what processes share and to what cannot be pickled."""

    def reducer_override(self, obj: Any) -> Any:
        if not _is_shared(obj):
            reduction = super().reducer_override(obj)
            if reduction is not NotImplemented or isinstance(obj, type | type(_is_shared) | np.ndarray):
                return reduction
            with contextlib.suppress(Exception):
                reducer = self.dispatch_table.get(type(obj))
                return reducer(obj) if reducer else obj.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        _inherited_objects[id(obj)] = obj
        return _inherited_object, (id(obj),)


def _inherited_object(key: int) -> object:
    return _inherited_objects[key]


def _is_shared(obj: Any) -> bool:
    """Return whether an object is a way to reach other processes, which a copy of it would not be."""
    while isinstance(obj, np.ndarray | memoryview):
        obj = obj.base if isinstance(obj, np.ndarray) else obj.obj
    packages = {str(kind.__module__).partition(".")[0] for kind in type(obj).__mro__}
    if "torch" in packages and isinstance(obj, sys.modules["torch"].Tensor):
        return not obj.is_sparse and obj.is_shared()
    return isinstance(obj, mmap.mmap) or not packages.isdisjoint({"multiprocessing", "_ctypes"})


class _Template:
    """A template holds one large buffer in a worker, and gives each env a copy-on-write mapping of it."""

    def __init__(self, data: bytes) -> None:
        self._nbytes = len(data)
        self._data = data
        with contextlib.suppress(OSError):  # Under a limit on the size of files, each env gets a whole copy.
            self._handle = SYSTEM.create_shared_memory()
            weakref.finalize(self, SYSTEM.close_shared_memory, self._handle)
            self._memory = SYSTEM.map_shared_memory(self._handle, len(data))
            self._memory[:] = data
            self._data = b""

    def copy(self) -> Any:
        """Return a writable buffer whose changes nothing else sees."""
        return bytearray(self._data) if self._data else SYSTEM.map_copy_on_write(self._handle, self._nbytes)


def _placeholders(values: Sequence[object], pickler: type[_Pickler]) -> list[Reduced]:
    templates: dict[tuple[int, int], tuple[Reduced, memoryview]] = {}
    plain: dict[int, Any] = {}

    def dump(value: object) -> tuple[bytes, list[Reduced]]:
        used = []

        def keep(buffer: pickle.PickleBuffer) -> bool:
            raw = buffer.raw()
            if raw.nbytes >= LARGE_BYTES:
                key = np.asarray(raw).ctypes.data, raw.nbytes
                if key not in templates:  # The buffer is kept too, so that no other can take its address.
                    templates[key] = Reduced(_Template, (bytes(raw),)), raw
                used.append(templates[key][0])
            return raw.nbytes < LARGE_BYTES

        pickler(file := io.BytesIO(), keep, plain).dump(value)
        return file.getvalue(), used

    pickles = {key: dump(value) for key, value in {id(value): value for value in values}.items()}
    return [Reduced(_load, pickles[id(value)]) for value in values]


def _load(pickled: bytes, templates: list[_Template]) -> Any:
    return pickle.loads(pickled, buffers=[template.copy() for template in templates])
