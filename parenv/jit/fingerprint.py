"""Hashes everything that Numba compiles into a function: its code, the functions it calls and the constants it reads.

The hash is taken from the objects in memory, not from source files, so it also covers notebooks, closures and
constants that are computed at import.
"""

import builtins
import dis
import enum
import hashlib
import inspect
import os
import sys
from collections.abc import Iterator
from types import CodeType, EllipsisType, FunctionType, ModuleType, NoneType
from typing import Any

import numba
import numpy as np
from numba.core.extending import _Intrinsic
from numba.core.typing.templates import builtin_registry
from numba.extending import is_jitted

LIBRARIES = frozenset({"builtins", "cmath", "math", "numba", "numpy", "_operator"})
"""Numba itself implements their functions, so a name and the versions of Python, Numba and NumPy identify each one."""

_NUMBA_FOLDERS = tuple(f"{numba.__path__[0]}{suffix}{os.sep}" for suffix in ("", "_cuda"))
_DESCRIBED_BY_REPR = (int, float, complex, str, bytes, NoneType, EllipsisType, slice, np.dtype, numba.types.Type)


class UnknownDependencyError(Exception):
    """A function uses an object whose effect on the compiled code cannot be hashed."""


def fingerprints(kernel: Any) -> dict[Any, str]:
    """Return a hash for a jitted function, and before it one for each jitted function that it calls, callees first.

    Raises:
        UnknownDependencyError: One of them uses something else, such as a function registered with `@overload`.
    """
    hashes: dict[Any, str] = {}
    _hash_jitted(kernel, hashes)
    if extended := _names_extended_outside_numba():  # There are usually none, which saves reading the code again.
        for jitted in hashes:
            if hidden := extended & _names_used(jitted.py_func):
                raise UnknownDependencyError(*hidden)
    return hashes


def digest(description: object) -> str:
    """Hash nested lists and tuples of plain values."""
    return hashlib.sha256(repr(description).encode()).hexdigest()[:24]


def describe_type(kind: Any) -> object:
    """Describe an argument's Numba type. The type's own name leaves out the field names of a named tuple."""
    members = getattr(kind, "types", ())
    return str(kind), getattr(kind, "fields", None) and list(kind.fields), [describe_type(each) for each in members]


def _hash_jitted(jitted: Any, hashes: dict[Any, str]) -> str:
    if jitted not in hashes:
        function = jitted.py_func
        hashes[jitted] = function.__name__  # This stands for the function where it calls itself.
        parts = jitted.targetoptions, jitted.locals, function.__code__, function.__defaults__, *_references(function)
        description = _describe(parts, hashes)
        del hashes[jitted]  # It goes after its callees.
        hashes[jitted] = digest(description)
    return hashes[jitted]


def _describe(value: Any, hashes: dict[Any, str]) -> object:
    """Turn a value into nested plain values that are the same in every process."""
    if is_jitted(value):
        return _hash_jitted(value, hashes)
    if isinstance(value, enum.Enum):
        return repr(value), _describe(value.value, hashes)
    if isinstance(value, np.ndarray | np.generic):
        return repr(value.dtype), value.shape, value.strides, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, _DESCRIBED_BY_REPR):
        return repr(value)
    if isinstance(value, tuple):
        return getattr(value, "_fields", None), [_describe(each, hashes) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(_describe(each, hashes)) for each in value)
    if isinstance(value, dict):
        return _describe(tuple(sorted(value.items())), hashes)
    if isinstance(value, CodeType):
        names = value.co_names, value.co_varnames, value.co_freevars
        return _describe((value.co_code, value.co_exceptiontable, value.co_argcount, value.co_consts, names), hashes)
    if isinstance(value, type) and hasattr(value, "_field_defaults"):
        return _describe((value._fields, value._field_defaults), hashes)  # type: ignore[attr-defined]
    return _describe_callable(value)


def _describe_callable(value: Any) -> object:
    module = sys.modules.get(getattr(value, "__module__", "numpy"))  # NumPy's ufuncs name no module before 2.2.
    name = getattr(value, "__name__", "")
    if module is not None and getattr(module, name, None) is value:
        package = module.__name__.partition(".")[0]
        if package in LIBRARIES:
            return module.__name__, name
        if package == "parenv" and isinstance(value, _Intrinsic):
            return inspect.getsource(module), name  # Our intrinsics use nothing of ours outside their own module.
    raise UnknownDependencyError(name)


def _names_extended_outside_numba() -> set[str]:
    """Return the functions, methods and attributes that other code has given to Numba with `@overload` and its kin."""
    names = set()
    for template in (*builtin_registry.functions, *builtin_registry.attributes):
        implementation = getattr(template, "_overload_func", None)
        if implementation is not None and not inspect.getfile(implementation).startswith(_NUMBA_FOLDERS):
            names.add(getattr(template, "_attr", None) or getattr(template.key, "__name__", repr(template.key)))
    return names


def _names_used(function: FunctionType) -> set[str]:
    """Return the names in a function's code, and the own names of what it reads, which may be under an alias."""
    return _all_names(function.__code__) | {getattr(each, "__name__", "") for each in _references(function)}


def _all_names(code: CodeType) -> set[str]:
    inner = (_all_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def _references(function: FunctionType) -> Iterator[Any]:
    """Yield the globals and closure variables that a function reads. For `rules.GRAVITY`, that is the attribute."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    for operation, name, *attributes in _dotted_names(function.__code__):
        try:
            if operation == "LOAD_GLOBAL":
                value = function.__globals__[name] if name in function.__globals__ else getattr(builtins, name)
            elif name in cells:
                value = cells[name].cell_contents
            else:
                continue  # It is a local variable that an inner function shares.
            while attributes and isinstance(value, ModuleType | enum.EnumType):
                value = getattr(value, attributes.pop(0))
        except (AttributeError, ValueError):  # The name is undefined, which Numba will report.
            raise UnknownDependencyError(name) from None
        yield value


def _dotted_names(code: CodeType) -> list[list[str]]:
    """List each read of a non-local name, such as `["LOAD_GLOBAL", "np", "linalg", "norm"]`."""
    found: list[list[str]] = []
    current: list[str] = []
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            current = [instruction.opname, instruction.argval]
            found.append(current)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            current.append(instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            current = []
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            found += _dotted_names(constant)
    return found
