"""Chooses the implementation of everything that differs between operating systems.

Other modules call `SYSTEM`, and never ask which system they are on. Only the chosen implementation is imported.
"""

import sys
from collections.abc import Mapping, Sequence
from mmap import mmap
from socket import socket
from subprocess import Popen
from typing import Literal, Protocol

MemoryHandle = int | str
"""Identifies a block of shared memory: a file descriptor, or on Windows a name."""


class System(Protocol):
    """The services that parenv needs from an operating system."""

    has_semaphores: bool
    """Whether POSIX semaphores work in shared memory. Otherwise workers are signalled through sockets."""
    replaces_open_files: bool
    """Whether a file can be replaced while a process has it open or mapped."""
    show_stack_signal: int | None
    """Asks a worker to write its Python stack."""
    interrupt_signal: int | None
    """Sent to a worker once to interrupt a command, and again to interrupt an env's `close`."""

    def affinity(self, pid: int) -> set[int]:
        """The cores on which a process may run."""

    def assignable_cores(self) -> list[int]:
        """The cores to which this process can move its workers. It is empty where they cannot be moved."""

    def soft_limit(self, resource: Literal["AS", "DATA", "FSIZE"]) -> int | None:
        """The value of an `RLIMIT_*` for this process, in bytes, or None if there is no limit."""

    def describe_shared_memory(self) -> str:
        """What backs shared memory, in words for the user."""

    def create_shared_memory(self) -> MemoryHandle:
        """A new, empty block that cannot outlive the processes that use it."""

    def map_shared_memory(self, handle: MemoryHandle, nbytes: int) -> mmap:
        """Map a block. The first call fixes its size."""

    def close_shared_memory(self, handle: MemoryHandle) -> None:
        """Release the handle. Existing mappings stay valid."""

    def create_stack_file(self) -> int | None:
        """The descriptor of a nameless file for a worker's stacks, or None where a worker cannot be given one."""

    def socket_pair(self) -> tuple[socket, socket]:
        """Two connected sockets that deliver each message without delay."""

    def start_python(
        self, arguments: Sequence[str], environment: Mapping[str, str], sockets: Sequence[socket]
    ) -> Popen[bytes]:
        """Start this interpreter out of reach of Ctrl-C. The result's `pid` is that of the interpreter itself."""

    def inherited_sockets(self) -> list[socket]:
        """In a process that `start_python` started: the sockets that it was given."""

    def send_descriptors(self, sock: socket, descriptors: Sequence[int]) -> None:
        """Pass open files to the process at the other end of `sock`."""

    def receive_descriptors(self, sock: socket) -> list[int]:
        """The files that `send_descriptors` passed."""

    def lead_process_group(self) -> None:
        """In a worker: put this process and its future children in a group that ends together."""

    def kill_process_group(self, pid: int) -> None:
        """Kill what is left of the group of a worker that has ended."""

    def kill_group_on_close(self, sock: socket) -> bool:
        """In a worker: have the kernel kill the group when the other end of `sock` closes. Returns whether it can."""


SYSTEM: System
if sys.platform == "linux":
    from parenv.system.linux import Linux

    SYSTEM = Linux()
elif sys.platform == "win32":
    from parenv.system.windows import Windows

    SYSTEM = Windows()
else:
    from parenv.system.posix import Posix

    SYSTEM = Posix()
