"""Starts one worker process, talks to it, and ends it together with whatever it started."""

import contextlib
import os
import signal
import socket
import subprocess
import time
import weakref
from collections.abc import Sequence

import psutil

from parenv.batch.protocol import env_at
from parenv.errors import Failure
from parenv.system import SYSTEM
from parenv.workers.process import child
from parenv.workers.process.channel import ATTEMPTS, SocketChannel
from parenv.workers.process.launch import Launch
from parenv.workers.protocol import BOOT_SECONDS, Response, Worker, decode_response
from parenv.workers.stacks import StackFile

_parent_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


class ProcessWorker(Worker):
    """This worker is a child process, which must take and answer each message within `timeout` seconds."""

    def __init__(self, launch: Launch, timeout: float | None) -> None:
        with contextlib.ExitStack() as child_side, contextlib.ExitStack() as parent_side:
            self.stacks = parent_side.enter_context(contextlib.closing(StackFile()))
            pairs = []
            for _ in range(2):
                parent_end, child_end = SYSTEM.socket_pair()
                _parent_sockets.add(parent_side.enter_context(parent_end))
                pairs.append((parent_end, child_side.enter_context(child_end)))
            (self.socket, _lifeline), child_ends = zip(*pairs, strict=True)
            self._process = launch.start(child_ends)
            self._resources = parent_side.pop_all()
        self.pid = self._process.pid
        self.channel = SocketChannel(self.socket)
        self._send_failure: Failure | None = None
        self._exit_code: int | None = None
        self._descendants: list[psutil.Process] = []
        self._timeout = timeout
        self._is_booting = True
        self.socket.settimeout(timeout and (timeout + BOOT_SECONDS) / ATTEMPTS)

    def send(self, encoded: bytes) -> None:
        try:
            self.channel.send(encoded)
        except OSError as error:
            self._send_failure = self._explain(error)

    def poll(self) -> Response | None:
        if self._send_failure is not None:
            return self._send_failure
        try:
            payload = self.channel.poll()
        except (EOFError, OSError) as error:
            return self._explain(error)
        if payload is None:
            return None
        if self._is_booting:
            self._is_booting = False
            self.socket.settimeout(self._timeout and self._timeout / ATTEMPTS)
        return decode_response(payload)

    def exit_failure(self) -> Failure | None:
        code = self.exit_code()
        if code is None:
            return None
        description = f"exited with code {code} during {{}}."
        if code == child.DESCRIPTORS_CLOSED:
            description = "lost its sockets during {}; an env must not close descriptors that it did not open."
        if code >= 2**31:  # Windows documents its statuses, such as an access violation's, in hexadecimal.
            description = f"crashed with status 0x{code:X} during {{}}."
        if code < 0:
            name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
            description = (
                f"was killed by {name} during {{}}{'; the system may be out of memory' * (name == 'SIGKILL')}."
            )
        return Failure(description, env_at(self.cursor), self.stacks.read(0)[1], fatal=True)

    def inspect(self) -> tuple[int | None, str]:
        self.send_signal(SYSTEM.show_stack_signal)
        env, stack = self.stacks.read(0.2)
        return env_at(self.cursor) if env is None else env, stack

    def exit_code(self) -> int | None:
        """Return None while the process runs, and minus the signal's number if a signal ended it."""
        if self._exit_code is None:
            process = self._process
            self._exit_code = process.poll() if isinstance(process, subprocess.Popen) else process.exitcode
            if self._exit_code is not None:
                SYSTEM.kill_process_group(self.pid)  # This must happen before the system can reuse the group's id.
                for descendant in self._descendants:
                    with contextlib.suppress(psutil.Error):
                        descendant.kill()
        return self._exit_code

    def send_signal(self, number: int | None) -> None:
        """Send a signal, unless the process has ended or this system has no such signal."""
        if number is not None and self.exit_code() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def request_exit(self) -> None:
        """Ask the process to close its envs and exit."""
        # Children that have left the process group can be found only while their parent lives.
        with contextlib.suppress(psutil.Error):
            if self.exit_code() is None:
                self._descendants += psutil.Process(self.pid).children(recursive=True)
        self.channel.close()

    def kill(self) -> None:
        """Kill the process if it still runs."""
        if self.exit_code() is None:
            self._process.kill()

    def release(self) -> None:
        """Close the parent's descriptors for this process."""
        self._resources.close()
        if self.exit_code() is not None and not isinstance(self._process, subprocess.Popen):
            self._process.close()

    def _explain(self, error: Exception) -> Failure:
        """Describe a socket error, which nearly always means that the process is exiting."""
        if isinstance(error, TimeoutError):
            return self.exit_failure() or self.hang(self._timeout)
        wait_for_exit([self], 2)
        description = f"stopped answering during {{}} ({error!r})."
        return self.exit_failure() or Failure(description, env_at(self.cursor), fatal=True)


def wait_for_exit(workers: Sequence[ProcessWorker], seconds: float) -> None:
    """Wait until all these processes have ended, or for `seconds`."""
    deadline = time.monotonic() + seconds
    while [worker for worker in workers if worker.exit_code() is None] and time.monotonic() < deadline:
        time.sleep(0.002)


def _close_parent_sockets() -> None:
    """Close a fork's copies of the parent's sockets, which would keep the workers alive after the parent has ended."""
    for sock in list(_parent_sockets):
        sock.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_parent_sockets)
