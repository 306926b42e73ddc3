"""Signals a step to every worker process, and takes their empty replies, with as little Python as possible."""

from collections.abc import Mapping
from mmap import mmap

from parenv.system import SYSTEM
from parenv.workers.process.caller import CallerWorker
from parenv.workers.process.semaphore import EMPTY, FLAG, SemaphoreChannel
from parenv.workers.protocol import CHECK_SECONDS


class SemaphoreLockStep:
    """This `LockStep` works on the channels' flags and semaphores directly. `cores` gives each worker's own core."""

    def __init__(self, control: mmap, cores: Mapping[int, int]) -> None:
        self.caller: CallerWorker | None = None
        self._control = control
        self._cores = cores
        self._channels: dict[int, SemaphoreChannel] = {}
        self._wake_orders: dict[int | None, list[SemaphoreChannel]] = {}
        """For each core that the caller has been on, the channels with that core's worker last."""
        self._woken: list[SemaphoreChannel] = []

    def connect(self, index: int, channel: SemaphoreChannel) -> None:
        """Use this channel for a worker from now on."""
        self._channels[index] = channel
        self._wake_orders.clear()

    def start(self) -> None:
        control = self._control
        control[FLAG] = 0
        core = SYSTEM.current_core() if self._cores else None
        if (channels := self._wake_orders.get(core)) is None:
            # Waking the worker that shares this core can hand it the core at once, so the others go first.
            indices = sorted(self._channels, key=lambda index: self._cores.get(index, -1) == core)
            channels = self._wake_orders[core] = [self._channels[index] for index in indices]
        for channel in channels:
            control[channel.out_flag] = EMPTY
            channel.outgoing.release()
        self._woken = channels
        if self.caller is not None:
            self.caller.send(b"")

    def wait(self) -> bool:
        control = self._control
        if self.caller is not None and not self.caller.run():
            return False
        for channel in reversed(self._woken):  # Once the last has replied, the others usually have too.
            if not channel.wait(CHECK_SECONDS) or control[channel.in_flag] != EMPTY:
                return False
        return True

    def finish(self) -> bool:
        control = self._control
        for channel in self._woken:
            # A worker sets its flag just before it signals, and might be killed in between.
            if channel.incoming.try_wait() and not channel.incoming.acquire(CHECK_SECONDS):
                # The pool will now poll each worker, so the replies that were taken must be put back.
                for taken in self._woken[: self._woken.index(channel)]:
                    control[taken.in_flag] = EMPTY
                    taken.incoming.release()
                return False
            control[channel.in_flag] = 0
        return True
