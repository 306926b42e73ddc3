"""Carries numeric infos through shared memory.

No env declares its info keys, so they are learned. A column first arrives pickled. The parent then gives it a field in
the buffer, and tells each worker with its next command. From then on the workers write it in place, and the parent
reads it for all of them with one copy.
"""

import math
from collections.abc import Callable, Iterable
from mmap import mmap
from typing import Any, NamedTuple

import numpy as np

from parenv.infos.columns import Column, DenseColumn, Path

MAX_FIELDS = 63
"""Each field has one bit in an int64."""
BYTES_PER_ROW = 2**14
MAX_BYTES = 2**28
MAX_PLANS = 64
_ALL = slice(None)


class InfoField(NamedTuple):
    """A field is identified by an info key, and by the dtype and shape of one row's value."""

    path: Path
    dtype: np.dtype | None
    shape: tuple[int, ...]

    @classmethod
    def of(cls, column: Column) -> "InfoField":
        """Return the field that can hold a column."""
        values = column.values
        return cls(column.path, None, ()) if values is None else cls(column.path, values.dtype, values.shape[1:])


class SharedInfoBuffer:
    """`SharedInfoBuffer` is one process's view of the buffer, which covers `rows` out of `num_rows`."""

    def __init__(self, allocate: Callable[[int], mmap], num_rows: int, rows: slice) -> None:
        self.fields: dict[InfoField, int] = {}
        # Memory that no column touches costs nothing.
        self._memory = allocate(8 * num_rows + 64 + min(num_rows * BYTES_PER_ROW, MAX_BYTES))
        self._num_rows = num_rows
        self._rows = rows
        self._columns: list[DenseColumn] = []
        self._offset = 0
        # Each worker uses the entry of its first row, which has a bit set for each field that holds values.
        self._used = self._allocate(np.dtype(np.int64), ())
        self._used_words = self._used.data
        self._written = 0
        self._plans: dict[int, Any] = {}
        """How `read_info` copies each recent set of fields, by their bits."""

    def add(self, field: InfoField) -> None:
        """Add a field, if it is numeric and there is room. The same calls give the same layout in every process."""
        if field in self.fields or len(self.fields) == MAX_FIELDS:
            return
        if not all(type(key) in (str, int) for key in field.path) or (field.dtype and field.dtype.kind not in "biufc"):
            return
        row_bytes = 1 + (0 if field.dtype is None else field.dtype.itemsize * math.prod(field.shape))
        if self._offset + self._num_rows * row_bytes + 128 <= len(self._memory):
            mask = self._allocate(np.dtype(bool), ())
            values = None if field.dtype is None else self._allocate(field.dtype, field.shape)
            self._columns.append(DenseColumn(field.path, mask, values))
            self.fields[field] = len(self.fields)

    def write(self, columns: list[Column]) -> list[Column]:
        """Replace what this worker wrote last time, and return the columns that have no field."""
        stale = self._written
        written = 0
        remaining = []
        for column in columns:
            path, rows, given = column
            # A plain tuple is quicker to make than the `InfoField` that it equals.
            index = self.fields.get((path, None, ()) if given is None else (path, given.dtype, given.shape[1:]))  # type: ignore[call-overload]
            if index is None:
                remaining.append(column)
                continue
            bit = 1 << index
            _, mask, values = self._columns[index]
            whole = len(rows) == len(mask)
            if stale & bit and not whole:
                mask.fill(False)
                if values is not None:
                    values.fill(0)
            mask[_ALL if whole else rows] = True
            if values is not None:
                values[_ALL if whole else rows] = given
            stale &= ~bit
            written |= bit
        if stale:
            self._erase(stale, _ALL)
        if written != self._written:
            self._used[0] = self._written = written
        return remaining

    def read(self, rows: slice | np.ndarray, first_rows: Iterable[int]) -> list[DenseColumn]:
        """Return copies of the columns that some workers hold now, given their rows and each one's first row."""
        bits = 0
        for row in first_rows:
            bits |= self._used_words[row]
        return [
            DenseColumn(path, mask[rows].copy(), None if values is None else values[rows].copy())
            for path, mask, values in self._columns_in(bits)
        ]

    def read_info(self, first_rows: Iterable[int]) -> dict[Any, Any] | None:
        """Return the info of all the workers, as `assemble` would. It is None if a key has values of several types."""
        bits = 0
        for row in first_rows:
            bits |= self._used_words[row]
        if bits not in self._plans:
            columns = self._columns_in(bits)
            paths = [column.path for column in columns]
            leaves = {column.path for column in columns if column.values is not None}
            is_plain = len(set(paths)) == len(paths) and not any(path[:-1] in leaves for path in paths)
            plan: Any = [(path[:-1], path[-1], f"_{path[-1]}", mask, values) for path, mask, values in columns]
            self._plans = dict(list(self._plans.items())[-MAX_PLANS:])
            self._plans[bits] = plan if is_plain else None
        if (plan := self._plans[bits]) is None:
            return None
        info: dict[Any, Any] = {}
        for parents, key, mask_key, mask, values in plan:
            inner = info
            for parent in parents:
                inner = inner.setdefault(parent, {})
            inner[key] = inner.get(key, {}) if values is None else values.copy()
            inner[mask_key] = mask.copy()
        return info

    def clear(self, rows: slice) -> None:
        """Clear a worker's rows for its replacement. It may have died while writing, so its bits are not trusted."""
        self._erase(-1, rows)
        self._used[rows] = 0

    def _erase(self, bits: int, rows: slice) -> None:
        for _, mask, values in self._columns_in(bits):
            mask[rows] = False
            if values is not None:
                values[rows] = 0

    def _columns_in(self, bits: int) -> list[DenseColumn]:
        return [column for index, column in enumerate(self._columns) if bits >> index & 1]

    def _allocate(self, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
        array: np.ndarray = np.ndarray((self._num_rows, *shape), dtype, self._memory, self._offset)
        self._offset += -(-array.nbytes // 64) * 64
        return array[self._rows]
