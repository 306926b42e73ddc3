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
    """Plain flags, since a signal's handler must not wait for a lock that the thread it interrupted may hold."""

    pause: bool = False
    stop: bool = False
    caught: signal.Signals | None = None

    def agreed(self, ranks: Ranks) -> "Control":
        """The requests as they now stand, of which any rank's are all ranks'."""
        everyone = ranks.gather(replace(self))
        caught = next((each.caught for each in everyone if each.caught is not None), None)
        return Control(any(each.pause for each in everyone), any(each.stop for each in everyone), caught)

    def wait(self, ranks: Ranks) -> None:
        while (now := self.agreed(ranks)).pause and not now.stop and now.caught is None:
            time.sleep(POLL_SECONDS)

    @contextlib.contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Hold back the first of `DEFERRED` until the block ends. A second one acts at once, in case it hangs."""
        self.caught = None
        numbers = DEFERRED if threading.current_thread() is threading.main_thread() else []
        earlier = {
            number: handler for number in numbers if (handler := signal.getsignal(number)) not in (None, signal.SIG_IGN)
        }

        def put_back() -> None:
            for number, handler in earlier.items():
                signal.signal(number, handler)

        def note(number: int, frame: FrameType | None) -> None:
            self.caught = signal.Signals(number)
            put_back()

        for number in earlier:
            signal.signal(number, note)
        try:
            yield
        finally:
            put_back()
        if self.caught is not None:
            signal.raise_signal(self.caught)
