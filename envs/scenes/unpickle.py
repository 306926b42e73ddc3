"""Reads untrusted pickles as plain data.

NumPy's own classes are never reached, since a crafted array of objects can point anywhere in memory.
"""

import collections
import pickle
from pathlib import Path
from typing import Any

import numpy as np


class _Dtype:
    """Stands in for a pickled `np.dtype`."""

    def __init__(self, code: str, *flags: bool) -> None:
        self.dtype = np.dtype(str(code))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    """Stands in for a pickled array. `np.asarray` gives its content."""

    def __init__(self, *placeholders: object) -> None:
        self._content = np.zeros(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, kind, fortran, data = state
        if isinstance(data, list):
            self._content = np.fromiter(data, object, len(data)).reshape(shape)
        else:
            self._content = _from_bytes(data, kind, shape, "F" if fortran else "C")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._content, dtype)


def _from_bytes(data: bytes, kind: _Dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    if kind.dtype.kind not in "biufUS":
        raise pickle.UnpicklingError(f"it has an array of {kind.dtype}")
    return np.frombuffer(data, kind.dtype).reshape(shape, order=order)


def _from_buffer(data: bytes, kind: _Dtype, shape: tuple[int, ...], order: str, axes: Any = None) -> _Array:
    array = _Array()
    array.__setstate__((1, shape, kind, order == "F", bytes(memoryview(data))))
    if axes is not None:  # From NumPy 2.4 on, an array with permuted axes is stored in the order of its memory.
        array._content = array._content.transpose(axes)
    return array


def _scalar(kind: _Dtype, data: bytes) -> Any:
    return _from_bytes(data, kind, (), "C").item()


def _latin1(text: str, encoding: str) -> bytes:
    """Rebuild bytes, which protocol 2 stores as text."""
    return text.encode("latin1")


_ALLOWED: dict[str, Any] = {
    **{f"builtins.{kind.__name__}": kind for kind in (int, float, list, dict, set, frozenset)},
    "collections.defaultdict": collections.defaultdict,
    "collections.OrderedDict": dict,
    "metadrive.scenario.scenario_description.ScenarioDescription": dict,
    "_codecs.encode": _latin1,
    "builtins.bytes": lambda: b"",
    "builtins.long": int,  # protocol 2 writes Python 2's name
    "numpy.dtype": _Dtype,
    "numpy.ndarray": None,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
}


class _Unpickler(pickle.Unpickler):
    """An unpickler that resolves only the names in `_ALLOWED`."""

    def find_class(self, module: str, name: str) -> Any:
        """Return the stand-in for an allowed name, and refuse any other."""
        known = f"{module}.{name}".replace("numpy._core.", "numpy.core.").replace("__builtin__.", "builtins.")
        if known not in _ALLOWED:
            raise pickle.UnpicklingError(f"it names {module}.{name}, which is not plain data and might run code")
        return _ALLOWED[known]


def read_pickle(path: Path) -> dict[Any, Any]:
    """Return the dictionary in a file. Pass what were its arrays through `np.asarray`."""
    try:
        with path.open("rb") as file:
            content = _Unpickler(file).load()
    except FileNotFoundError:
        raise FileNotFoundError(f"{path} is missing; copy the whole data set again") from None
    except OSError:
        raise
    except Exception as error:  # damaged bytes can raise anything
        raise ValueError(f"cannot read {path}: {error}; copy it again from a source that you trust") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} holds a {type(content).__name__}, not a dictionary; give a ScenarioNet data set")
    return content
