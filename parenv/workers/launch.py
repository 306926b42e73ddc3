"""Starting a worker process, and ending it together with whatever it started."""

import contextlib
import multiprocessing
import os
import socket
import subprocess
import sys
import weakref
from typing import Any

import psutil

from parenv.system import SYSTEM
from parenv.workers import child
from parenv.workers.heritage import thread_variables
from parenv.workers.stacks import StackFile

_BOOT = "import sys; sys.path[:] = sys.argv[1:]; from parenv.workers.launch import boot; boot()"

_parent_ends: weakref.WeakSet[socket.socket] = weakref.WeakSet()


class Launched:
    """A worker process, with the parent's ends of its two sockets, and its stack file."""

    def __init__(self, context: str | None) -> None:
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            self.stacks, pairs = StackFile(), []
            ours.callback(self.stacks.close)
            for _ in range(2):
                own, other = SYSTEM.socket_pair()
                _parent_ends.add(ours.enter_context(own))
                pairs.append((own, theirs.enter_context(other)))
            (self.socket, self.lifeline), ends = zip(*pairs, strict=True)
            self._process = _fresh_interpreter(ends) if context is None else _by_multiprocessing(context, ends)
            ours.pop_all()
        self.pid: int = self._process.pid
        self._exit_code: int | None = None
        self._descendants: list[psutil.Process] = []

    def exit_code(self) -> int | None:
        """None while it runs, and minus the signal if one ended it."""
        if self._exit_code is None:
            process = self._process
            self._exit_code = process.poll() if isinstance(process, subprocess.Popen) else process.exitcode
            if self._exit_code is not None:
                self._kill_descendants()  # now, before the system can give the group's id to another
        return self._exit_code

    def signal(self, number: int | None) -> None:
        if number is not None and self.exit_code() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def note_descendants(self) -> None:
        """Find the children that have left its process group, while their parent still links them to it."""
        with contextlib.suppress(psutil.Error):
            if self.exit_code() is None:
                self._descendants += psutil.Process(self.pid).children(recursive=True)

    def kill(self) -> None:
        if self.exit_code() is None:
            self._process.kill()

    def release(self) -> None:
        self.socket.close()
        self.lifeline.close()
        self.stacks.close()
        if self.exit_code() is not None and not isinstance(self._process, subprocess.Popen):
            self._process.close()

    def _kill_descendants(self) -> None:
        SYSTEM.kill_process_group(self.pid)
        for descendant in self._descendants:
            with contextlib.suppress(psutil.Error):
                descendant.kill()


def boot() -> None:
    """Where a fresh interpreter starts."""
    child.main(*SYSTEM.inherited_sockets())


def _fresh_interpreter(ends: tuple[socket.socket, ...]) -> Any:
    """Unlike a fork it inherits no threads or CUDA state, and unlike a spawn it does not run the user's script."""
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return SYSTEM.start_python([*flags, "-c", _BOOT, *map(str, sys.path)], os.environ | thread_variables(), ends)


def _by_multiprocessing(context: str, ends: tuple[socket.socket, ...]) -> Any:
    method: Any = multiprocessing.get_context(context)
    process = method.Process(target=child.main, args=ends, name="parenv-worker", daemon=True)
    process.start()
    return process


def _close_parent_ends() -> None:
    """A fork of the parent must not keep the workers' lifelines whole."""
    for end in list(_parent_ends):
        end.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_parent_ends)
