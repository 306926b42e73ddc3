"""Implements `System` with only what POSIX provides."""

import contextlib
import ctypes
import os
import resource as rlimits
import signal
import socket
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from mmap import MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap

from parenv.system.base import MemoryHandle, System

assert sys.platform != "win32"

_SOCKETS_VARIABLE = "PARENV_WORKER_SOCKETS"
_MAX_DESCRIPTORS = 16

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
_libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t


class Posix(System):
    """`Posix` is the `System` for macOS and other Unixes. It uses no semaphores, since macOS has no `sem_init`."""

    replaces_open_files = True
    show_stack_signal: int | None = signal.SIGURG  # A process ignores this until it has a handler.
    interrupt_signal: int | None = signal.SIGUSR2

    def affinity(self, pid: int) -> set[int]:
        return set(range(os.cpu_count() or 1))

    def soft_limit(self, resource: str) -> int | None:
        soft, _ = rlimits.getrlimit(getattr(rlimits, f"RLIMIT_{resource}"))
        return None if soft == rlimits.RLIM_INFINITY else soft

    def describe_shared_memory(self) -> str:
        return "unlinked files in the temporary folder"

    def create_shared_memory(self) -> int:
        return self._anonymous_file()

    def map_shared_memory(self, handle: MemoryHandle, nbytes: int) -> mmap:
        descriptor = int(handle)
        if os.fstat(descriptor).st_size == 0:
            os.ftruncate(descriptor, nbytes)
        return mmap(descriptor, nbytes)

    def map_copy_on_write(self, handle: MemoryHandle, nbytes: int) -> memoryview:
        # Python's own `mmap` would keep a descriptor open for each of what may be thousands of envs.
        address = _libc.mmap(None, nbytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, int(handle), 0)
        if address == ctypes.c_void_p(-1).value:
            raise MemoryError(f"cannot map an array for one more env ({os.strerror(ctypes.get_errno())})")
        memory = (ctypes.c_ubyte * nbytes).from_address(address)
        weakref.finalize(memory, _libc.munmap, address, nbytes).atexit = False
        return memoryview(memory).cast("B")

    def close_shared_memory(self, handle: MemoryHandle) -> None:
        os.close(int(handle))

    def create_stack_file(self) -> int | None:
        return self._anonymous_file()

    def socket_pair(self) -> tuple[socket.socket, socket.socket]:
        return socket.socketpair()

    def start_python(
        self, arguments: Sequence[str], environ: Mapping[str, str], sockets: Sequence[socket.socket]
    ) -> subprocess.Popen:
        descriptors = [sock.fileno() for sock in sockets]
        return subprocess.Popen(
            [sys.executable, *arguments],
            env={**environ, _SOCKETS_VARIABLE: " ".join(map(str, descriptors))},
            stdin=subprocess.DEVNULL,
            pass_fds=descriptors,
            process_group=0,
        )

    def inherited_sockets(self) -> list[socket.socket]:
        return [socket.socket(fileno=int(word)) for word in os.environ.pop(_SOCKETS_VARIABLE).split()]

    def send_descriptors(self, sock: socket.socket, descriptors: Sequence[int]) -> None:
        socket.send_fds(sock, [b"\0"], descriptors)

    def receive_descriptors(self, sock: socket.socket) -> list[int]:
        _, descriptors, _, _ = socket.recv_fds(sock, 1, _MAX_DESCRIPTORS)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        return descriptors

    def lead_process_group(self) -> None:
        os.setpgid(0, 0)
        # The group is now a background job, which these signals would stop whenever a member used the terminal.
        for number in (signal.SIGTTIN, signal.SIGTTOU):
            signal.signal(number, signal.SIG_IGN)
        if (nothing := os.open(os.devnull, os.O_RDONLY)) != 0:  # A fork or a spawn has the parent's standard input.
            os.dup2(nothing, 0)
            os.close(nothing)

    def kill_process_group(self, pid: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)

    def _anonymous_file(self) -> int:
        """Return the descriptor of an empty file that has no name."""
        try:
            descriptor, path = tempfile.mkstemp(prefix="parenv-")
        except FileNotFoundError as error:  # This is how `tempfile` reports that no folder is writable.
            raise OSError(
                f"worker processes need a temporary folder ({error.strerror}); set TMPDIR to one that you can write to"
            ) from None
        os.unlink(path)
        return descriptor
