"""Backends to parametrise over, strict comparison, and ways to watch real processes."""

import importlib.util
import os
import signal
import subprocess
import sys
import textwrap
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest

from parenv import RayVecEnv, SerialVecEnv, ShmVecEnv, SubprocVecEnv, ThreadVecEnv

ROOT = Path(__file__).parent.parent
HAS_METADRIVE = sys.version_info < (3, 12) or importlib.util.find_spec("metadrive") is not None

LINUX, WINDOWS = sys.platform == "linux", sys.platform == "win32"
needs_linux = pytest.mark.skipif(not LINUX, reason="needs Linux")
needs_unix = pytest.mark.skipif(WINDOWS, reason="needs fork, signals or resource limits")

FAST_START = "fork" if LINUX else None
"""Forking starts a worker in milliseconds, which the suite needs for its hundreds of vector envs.

It is unsafe on macOS and absent on Windows, so there the tests start fresh interpreters.
"""
KILLED = "exited with code 15" if WINDOWS else "was killed by SIGKILL"
"""How parenv reports a worker that `kill` has ended."""

IN_PROCESS = {"serial": SerialVecEnv, "thread": partial(ThreadVecEnv, num_workers=2)}
PROCESSES = {
    "subproc": partial(SubprocVecEnv, num_workers=2),
    "pipes": partial(SubprocVecEnv, num_workers=2, shared_memory=False, context=FAST_START),
    "ray": partial(RayVecEnv, num_workers=2),
}
FORKED = partial(SubprocVecEnv, num_workers=2, context=FAST_START)
BACKENDS = {**IN_PROCESS, **PROCESSES, "shm": partial(ShmVecEnv, num_workers=2, context=FAST_START)}


def on(backends):
    cases = [pytest.param(each, id=name, marks=[pytest.mark.ray] * (name == "ray")) for name, each in backends.items()]
    return pytest.mark.parametrize("backend", cases)


every_backend, every_process_backend = on(BACKENDS), on(PROCESSES)
every_child_backend = on({name: each for name, each in PROCESSES.items() if name != "ray"})
"""Only a process's parent learns its exit code."""


def assert_identical(actual, expected, where="result"):
    """The same types, dtypes, shapes and values, all the way down."""
    assert type(actual) is type(expected), f"{where}: {actual!r} is not of the type of {expected!r}"
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys(), where
        for key in expected:
            assert_identical(actual[key], expected[key], f"{where}[{key!r}]")
    elif isinstance(expected, tuple | list) or (isinstance(expected, np.ndarray) and expected.dtype == object):
        assert len(actual) == len(expected), where
        for index, (one, other) in enumerate(zip(actual, expected, strict=True)):
            assert_identical(one, other, f"{where}[{index}]")
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, err_msg=where, strict=True)
    else:
        assert actual == expected, where


def kill(pid):
    """End a process at once, with no chance to clean up."""
    os.kill(pid, signal.SIGTERM if WINDOWS else signal.SIGKILL)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def eventually(condition, seconds=5):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def start_script(folder, source, **options):
    """A user's program, in a process of its own, with the tests' toy envs on its path."""
    script = folder / "script.py"
    script.write_text(f"import sys; sys.path.append({str(ROOT)!r})\n{textwrap.dedent(source)}", "utf-8")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-u", script], cwd=folder, **pipes, **options)


def run_script(folder, source, **options):
    """Its output. It must succeed, and say nothing on stderr."""
    with start_script(folder, source, **options) as process:
        try:
            out, err = process.communicate(timeout=150)
        finally:
            process.kill()
    assert (process.returncode, err) == (0, "")
    return out
