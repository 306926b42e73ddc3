"""Pickles values for envs in another process, so that each env has its own copy but large arrays cost memory once."""

import contextlib
import io
import mmap
import pickle
import sys
import weakref
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from types import FunctionType
from typing import Any

import cloudpickle
import numpy as np

from parenv.system import SYSTEM

LARGE_BYTES = 2**20
"""The envs of a worker share arrays that add up to this size or more, until one of them writes."""
SMALL_BYTES = 2**10
"""A smaller array is not worth sharing, even among many."""

_ALIGNMENT = 64
_BufferKey = tuple[int, int]
"""A buffer is identified by its address and its size."""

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
    """This pickler leaves the memory of arrays and tensors out of the pickle, and lists it in `buffers`.

    `contiguous` caches copies of strided arrays by their ids, so that several values list the same memory.
    """

    def __init__(self, file: io.BytesIO, contiguous: dict[int, tuple[np.ndarray, np.ndarray]]) -> None:
        buffers: list[memoryview] = []

        def is_in_band(buffer: pickle.PickleBuffer) -> bool:
            if (raw := buffer.raw()).nbytes >= SMALL_BYTES:
                buffers.append(raw)
            return raw.nbytes < SMALL_BYTES

        super().__init__(file, pickle.HIGHEST_PROTOCOL, is_in_band)
        self.buffers = buffers
        self._contiguous = contiguous

    def reducer_override(self, obj: Any) -> Any:
        # NumPy hands over the memory only of a contiguous array of its own class, and not of dates or times.
        if type(obj) in (np.ndarray, np.memmap, np.recarray) and obj.nbytes >= SMALL_BYTES and not obj.dtype.hasobject:
            if not obj.flags.forc:
                if id(obj) not in self._contiguous:
                    self._contiguous[id(obj)] = obj, obj.copy()
                return _identity, (self._contiguous[id(obj)][1],)
            if type(obj) is not np.ndarray or obj.dtype.kind in "mMV":
                plain = np.asarray(obj).view(f"S{obj.itemsize}")
                return np.ndarray.view, (plain, obj.dtype, type(obj))
        elif (torch := sys.modules.get("torch")) and type(obj) is getattr(torch, "Tensor", None):
            with contextlib.suppress(RuntimeError, TypeError):  # NumPy cannot view every tensor.
                if obj.nbytes >= LARGE_BYTES:
                    return torch.from_numpy, (obj.numpy(),)
        return super().reducer_override(obj)


def _identity(value: Any) -> Any:
    return value


class _ForkPickler(_Pickler):
    """This pickler, which runs in a forked worker, refers to what processes share and to what cannot be pickled."""

    def reducer_override(self, obj: Any) -> Any:
        if not _is_shared(obj):
            reduction = super().reducer_override(obj)
            if reduction is not NotImplemented or isinstance(obj, type | FunctionType | np.ndarray):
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


class _CopyOnWriteBlock:
    """This block holds some arrays' memory once in a worker, and gives each env a copy-on-write mapping of it."""

    def __init__(self, data: bytes) -> None:
        self._nbytes = len(data)
        self._data = data
        if len(data) < LARGE_BYTES:
            return
        with contextlib.suppress(OSError):  # Under a limit on the size of files, each env gets a whole copy.
            self._handle = SYSTEM.create_shared_memory()
            weakref.finalize(self, SYSTEM.close_shared_memory, self._handle)
            self._memory = SYSTEM.map_shared_memory(self._handle, len(data))
            self._memory[:] = data
            self._data = b""

    def copy(self) -> memoryview:
        """Return a writable buffer whose changes nothing else sees."""
        if self._data:
            return np.frombuffer(self._data, np.uint8).copy().data
        return SYSTEM.map_copy_on_write(self._handle, self._nbytes)


def _placeholders(values: Sequence[object], kind: type[_Pickler]) -> list[Reduced]:
    """Pickle each distinct value. The buffers that the same values use are gathered into one block."""
    contiguous: dict[int, Any] = {}
    pickles: dict[int, tuple[bytes, list[_BufferKey]]] = {}
    buffers: dict[_BufferKey, memoryview] = {}  # Holding a buffer keeps any other from taking its address.
    users: dict[_BufferKey, set[int]] = defaultdict(set)
    for value_id, value in {id(value): value for value in values}.items():
        (pickler := kind(file := io.BytesIO(), contiguous)).dump(value)
        keys = [(np.asarray(raw).ctypes.data, raw.nbytes) for raw in pickler.buffers]
        pickles[value_id] = file.getvalue(), keys
        buffers.update((key, raw) for key, raw in zip(keys, pickler.buffers, strict=True) if key not in buffers)
        for key in keys:
            users[key].add(value_id)

    groups: dict[frozenset[int], list[_BufferKey]] = defaultdict(list)
    for key, value_ids in users.items():
        groups[frozenset(value_ids)].append(key)
    places: dict[_BufferKey, tuple[Reduced, slice]] = {}
    for keys in groups.values():
        padded = [(buffers[key], bytes(-key[1] % _ALIGNMENT)) for key in keys]
        block = Reduced(_CopyOnWriteBlock, (b"".join(chain.from_iterable(padded)),))
        start = 0
        for key, (raw, padding) in zip(keys, padded, strict=True):
            places[key] = block, slice(start, start + len(raw))
            start += len(raw) + len(padding)
    arguments = {value_id: (pickled, [places[key] for key in keys]) for value_id, (pickled, keys) in pickles.items()}
    return [Reduced(_load, arguments[id(value)]) for value in values]


def _load(pickled: bytes, places: list[tuple[_CopyOnWriteBlock, slice]]) -> Any:
    copies = {block: block.copy() for block in {block for block, _ in places}}
    return pickle.loads(pickled, buffers=[copies[block][part] for block, part in places])
