"""Storage for one value of a space in each row: arrays where the size is fixed, and objects where it is not."""

from collections.abc import Callable, Mapping, Sequence, Sized
from copy import deepcopy
from typing import Any, Protocol

import numpy as np
from gymnasium import Space, spaces

from parenv.batch.validation import SpaceMismatchError, validate_array
from parenv.infos.columns import object_array

Index = slice | np.ndarray
Allocate = Callable[[tuple[int, ...], np.dtype], np.ndarray]
"""Gives a zeroed array [rows, *shape]."""

FIXED_SIZE = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Store(Protocol):
    """Writing raises `SpaceMismatchError` for a value that the space cannot hold."""

    def __setitem__(self, row: int, value: Any) -> None: ...

    def clear(self, row: int) -> None: ...

    def write_batch(self, rows: Index, count: int, batch: Any) -> None:
        """Write `count` values, given in Gymnasium's batched form."""

    def read_batch(self, rows: Index, copy: bool) -> Any:
        """Read values in Gymnasium's batched form."""

    def unbatch(self, rows: slice) -> Sequence[Any] | np.ndarray:
        """A value for each row, which its receiver may keep."""


def observation_store(space: Space, allocate: Allocate) -> Store:
    return _build(space, "", allocate, ArrayStore)


def action_store(space: Space, allocate: Allocate) -> Store:
    def leaf(space: Space, path: str, allocate: Allocate) -> Store:
        narrow = space.dtype in (np.float16, np.float32)
        return (FloatActionStore if narrow else ArrayStore)(space, path, allocate)

    return _build(space, "", allocate, leaf)


def quick_target(store: Store, row: int) -> tuple[Any, Any]:
    """A container and key through which to write a row.

    For a vector or a whole number that is a memory view, which checks the type and shape in C. It raises `TypeError`
    or `ValueError` for any value that is not an exact fit, and the store itself must then be asked.
    """
    if isinstance(store, ArrayStore) and store.array.ndim == 2:
        return store.array[row].data, slice(None)
    if isinstance(store, ArrayStore) and store.array.ndim == 1 and store.array.dtype.kind in "iu":
        return store.array.data, row
    return store, row


def variable_parts(space: Space) -> list[Space]:
    """The parts of a space whose values have no fixed size."""
    children = _children(space)
    if children is None:
        return [] if isinstance(space, FIXED_SIZE) else [space]
    return [part for child in children.values() for part in variable_parts(child)]


class ArrayStore:
    def __init__(self, space: Space, path: str, allocate: Allocate) -> None:
        self._shape, self._dtype = tuple(space.shape or ()), np.dtype(space.dtype)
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
        self.array[row] = self._conform(value, self._shape)

    def clear(self, row: int) -> None:
        self.array[row] = 0

    def write_batch(self, rows: Index, count: int, batch: Any) -> None:
        shape = (count, *self._shape)
        fits = type(batch) is np.ndarray and batch.dtype == self._dtype and batch.shape == shape
        self.array[rows] = batch if fits else self._conform(batch, shape)

    def read_batch(self, rows: Index, copy: bool) -> np.ndarray:
        return self.array[rows].copy() if copy and isinstance(rows, slice) else self.array[rows]

    def unbatch(self, rows: slice) -> np.ndarray:
        return self.array[rows].copy()

    def _conform(self, value: Any, shape: tuple[int, ...]) -> np.ndarray:
        try:
            return validate_array(value, shape, self._dtype)
        except SpaceMismatchError as mismatch:
            whole = shape != self._shape and mismatch.index is None
            batched = f", so {shape[0]} of them have the shape {shape}" if whole else ""
            problem = f"{mismatch}{_at(self._path)}, but its space is {self._label}{batched}"
            raise SpaceMismatchError(problem, mismatch.index) from None


class FloatActionStore(ArrayStore):
    """Hands float64 actions to the env unrounded, as Gymnasium does, though its space is narrower."""

    def __init__(self, space: Space, path: str, allocate: Allocate) -> None:
        super().__init__(space, path, lambda shape, _: allocate(shape, np.dtype(np.float64)))
        self._wide = allocate((), np.dtype(bool))

    def write_batch(self, rows: Index, count: int, batch: Any) -> None:
        array = self._conform(batch, (count, *self._shape))
        self.array[rows], self._wide[rows] = array, array.dtype == np.float64

    def unbatch(self, rows: slice) -> np.ndarray:
        return self.array[rows].astype(np.float64 if self._wide[rows][0] else self._dtype)


class ObjectStore:
    """For `Text`, `Sequence`, `Graph`, `OneOf` and custom spaces, whose batched form is a tuple."""

    def __init__(self, path: str, allocate: Allocate) -> None:
        self._array = allocate((), np.dtype(object))
        self._path = path

    def __setitem__(self, row: int, value: Any) -> None:
        self._array[row] = deepcopy(value)

    def clear(self, row: int) -> None:
        self._array[row] = None

    def write_batch(self, rows: Index, count: int, batch: Any) -> None:
        if not isinstance(batch, Sized) or isinstance(batch, str | Mapping) or len(batch) != count:
            given = f"of length {len(batch)}" if isinstance(batch, list | tuple) else f"of type {type(batch).__name__}"
            raise SpaceMismatchError(f"{given}{_at(self._path)}, but a sequence of {count} is needed")
        self._array[rows] = object_array(map(deepcopy, batch))  # type: ignore[call-overload]

    def read_batch(self, rows: Index, copy: bool) -> tuple[Any, ...]:
        values = tuple(self._array[rows])
        return deepcopy(values) if copy else values

    def unbatch(self, rows: slice) -> tuple[Any, ...]:
        return self.read_batch(rows, copy=True)


class NestedStore:
    """For `Dict` and `Tuple`."""

    def __init__(self, space: Space, path: str, children: dict[Any, Store]) -> None:
        self.children = children
        self._is_dict, self._path = isinstance(space, spaces.Dict), path

    def __setitem__(self, row: int, value: Any) -> None:
        for child, part in zip(self.children.values(), self._parts(value), strict=True):
            child[row] = part

    def clear(self, row: int) -> None:
        for child in self.children.values():
            child.clear(row)

    def write_batch(self, rows: Index, count: int, batch: Any) -> None:
        for child, part in zip(self.children.values(), self._parts(batch), strict=True):
            child.write_batch(rows, count, part)

    def read_batch(self, rows: Index, copy: bool) -> Any:
        return self._whole([child.read_batch(rows, copy) for child in self.children.values()])

    def unbatch(self, rows: slice) -> list[Any]:
        parts = [child.unbatch(rows) for child in self.children.values()]
        return [self._whole(values) for values in zip(*parts, strict=True)]

    def _whole(self, parts: Sequence[Any]) -> Any:
        return dict(zip(self.children, parts, strict=True)) if self._is_dict else tuple(parts)

    def _parts(self, value: Any) -> list[Any]:
        try:
            if self._is_dict or len(value) == len(self.children):
                return [value[key] for key in self.children]
        except (LookupError, TypeError):
            pass
        if isinstance(value, Mapping):
            given = f"with the keys {list(value)}"
        else:
            given = f"of length {len(value)}" if isinstance(value, list | tuple) else f"of type {type(value).__name__}"
        space = f"a Dict with the keys {list(self.children)}" if self._is_dict else f"a Tuple of {len(self.children)}"
        raise SpaceMismatchError(f"{given}{_at(self._path)}, but its space is {space}")


def _build(space: Space, path: str, allocate: Allocate, leaf: Callable[[Space, str, Allocate], Store]) -> Store:
    children = _children(space)
    if children is not None:
        stores = {key: _build(child, f"{path}[{key!r}]", allocate, leaf) for key, child in children.items()}
        return NestedStore(space, path, stores)
    return leaf(space, path, allocate) if isinstance(space, FIXED_SIZE) else ObjectStore(path, allocate)


def _children(space: Space) -> dict[Any, Space] | None:
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else None


def _at(path: str) -> str:
    return f" at {path}" if path else ""
