"""Runs one worker's share of the envs in the caller's own process, beside the worker processes."""

import os
from collections.abc import Callable
from mmap import mmap

from parenv.batch.protocol import new_cursor
from parenv.workers.protocol import Response, Worker, decode_response
from parenv.workers.runner import Runner


class CallerWorker(Worker):
    """This worker executes its command when it is polled. Messages are pickled, so its envs get their own copies."""

    def __init__(self, map_region: Callable[[int, int], mmap]) -> None:
        self.pid = os.getpid()
        self.cursor = new_cursor()
        self.runner = Runner(self.cursor, map_region, in_process=True)
        self._command = b""
        self._response: bytes | None = None

    def send(self, encoded: bytes) -> None:
        self._command = encoded
        self._response = None

    def run(self) -> bool:
        """Execute the command unless that has been done, and return whether the reply is empty."""
        if self._response is None:
            self._response = self.runner.execute_encoded(self._command)
        return not self._response

    def poll(self) -> Response | None:
        self.run()
        return decode_response(self._response or b"")

    def discard_command(self) -> bool:
        return True
