"""Implements `System` for Windows, which has no signals to send, no process groups and no descriptors to pass."""

import ctypes
import pickle
import socket
import subprocess
import sys
import uuid
from collections.abc import Mapping, Sequence
from ctypes import wintypes
from mmap import ACCESS_COPY, mmap

import psutil

from parenv.system.base import MemoryHandle, System

assert sys.platform == "win32"

_EXTENDED_LIMIT_INFORMATION = 9
_KILL_ON_JOB_CLOSE = 0x2000


class _JobLimits(ctypes.Structure):
    """`_JobLimits` is `JOBOBJECT_EXTENDED_LIMIT_INFORMATION`, with the fields that stay zero grouped by type."""

    _fields_ = (
        ("time_limits", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set_sizes", ctypes.c_size_t * 2),
        ("process_limit", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("scheduling", wintypes.DWORD * 2),
        ("io_counters", ctypes.c_uint64 * 6),
        ("memory_limits", ctypes.c_size_t * 4),
    )


class Windows(System):
    """`Windows` is the `System` for Windows. Shared memory has a name, and a job object replaces the process group."""

    def affinity(self, pid: int) -> set[int]:
        count = psutil.cpu_count() or 1
        # An affinity mask describes only one processor group, which has at most 64 cores.
        return set(range(count) if count > 64 else psutil.Process(pid).cpu_affinity())

    def describe_shared_memory(self) -> str:
        return "backed by the paging file"

    def create_shared_memory(self) -> str:
        return f"parenv-{uuid.uuid4().hex}"

    def map_shared_memory(self, handle: MemoryHandle, nbytes: int) -> mmap:
        return mmap(-1, nbytes, tagname=str(handle))

    def map_copy_on_write(self, handle: MemoryHandle, nbytes: int) -> memoryview:
        return memoryview(mmap(-1, nbytes, tagname=str(handle), access=ACCESS_COPY))

    def socket_pair(self) -> tuple[socket.socket, socket.socket]:
        pair = socket.socketpair()  # TCP on the loopback address, which by default holds small packets back
        for sock in pair:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return pair

    def start_python(
        self, arguments: Sequence[str], environ: Mapping[str, str], sockets: Sequence[socket.socket]
    ) -> subprocess.Popen:
        # A venv's python.exe is a launcher, whose child is the interpreter. A socket is shared with one pid, so start
        # the interpreter directly, and name the venv as the launcher would. `multiprocessing` does the same.
        interpreter = getattr(sys, "_base_executable", sys.executable)
        if interpreter != sys.executable:
            environ = {**environ, "__PYVENV_LAUNCHER__": sys.executable}
        process = subprocess.Popen(
            [interpreter, *arguments],
            env=environ,
            stdin=subprocess.PIPE,
            creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,
        )
        assert process.stdin is not None
        with process.stdin:
            pickle.dump([sock.share(process.pid) for sock in sockets], process.stdin)
        return process

    def inherited_sockets(self) -> list[socket.socket]:
        return [socket.fromshare(shared) for shared in pickle.load(sys.stdin.buffer)]

    def lead_process_group(self) -> None:
        """Join a new job object. This process holds its only handle, so Windows kills the job when the process ends.

        If Windows refuses, the worker still runs, and `close` still ends its children.
        """
        kernel32 = ctypes.WinDLL("kernel32")
        kernel32.CreateJobObjectW.restype = wintypes.HANDLE
        kernel32.GetCurrentProcess.restype = wintypes.HANDLE
        job = wintypes.HANDLE(kernel32.CreateJobObjectW(None, None))
        limits = _JobLimits(flags=_KILL_ON_JOB_CLOSE)
        kernel32.SetInformationJobObject(job, _EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), ctypes.sizeof(limits))
        kernel32.AssignProcessToJobObject(job, wintypes.HANDLE(kernel32.GetCurrentProcess()))
