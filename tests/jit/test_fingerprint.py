"""A kernel's fingerprint changes with everything that is compiled into it, and with nothing else."""

import importlib
import pkgutil
from collections import namedtuple

import numba
import pytest
from numba.extending import is_jitted

import parenv.agents
import parenv.envs
from parenv.jit.cache import KernelCache
from parenv.jit.fingerprint import UnknownDependencyError, describe_type, fingerprints

IMPORTS = """
import collections, enum, math, types
import numpy as np
from numba import njit
from numba.extending import overload
"""


def fingerprint(source):
    scope = {"__name__": "game"}
    exec(IMPORTS + source, scope)
    kernel = numba.njit(scope["kernel"])
    return fingerprints(kernel)[kernel]


CHANGES = {
    "a literal": ("kernel = lambda: {}", 1, 1.0),
    "an operator": ("kernel = lambda x: x {} 2", "+", "-"),
    "a field's name": ("kernel = lambda world: world.{}", "x", "y"),
    "a global": ("G = {}\nkernel = lambda: G", 0.0, -0.0),
    "a closure": ("kernel = (lambda g: lambda: g)({})", 1, 2),
    "a default": ("kernel = lambda x={}: x", 1, 2),
    "a long array": ("G = np.zeros(9999); G[5000] = {}\nkernel = lambda: G[5000]", 1, 2),
    "an array's dtype": ("G = np.zeros(2, np.{})\nkernel = lambda: G[0]", "int32", "float32"),
    "a scalar type": ("G = np.{}\nkernel = lambda x: G(x)", "int32", "float32"),
    "a library function": ("G = {}\nkernel = lambda x: G(x)", "math.sin", "math.cos"),
    "a ufunc": ("G = {}\nkernel = lambda x: G(x)", "np.sin", "np.cos"),
    "a rule's rule": ("G = {}\na = njit(lambda: G)\nb = njit(lambda: a())\nkernel = lambda: b()", 1, 2),
    "a recursive rule": ("@njit\ndef f(x): return f(x - 1) if x else {}\nkernel = lambda: f(2)", 1, 2),
    "a rule's options": ("a = njit(lambda x: x, fastmath={})\nkernel = lambda: a(1)", {"nnan"}, {"ninf"}),
    "a submodule": ("m = types.ModuleType('m'); m.n = types.ModuleType('n'); m.n.G = {}\nkernel = lambda: m.n.G", 1, 2),
    "an inner function": ("G = {}\nkernel = lambda: (lambda: G)()", 1, 2),
    "an enum": ("E = enum.IntEnum('E', dict(A={}))\nkernel = lambda: E.A.value", 1, 2),
    "a tuple's fields": ("T = collections.namedtuple('T', '{}')\nkernel = lambda: T(1, 2).a", "a b", "b a"),
    "a named tuple": ("G = collections.namedtuple('T', '{}')(1, 2)\nkernel = lambda: G.a", "a b", "b a"),
}


@pytest.mark.parametrize(("source", "before", "after"), CHANGES.values(), ids=CHANGES)
def test_it_changes_with(source, before, after):
    assert fingerprint(source.format(before)) == fingerprint(source.format(before))
    assert fingerprint(source.format(before)) != fingerprint(source.format(after))


def test_comments_and_unused_names_do_not_change_it():
    assert fingerprint("kernel = lambda: 1") == fingerprint("# A comment.\nUNUSED = 2\nkernel = lambda: 1")


@pytest.mark.parametrize(
    "source",
    [
        "def f(): ...\noverload(f)(lambda: lambda: 1)\nkernel = lambda: f()",
        "m = types.ModuleType('m'); f = njit(lambda module: module.G)\nkernel = lambda: f(m)",
        "kernel = lambda: undefined",
    ],
    ids=["an overload", "a module as an argument", "an undefined name"],
)
def test_what_it_cannot_see_into_is_refused(source):
    with pytest.raises(UnknownDependencyError):
        fingerprint(source)


def test_the_order_of_an_arguments_fields_counts():
    one, other = (numba.typeof((namedtuple("T", fields)(1, 2), 3)) for fields in ("a b", "b a"))
    assert describe_type(one) != describe_type(other)


def test_every_bundled_kernel_has_one():
    packages = parenv.agents, parenv.envs
    names = [each.name for top in packages for each in pkgutil.walk_packages(top.__path__, f"{top.__name__}.")]
    optional = ("__main__", "internals", "cuda")
    modules = [importlib.import_module(name) for name in names if not set(name.split(".")) & set(optional)]
    jitted = {value for module in modules for value in vars(module).values() if is_jitted(value)}
    kernels = [each for each in jitted if not each.targetoptions.get("forceinline")]
    assert len(kernels) > 30
    for kernel in kernels:
        assert isinstance(kernel._cache, KernelCache), kernel
        assert kernel in fingerprints(kernel)
