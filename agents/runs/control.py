"""Requests to pause or stop, from other threads, signals and keys. The run looks at them between updates."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType

from parenv.agents.distributed import Ranks
from parenv.agents.runs.keys import keyboard

POLL_SECONDS = 0.05
DEFERRED = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@dataclass
class Control:
    """This holds the requests as plain flags, since a signal handler must not wait for a lock that its thread holds."""

    pause: bool = False
    stop: bool = False
    caught: signal.Signals | None = None
    _read_keys: Callable[[], str] | None = None

    @contextlib.contextmanager
    def listening(self) -> Iterator[bool]:
        """Take requests from the keyboard within the block, and yield whether there is one."""
        with keyboard() as self._read_keys:
            try:
                yield self._read_keys is not None
            finally:
                self._read_keys = None

    def agreed(self, ranks: Ranks) -> "Control":
        """Return the current requests. A request on any rank applies to all of them."""
        # A key that was pressed several times during one update counts once. Pasted text counts for nothing.
        keys = set(self._read_keys().lower()) if self._read_keys else set()
        if keys == {"p"}:
            self.pause = not self.pause
        elif keys in ({"q"}, {"p", "q"}):
            self.stop = True
        everyone = ranks.gather(Control(self.pause, self.stop, self.caught))
        caught = next((each.caught for each in everyone if each.caught is not None), None)
        return Control(any(each.pause for each in everyone), any(each.stop for each in everyone), caught)

    def wait(self, ranks: Ranks) -> None:
        """Block while the run is paused, unless it is stopped or a signal arrives."""
        while (now := self.agreed(ranks)).pause and not now.stop and now.caught is None:
            time.sleep(POLL_SECONDS)

    @contextlib.contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Hold back the first of `DEFERRED` until the block ends. A second one acts at once, in case it hangs."""
        self.caught = None
        numbers = DEFERRED if threading.current_thread() is threading.main_thread() else []
        handlers = {number: signal.getsignal(number) for number in numbers}
        earlier = {number: handler for number, handler in handlers.items() if handler not in (None, signal.SIG_IGN)}

        def restore_handlers() -> None:
            for number, handler in earlier.items():
                signal.signal(number, handler)

        def catch(number: int, frame: FrameType | None) -> None:
            self.caught = signal.Signals(number)
            restore_handlers()

        for number in earlier:
            signal.signal(number, catch)
        try:
            yield
        finally:
            restore_handlers()
        if self.caught is not None:
            signal.raise_signal(self.caught)
