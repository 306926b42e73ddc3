"""Runs workers in this process, either in the caller's thread or in a thread each."""

import contextlib
import os
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from mmap import mmap
from queue import Empty, SimpleQueue
from typing import Any

from parenv.batch.protocol import env_at, new_cursor
from parenv.errors import Failure
from parenv.workers.protocol import Command, Response, Transport, Worker
from parenv.workers.runner import Runner


class SerialWorker(Worker):
    """This worker executes its command in the caller's thread, when it is polled."""

    def __init__(self, regions: dict[int, mmap]) -> None:
        self.pid = os.getpid()
        self.cursor = new_cursor()
        self.runner = Runner(self.cursor, lambda region, _: regions[region], in_process=True)

    def send(self, encoded: Command) -> None:
        self._command = encoded

    def poll(self) -> Response | None:
        return self.runner.execute(self._command)

    def discard_command(self) -> bool:
        return True


class ThreadWorker(SerialWorker):
    """This worker executes commands in a thread of its own, and puts an item in `ready` after each one."""

    def __init__(self, regions: dict[int, mmap], index: int, ready: SimpleQueue[None], lock: threading.Lock) -> None:
        super().__init__(regions)
        self.commands: SimpleQueue[Command | None] = SimpleQueue()
        self._responses: SimpleQueue[Response] = SimpleQueue()
        self.thread = threading.Thread(target=self._serve, args=(ready, lock), name=f"parenv-{index}", daemon=True)
        self.thread.start()

    def send(self, encoded: Command) -> None:
        self.commands.put(encoded)

    def poll(self) -> Response | None:
        return None if self._responses.empty() else self._responses.get()

    def discard_command(self) -> bool:
        # A thread cannot be stopped, so wait for it. Its response to this command comes after any earlier one.
        marker = object()
        self.send(Command("echo", (marker,)))
        while getattr(self._responses.get(), "value", None) is not marker:
            pass
        return True

    def inspect(self) -> tuple[int | None, str]:
        frame = sys._current_frames().get(self.thread.ident or 0)
        return env_at(self.cursor), "".join(traceback.format_stack(frame)) if frame else ""

    def _serve(self, ready: SimpleQueue[None], build_lock: threading.Lock) -> None:
        while (command := self.commands.get()) is not None:
            try:
                # Factories import modules and load libraries, and few of them expect to do so concurrently.
                with build_lock if command.op == "build" else contextlib.nullcontext():
                    response = self.runner.execute(command)
            except BaseException as error:
                response = Failure.capture(error, env_at(self.cursor))
            self._responses.put(response)
            ready.put(None)
        self.runner.close()


class SerialTransport(Transport):
    """This transport runs every worker in the caller's thread, and passes commands as they are."""

    in_process = True
    survives_fork = True
    shares_memory = True

    def __init__(self) -> None:
        self._regions: dict[int, mmap] = {}

    def start(self, index: int) -> SerialWorker:
        return SerialWorker(self._regions)

    def map(self, region: int, nbytes: int) -> mmap:
        self._regions[region] = super().map(region, nbytes)
        return self._regions[region]

    def encode(self, command: Command) -> Command:
        return command

    def stop(self, workers: Sequence[Any], grace: float) -> None:
        for worker in workers:
            worker.runner.close()

    def close(self) -> None:
        self._regions.clear()


class ThreadTransport(SerialTransport):
    """This transport runs each worker in a thread, and signals through queues."""

    survives_fork = False

    def __init__(self) -> None:
        super().__init__()
        self._ready: SimpleQueue[None] = SimpleQueue()
        self._build_lock = threading.Lock()

    def start(self, index: int) -> ThreadWorker:
        return ThreadWorker(self._regions, index, self._ready, self._build_lock)

    def wait(self, workers: Sequence[ThreadWorker], seconds: float) -> None:
        with contextlib.suppress(Empty):
            self._ready.get(timeout=seconds)
            while not self._ready.empty():
                self._ready.get()

    def stop(self, workers: Sequence[ThreadWorker], grace: float) -> None:
        for worker in workers:
            worker.commands.put(None)
        deadline = time.monotonic() + max(grace, 0.5)
        for worker in workers:
            if worker.thread is not threading.current_thread():  # The garbage collector may call this from any thread.
                worker.thread.join(max(deadline - time.monotonic(), 0))
            if worker.thread.is_alive():
                worker.runner.close(skip=env_at(worker.cursor))
