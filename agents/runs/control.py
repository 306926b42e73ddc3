"""Requests to pause or stop, from other threads and from signals. The run looks at them between updates."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import FrameType

from parenv.agents.distributed import Ranks

POLL_SECONDS = 0.05
DEFERRED = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@dataclass
class Control:
    """This holds the requests as plain flags, since a signal handler must not wait for a lock that its thread holds."""

    pause: bool = False
    stop: bool = False
    caught: signal.Signals | None = None

    def press(self, key: str) -> None:
        """Act on one of the panel's keys: p or the space bar pauses and resumes, and q stops."""
        if key in ("p", " "):
            self.pause = not self.pause
        elif key == "q":
            self.stop = True

    def agreed(self, ranks: Ranks) -> "Control":
        """Return the current requests. A request on any rank applies to all of them."""
        everyone = ranks.gather(replace(self))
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
