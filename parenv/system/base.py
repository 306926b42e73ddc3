"""Defines the services that parenv needs from an operating system."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from mmap import mmap
from socket import socket
from subprocess import Popen

MemoryHandle = int | str
"""Identifies a block of shared memory: a file descriptor, or on Windows a name."""


class System(ABC):
    """Each operating system has a subclass. The defaults describe a system that lacks the feature in question."""

    has_semaphores = False
    """Whether POSIX semaphores work in shared memory. Otherwise workers are signalled through sockets."""
    replaces_open_files = False
    """Whether a file can be replaced while a process has it open or mapped."""
    show_stack_signal: int | None = None
    """The signal that asks a worker to write its Python stack."""
    interrupt_signal: int | None = None
    """The signal that is sent to a worker once to interrupt a command, and again to interrupt an env's `close`."""

    @abstractmethod
    def affinity(self, pid: int) -> set[int]:
        """Return the cores on which a process may run."""

    def assignable_cores(self) -> list[int]:
        """Return the cores to which workers can be moved. If there are any, the next two methods work."""
        return []

    def current_core(self) -> int:
        """Return the core on which this thread is running."""
        raise NotImplementedError

    def move_to_core(self, core: int) -> None:
        """Move this thread to a core, without pinning it or its children there."""
        raise NotImplementedError

    def soft_limit(self, resource: str) -> int | None:
        """Return this process's `RLIMIT_<resource>` in bytes, or None if there is no limit."""
        return None

    @abstractmethod
    def describe_shared_memory(self) -> str:
        """Say what backs shared memory, in words for the user."""

    @abstractmethod
    def create_shared_memory(self) -> MemoryHandle:
        """Create an empty block that cannot outlive the processes that use it."""

    @abstractmethod
    def map_shared_memory(self, handle: MemoryHandle, nbytes: int) -> mmap:
        """Map a block. The first call fixes its size."""

    @abstractmethod
    def map_copy_on_write(self, handle: MemoryHandle, nbytes: int) -> memoryview:
        """Map a block so that writes to the mapping are private, and only the pages that they touch take memory."""

    def close_shared_memory(self, handle: MemoryHandle) -> None:
        """Release a handle that holds a resource, which a name does not. Existing mappings stay valid."""

    def create_stack_file(self) -> int | None:
        """Return the descriptor of a nameless file for a worker's stacks, or None if a worker cannot be given one."""
        return None

    @abstractmethod
    def socket_pair(self) -> tuple[socket, socket]:
        """Return two connected sockets that deliver each message without delay."""

    @abstractmethod
    def start_python(self, arguments: Sequence[str], environ: Mapping[str, str], sockets: Sequence[socket]) -> Popen:
        """Start this interpreter out of reach of Ctrl-C. The result's `pid` is that of the interpreter itself."""

    @abstractmethod
    def inherited_sockets(self) -> list[socket]:
        """Return the sockets that `start_python` gave to this process."""

    def send_descriptors(self, sock: socket, descriptors: Sequence[int]) -> None:
        """Pass open files to the process at the other end of `sock`."""

    def receive_descriptors(self, sock: socket) -> list[int]:
        """Return the files that `send_descriptors` passed."""
        return []

    @abstractmethod
    def lead_process_group(self) -> None:
        """Put this worker and its future children in a group that ends together, and that no terminal can stop."""

    def kill_process_group(self, pid: int) -> None:
        """Kill what is left of the group of a worker that has ended, unless the system does that by itself."""

    def kill_group_on_close(self, sock: socket) -> None:
        """Have the kernel kill this worker's group when the other end of `sock` closes, if it can."""
