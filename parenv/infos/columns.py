"""Turns each env's info dictionary into columns, one for each key."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

Path = tuple[Hashable, ...]
_ARRAYS = frozenset({np.ndarray})
_SHAPE, _DTYPE = attrgetter("shape"), attrgetter("dtype")


class Column(NamedTuple):
    """A column holds the values that some rows gave for one key."""

    path: Path
    """The key, after the keys of the dictionaries that it is nested in."""
    rows: np.ndarray
    """The n rows that gave a value, in ascending order."""
    values: np.ndarray | None
    """The values [n, ...], or None if they are dictionaries, whose own keys have columns."""

    def sparse(self) -> "Column":
        """Return this column, which is sparse already."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # Lists pickle many times as fast as small arrays do.
        values = self.values
        listed = values.tolist() if values is not None and values.dtype.hasobject and values.ndim == 1 else values
        return _from_lists, (self.path, self.rows.tolist(), listed)


class DenseColumn(NamedTuple):
    """A dense column has an entry for every row. Rows that gave no value are false in `mask`, and hold zero or None."""

    path: Path
    mask: np.ndarray
    values: np.ndarray | None

    def sparse(self) -> Column:
        """Return a column of only the rows that gave a value."""
        rows = np.flatnonzero(self.mask)
        return Column(self.path, rows, None if self.values is None else self.values[rows])


InfoEncoder = Callable[[Sequence[int], Sequence[dict[str, Any]], Path], list[Column]]
"""Turns the infos of some rows into columns under a prefix, as `to_columns` does."""


def _from_lists(path: Path, rows: list[int], values: list[Any] | np.ndarray | None) -> Column:
    return Column(path, np.array(rows, dtype=np.intp), object_array(values) if isinstance(values, list) else values)


def to_columns(rows: Sequence[int], infos: Sequence[dict[Any, Any]], prefix: Path = ()) -> list[Column]:
    """Return the columns of `infos`, which belong to `rows`. They must be copies of the envs' own."""
    columns = []
    every_row = _index_array(rows) if isinstance(rows, range) else np.array(rows, dtype=np.intp)
    for key in _keys(infos):
        values = [info[key] for info in infos if key in info]
        where = every_row if len(values) == len(infos) else every_row[[key in info for info in infos]]
        path = (*prefix, key)
        kinds = frozenset(map(type, values))
        if (dtype := _number_dtype(kinds)) is not None:
            try:
                columns.append(Column(path, where, np.array(values, dtype)))
            except OverflowError:
                columns.append(Column(path, where, object_array(values)))
        elif all(issubclass(kind, dict) for kind in kinds):
            columns.append(Column(path, where, None))
            columns += to_columns(where.tolist(), values, path)
        else:
            columns.append(Column(path, where, _stack(values, kinds)))
    return columns


def object_array(values: Iterable[object]) -> np.ndarray:
    """Return a one-dimensional object array, even if the values are sequences."""
    return np.fromiter(values, dtype=object)


@lru_cache(maxsize=256)
def common_dtype(kinds: frozenset[Any]) -> np.dtype:
    """Return a numeric dtype that holds every value of these dtypes, or the object dtype if there is none."""
    dtypes = {np.dtype(kind) for kind in kinds}
    if len(dtypes) == 1:
        return dtypes.pop()
    if all(dtype.kind in "biufc" for dtype in dtypes):
        common = np.result_type(*dtypes)
        # NumPy joins signed and unsigned 64-bit integers as floats, which rounds them.
        if common.kind != "f" or any(dtype.kind == "f" for dtype in dtypes):
            return common
    return np.dtype(object)


@lru_cache(maxsize=64)
def _index_array(rows: range) -> np.ndarray:
    return np.array(rows, dtype=np.intp)


def _keys(infos: Sequence[dict[Any, Any]]) -> Iterable[Hashable]:
    """Return the keys of `infos`, in the order in which they first appear."""
    first = infos[0]
    return first if len(set().union(*infos)) == len(first) else dict.fromkeys(chain.from_iterable(infos))


@lru_cache(maxsize=256)
def _number_dtype(kinds: frozenset[type]) -> np.dtype | None:
    return common_dtype(kinds) if all(map(_is_number, kinds)) else None


def _stack(values: list[Any], kinds: frozenset[type]) -> np.ndarray:
    if kinds == _ARRAYS or all(_is_number(kind) or issubclass(kind, np.ndarray) for kind in kinds):
        arrays = values if kinds == _ARRAYS else [np.asarray(value) for value in values]
        if len(set(map(_SHAPE, arrays))) == 1:
            return np.array(arrays, dtype=common_dtype(frozenset(map(_DTYPE, arrays))))
    return object_array(values)


def _is_number(kind: type) -> bool:
    """Return whether Gymnasium puts values of this type in a numeric array."""
    return kind in (int, float, bool) or issubclass(kind, np.number)
