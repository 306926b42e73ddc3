"""Builds Gymnasium's vector info, in which each key holds an array over the rows and `_key` says which rows gave it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from parenv.infos.columns import Column, DenseColumn, Path, common_dtype, object_array


def assemble(num_rows: int, pieces: Sequence[Column | DenseColumn]) -> dict[str, Any]:
    """Join columns, which may come from several workers and disagree on their types, into one info."""
    info: dict[Any, Any] = {}
    for piece in pieces:  # In the usual case, each key is whole in one piece, and comes after its dictionary's own.
        *parents, key = piece.path
        inner: Any = info
        for parent in parents:
            inner = inner.setdefault(parent, {}) if type(inner) is dict else None
        if type(inner) is not dict or key in inner:
            return _assemble_general(num_rows, pieces)
        mask, values = piece[1:] if type(piece) is DenseColumn else _spread(num_rows, piece)
        inner[key], inner[f"_{key}"] = {} if values is None else values, mask
    return info


def _spread(num_rows: int, column: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Return a column's mask and values, with an entry for every row."""
    _, rows, given = column
    mask = np.zeros(num_rows, bool)
    if len(rows) == num_rows:
        mask.fill(True)
        return mask, given
    mask[rows] = True
    if given is None:
        return mask, None
    values = (np.empty if given.dtype.hasobject else np.zeros)((num_rows, *given.shape[1:]), given.dtype)
    values[rows] = given
    return mask, values


def _assemble_general(num_rows: int, pieces: Sequence[Column | DenseColumn]) -> dict[str, Any]:
    by_path: dict[Path, list[Column | DenseColumn]] = {}
    for piece in pieces:
        by_path.setdefault(piece.path, []).append(piece)
    info: dict[str, Any] = {}
    nested: dict[Path, dict[Any, Any]] = {(): info}
    # Deepest first, so that a dictionary is whole by the time that its own key is reached.
    for path in sorted(by_path, key=len, reverse=True):
        parts = by_path[path]
        if len(parts) == 1 and isinstance(parts[0], DenseColumn) and parts[0].values is not None:
            mask, values = parts[0].mask, parts[0].values
        else:
            columns = [part.sparse() for part in parts]
            mask, values = _join(num_rows, columns, nested.get(path, {}))
        parent = nested.setdefault(path[:-1], {})
        parent[path[-1]], parent[f"_{path[-1]}"] = values, mask
    # "final_info" has no column of its own, though the keys inside it do.
    at_top: dict[Any, Any] = {path[0]: inner for path, inner in nested.items() if len(path) == 1}
    return at_top | info


def split(num_rows: int, info: dict[str, Any]) -> list[dict[str, Any]]:
    """Split a vector info into one dictionary for each row. This is the reverse of `assemble`."""
    infos: list[dict[str, Any]] = [{} for _ in range(num_rows)]
    for key, values in info.items():
        mask = info.get(f"_{key}")
        if mask is None:
            continue
        if isinstance(values, dict):
            values = split(num_rows, values)
        elif values.ndim == 1:
            values = values.tolist()
        for row in np.flatnonzero(mask).tolist():
            infos[row][key] = values[row]
    return infos


def add_reserved_key(info: dict[str, Any], key: str, value: object, num_rows: int) -> None:
    """Add a key of parenv's own. An env's value under the same key moves to `env_<key>`."""
    if key in info:
        info[f"env_{key}"], info[f"_env_{key}"] = info[key], info[f"_{key}"]
    info[key], info[f"_{key}"] = value, np.ones(num_rows, dtype=bool)


def _join(num_rows: int, columns: list[Column], inner: dict[str, Any]) -> tuple[np.ndarray, Any]:
    """Return the mask and the values of one key. `inner` is the info of the rows whose value is a dictionary."""
    if len(columns) == 1 and columns[0].values is not None:
        return _spread(num_rows, columns[0])
    mask = np.zeros(num_rows, dtype=bool)
    for column in columns:
        mask[_index(column.rows)] = True
    arrays = [column.values for column in columns if column.values is not None]
    if not arrays:
        return mask, inner
    shape = arrays[0].shape[1:]
    dtype = common_dtype(frozenset(array.dtype for array in arrays))
    if len(arrays) == len(columns) and all(array.shape[1:] == shape for array in arrays):
        values = np.empty((num_rows, *shape), dtype) if dtype.hasobject else np.zeros((num_rows, *shape), dtype)
        for column in columns:
            values[_index(column.rows)] = column.values
        return mask, values
    values = np.empty(num_rows, dtype=object)
    dictionaries = object_array(split(num_rows, inner))
    for _, rows, given in columns:
        values[rows] = dictionaries[rows] if given is None else object_array(given)
    return mask, values


def _index(rows: np.ndarray) -> np.ndarray | slice:
    """Return a slice if many rows are consecutive, as a whole worker's are, since that is much faster to index with."""
    return slice(rows[0], rows[-1] + 1) if len(rows) > 64 and rows[-1] - rows[0] + 1 == len(rows) else rows
