"""Stores one value of a space in each row, in numeric arrays if its size is fixed and in object arrays if not."""

from collections.abc import Callable, Mapping, Sequence, Sized
from copy import deepcopy
from typing import Any, Protocol

import numpy as np
from gymnasium import Space, spaces

from parenv.batch.validation import SpaceMismatchError, validate_array
from parenv.infos.columns import object_array

Index = slice | np.ndarray
Allocate = Callable[[tuple[int, ...], np.dtype], np.ndarray]
"""Returns a zeroed array [rows, *shape]."""

FIXED_SIZE = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Store(Protocol):
    """A store holds a value for each row. Writing raises `SpaceMismatchError` if the space cannot hold the value."""

    def __setitem__(self, row: int, value: Any) -> None: ...

    def read(self, row: int) -> Any:
        """Return a copy of one row's value."""

    def is_exact(self, value: Any) -> bool:
        """Return whether `read` would give `value` back in the very types that it has."""

    def clear(self, row: int) -> None:
        """Set a row to zero, or to None."""

    def write_batch(self, rows: Index, count: int, batch: Any) -> None:
        """Write `count` values, given in Gymnasium's batched form."""

    def read_batch(self, rows: Index, copy: bool) -> Any:
        """Read values in Gymnasium's batched form."""

    def unbatch(self, rows: slice) -> Sequence[Any] | np.ndarray:
        """Return a separate value for each row, which the caller may keep."""


def make_store(space: Space, allocate: Allocate, for_actions: bool = False, path: str = "") -> Store:
    """Make the store for a space. `path` is the space's place within a nested one, for error messages."""
    if (children := _children(space)) is not None:
        stores = {key: make_store(child, allocate, for_actions, f"{path}[{key!r}]") for key, child in children.items()}
        return NestedStore(space, path, stores)
    if not isinstance(space, FIXED_SIZE):
        return ObjectStore(path, allocate)
    narrow_actions = for_actions and space.dtype in (np.float16, np.float32)
    return (FloatActionStore if narrow_actions else ArrayStore)(space, path, allocate)


def fast_write_target(store: Store, row: int) -> tuple[Any, Any]:
    """Return a container and a key through which to write one row.

    For a vector or an integer, the container is a memory view, which checks the type and shape in C. It raises
    `TypeError` or `ValueError` for any value that is not an exact fit, which must then be written through the store.
    """
    if isinstance(store, ArrayStore) and store.array.ndim == 2:
        return store.array[row].data, slice(None)
    if isinstance(store, ArrayStore) and store.array.ndim == 1 and store.array.dtype.kind in "iu":
        return store.array.data, row
    return store, row


def variable_parts(space: Space) -> list[Space]:
    """Return the parts of a space whose values have no fixed size."""
    children = _children(space)
    if children is None:
        return [] if isinstance(space, FIXED_SIZE) else [space]
    return [part for child in children.values() for part in variable_parts(child)]


class ArrayStore:
    """This store keeps the values of a fixed-size space in one array [rows, ...]."""

    def __init__(self, space: Space, path: str, allocate: Allocate) -> None:
        self._shape = tuple(space.shape or ())
        self._dtype = np.dtype(space.dtype)
        self.array = allocate(self._shape, self._dtype)
        name = f"Box{self._shape}" if isinstance(space, spaces.Box) else repr(space)
        self._label = f"{name} of {self._dtype}"
        self._path = path
        self._ints = range(0)
        if self._dtype.kind in "iu" and not self._shape:
            bounds = np.iinfo(self._dtype.name)
            self._ints = range(bounds.min, bounds.max + 1)

    def __setitem__(self, row: int, value: Any) -> None:
        if type(value) is np.ndarray:
            if value.dtype == self._dtype and value.shape == self._shape:
                self.array[row] = value
                return
        elif type(value) is int and value in self._ints:
            self.array[row] = value
            return
        self.array[row] = self._validate(value, self._shape)

    def read(self, row: int) -> Any:
        return self.array[row].copy() if self._shape else self.array[row]

    def is_exact(self, value: Any) -> bool:
        if self._shape:
            return type(value) is np.ndarray and value.dtype == self._dtype and value.shape == self._shape
        return type(value) is self._dtype.type

    def clear(self, row: int) -> None:
        self.array[row] = 0

    def write_batch(self, rows: Index, count: int, batch: Any) -> None:
        shape = (count, *self._shape)
        fits = type(batch) is np.ndarray and batch.dtype == self._dtype and batch.shape == shape
        self.array[rows] = batch if fits else self._validate(batch, shape)

    def read_batch(self, rows: Index, copy: bool) -> np.ndarray:
        return self.array[rows].copy() if copy and isinstance(rows, slice) else self.array[rows]

    def unbatch(self, rows: slice) -> np.ndarray:
        return self.array[rows].copy()

    def _validate(self, value: Any, shape: tuple[int, ...]) -> np.ndarray:
        try:
            return validate_array(value, shape, self._dtype)
        except SpaceMismatchError as mismatch:
            whole = shape != self._shape and mismatch.index is None
            batched = f", so {shape[0]} of them have the shape {shape}" if whole else ""
            problem = f"{mismatch}{_at(self._path)}, but its space is {self._label}{batched}"
            raise SpaceMismatchError(problem, mismatch.index) from None


class FloatActionStore(ArrayStore):
    """This store passes float64 actions to the env unrounded, as Gymnasium does, though the space is narrower."""

    def __init__(self, space: Space, path: str, allocate: Allocate) -> None:
        super().__init__(space, path, lambda shape, _: allocate(shape, np.dtype(np.float64)))
        self._is_float64 = allocate((), np.dtype(bool))

    def write_batch(self, rows: Index, count: int, batch: Any) -> None:
        shape = (count, *self._shape)
        fits = type(batch) is np.ndarray and batch.dtype.kind == "f" and batch.shape == shape
        self.array[rows] = array = batch if fits else self._validate(batch, shape)
        self._is_float64[rows] = array.dtype.char == "d"

    def read_batch(self, rows: Index, copy: bool) -> np.ndarray:
        return self.array[rows].astype(self._dtype)

    def unbatch(self, rows: slice) -> np.ndarray:
        return self.array[rows].astype(np.float64 if self._is_float64[rows][0] else self._dtype)


class ObjectStore:
    """This store is for `Text`, `Sequence`, `Graph`, `OneOf` and custom spaces, whose batched form is a tuple."""

    def __init__(self, path: str, allocate: Allocate) -> None:
        self._array = allocate((), np.dtype(object))
        self._path = path

    def __setitem__(self, row: int, value: Any) -> None:
        self._array[row] = deepcopy(value)

    def read(self, row: int) -> Any:
        return deepcopy(self._array[row])

    def is_exact(self, value: Any) -> bool:
        return True

    def clear(self, row: int) -> None:
        self._array[row] = None

    def write_batch(self, rows: Index, count: int, batch: Any) -> None:
        if not isinstance(batch, Sized) or isinstance(batch, str | Mapping) or len(batch) != count:
            raise SpaceMismatchError(f"{_describe(batch)}{_at(self._path)}, but a sequence of {count} is needed")
        self._array[rows] = object_array(map(deepcopy, batch))  # type: ignore[call-overload]

    def read_batch(self, rows: Index, copy: bool) -> tuple[Any, ...]:
        values = tuple(self._array[rows])
        return deepcopy(values) if copy else values

    def unbatch(self, rows: slice) -> tuple[Any, ...]:
        return self.read_batch(rows, copy=True)


class NestedStore:
    """This store is for `Dict` and `Tuple` spaces, and has a child store for each part."""

    def __init__(self, space: Space, path: str, children: dict[Any, Store]) -> None:
        self.children = children
        self._is_dict = isinstance(space, spaces.Dict)
        self._path = path

    def __setitem__(self, row: int, value: Any) -> None:
        for child, part in zip(self.children.values(), self._split(value), strict=True):
            child[row] = part

    def read(self, row: int) -> Any:
        return self._combine([child.read(row) for child in self.children.values()])

    def is_exact(self, value: Any) -> bool:
        if type(value) is not (dict if self._is_dict else tuple) or len(value) != len(self.children):
            return False
        return all(child.is_exact(value[key]) for key, child in self.children.items())

    def clear(self, row: int) -> None:
        for child in self.children.values():
            child.clear(row)

    def write_batch(self, rows: Index, count: int, batch: Any) -> None:
        for child, part in zip(self.children.values(), self._split(batch), strict=True):
            child.write_batch(rows, count, part)

    def read_batch(self, rows: Index, copy: bool) -> Any:
        return self._combine([child.read_batch(rows, copy) for child in self.children.values()])

    def unbatch(self, rows: slice) -> list[Any]:
        parts = [child.unbatch(rows) for child in self.children.values()]
        return [self._combine(values) for values in zip(*parts, strict=True)]

    def _combine(self, parts: Sequence[Any]) -> Any:
        return dict(zip(self.children, parts, strict=True)) if self._is_dict else tuple(parts)

    def _split(self, value: Any) -> list[Any]:
        try:
            if self._is_dict or len(value) == len(self.children):
                return [value[key] for key in self.children]
        except (LookupError, TypeError):
            pass
        given = f"with the keys {list(value)}" if isinstance(value, Mapping) else _describe(value)
        space = f"a Dict with the keys {list(self.children)}" if self._is_dict else f"a Tuple of {len(self.children)}"
        raise SpaceMismatchError(f"{given}{_at(self._path)}, but its space is {space}")


def _children(space: Space) -> dict[Any, Space] | None:
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else None


def _describe(value: object) -> str:
    return f"of length {len(value)}" if isinstance(value, list | tuple) else f"of type {type(value).__name__}"


def _at(path: str) -> str:
    return f" at {path}" if path else ""
