"""Workers in this process: in the caller's own thread, or each in a thread of its own."""

import contextlib
import os
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from mmap import mmap
from queue import Empty, SimpleQueue

from parenv.batch.protocol import NO_ENV, new_cursor
from parenv.errors import Failure
from parenv.workers.memory import private_memory
from parenv.workers.messages import Command, Outcome
from parenv.workers.runner import Runner


class SerialWorker:
    """Does the work when it is asked for the outcome."""

    def __init__(self, regions: dict[int, mmap]) -> None:
        self.pid = os.getpid()
        self._cursor = new_cursor()
        # The global generators here are the caller's, so a seed leaves them alone.
        self.runner = Runner(self._cursor, lambda region, _: regions[region], on_seed=lambda _: None)

    def post(self, encoded: Command) -> None:
        self._command = encoded

    def poll(self) -> Outcome | None:
        return self.runner.handle(self._command)

    def drop_command(self) -> bool:
        return True

    def death(self) -> None:
        return None

    def current_env(self) -> int | None:
        return None if self._cursor[0] == NO_ENV else self._cursor[0]

    def inspect(self) -> tuple[int | None, str]:
        return self.current_env(), ""


class ThreadWorker(SerialWorker):
    def __init__(self, regions: dict[int, mmap], index: int, bell: SimpleQueue[None], building: threading.Lock) -> None:
        super().__init__(regions)
        self.inbox: SimpleQueue[Command | None] = SimpleQueue()
        self._outbox: SimpleQueue[Outcome] = SimpleQueue()
        self.thread = threading.Thread(target=self._serve, args=(bell, building), name=f"parenv-{index}", daemon=True)
        self.thread.start()

    def post(self, encoded: Command) -> None:
        self.inbox.put(encoded)

    def poll(self) -> Outcome | None:
        return None if self._outbox.empty() else self._outbox.get()

    def drop_command(self) -> bool:
        # A thread cannot be stopped, so wait for it. Its answer to this comes after any earlier one.
        marker = object()
        self.post(Command("echo", (marker,)))
        while getattr(self._outbox.get(), "value", None) is not marker:
            pass
        return super().drop_command()

    def inspect(self) -> tuple[int | None, str]:
        frame = sys._current_frames().get(self.thread.ident or 0)
        return self.current_env(), "".join(traceback.format_stack(frame)) if frame else ""

    def _serve(self, bell: SimpleQueue[None], building: threading.Lock) -> None:
        while (command := self.inbox.get()) is not None:
            try:
                # Factories import modules and load libraries, which few of them expect to do side by side.
                with building if command.op == "build" else contextlib.nullcontext():
                    outcome = self.runner.handle(command)
            except BaseException as error:
                outcome = Failure.capture(error, self.current_env())
            self._outbox.put(outcome)
            bell.put(None)
        self.runner.close()


class SerialTransport:
    in_process = True
    shares_memory = True

    def __init__(self) -> None:
        self._regions: dict[int, mmap] = {}

    def neighbour(self) -> None:
        return None

    def start(self, index: int) -> SerialWorker:
        return SerialWorker(self._regions)

    def map(self, region: int, nbytes: int) -> mmap:
        self._regions[region] = private_memory(nbytes)
        return self._regions[region]

    def encode(self, command: Command) -> Command:
        return command

    def wait(self, workers: Sequence[SerialWorker], seconds: float) -> None:
        """A serial worker is always ready."""

    def doze(self, count: int, seconds: float) -> None:
        """There is no cheaper way."""

    def stop(self, workers: Sequence[SerialWorker], grace: float) -> None:
        for worker in workers:
            worker.runner.close()

    def close(self) -> None:
        self._regions.clear()


class ThreadTransport(SerialTransport):
    def __init__(self) -> None:
        super().__init__()
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._building = threading.Lock()

    def start(self, index: int) -> ThreadWorker:
        return ThreadWorker(self._regions, index, self._bell, self._building)

    def wait(self, workers: Sequence[SerialWorker], seconds: float) -> None:
        with contextlib.suppress(Empty):
            self._bell.get(timeout=seconds)
            while not self._bell.empty():
                self._bell.get()

    def stop(self, workers: Sequence[SerialWorker], grace: float) -> None:
        threads = [worker for worker in workers if isinstance(worker, ThreadWorker)]
        for worker in threads:
            worker.inbox.put(None)
        deadline = time.monotonic() + max(grace, 0.5)
        for worker in threads:
            if worker.thread is not threading.current_thread():  # the garbage collector may call this from any thread
                worker.thread.join(max(deadline - time.monotonic(), 0))
            if worker.thread.is_alive():
                worker.runner.close(spare=worker.current_env())
