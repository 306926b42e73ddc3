"""Runs each worker in a process, with shared memory and semaphores where they are available."""

import contextlib
import pickle
from collections.abc import Sequence
from mmap import mmap
from typing import Any

from parenv.batch.protocol import NO_ENV
from parenv.errors import WorkerError
from parenv.limits import usable_cores
from parenv.options import Options
from parenv.system import SYSTEM
from parenv.system.base import MemoryHandle
from parenv.workers.memory import map_memory
from parenv.workers.process.caller import CallerWorker
from parenv.workers.process.channel import control_offset, shared_cursor, wait_readable
from parenv.workers.process.child import StartMessage
from parenv.workers.process.launch import Launch
from parenv.workers.process.worker import ProcessWorker, wait_for_exit
from parenv.workers.protocol import CONTROL_REGION, REGIONS, Transport
from parenv.workers.worker_setup import WorkerSetup

if SYSTEM.has_semaphores:
    from parenv.workers.process.lock_step import SemaphoreLockStep
    from parenv.workers.process.semaphore import ANY_REPLY, FLAG, Semaphore, SemaphoreChannel, Spinner

SPIN_SECONDS = 1e-3
"""The time that a waiting process spins before it blocks, provided that there is a core for every worker."""


class ProcessTransport(Transport):
    """This transport runs each worker in a child process.

    With exactly one worker for each core, every worker keeps moving back to its own core, though it is not pinned. The
    parent is then one task too many. To the scheduler, two workers on one core with the parent on another look as well
    balanced as any other arrangement, but that one halves the speed and can last for seconds.
    """

    lock_step: "SemaphoreLockStep | None" = None

    def __init__(self, options: Options, num_workers: int) -> None:
        self.shares_memory = options.shared_memory
        self._options = options
        self._num_workers = num_workers
        self._launch = Launch.capture(options.context)
        self._setup = WorkerSetup.capture()
        self._spin = SPIN_SECONDS if num_workers <= usable_cores() else 0.0
        cores = SYSTEM.assignable_cores()
        self._cores = (
            dict(enumerate(cores)) if self._spin and len(cores) == num_workers > 1 and not options.caller_steps else {}
        )
        self._workers_by_core = {core: index for index, core in self._cores.items()}
        self._regions: list[MemoryHandle] = []
        """Each region is a file of its own and no larger than needed, because `ulimit -f` applies to these too."""
        self._ready: Semaphore | None = None
        """Every worker releases this when it replies. Without it, the parent waits on the sockets."""
        self._caller: CallerWorker | None = None
        if self.shares_memory:
            try:
                for _ in REGIONS:
                    self._regions.append(SYSTEM.create_shared_memory())
                self._control = self.map(CONTROL_REGION, control_offset(num_workers))
            except BaseException:
                self.close()
                raise
            if SYSTEM.has_semaphores:
                self._ready = Semaphore(self._control, 0)
                self._spinner = Spinner(self._control, self._spin)
                self._ready.initialize()
                self.lock_step = SemaphoreLockStep(self._control, self._cores)

    def start(self, index: int) -> ProcessWorker | CallerWorker:
        if index == 0 and self._options.caller_steps:
            self._caller = CallerWorker(self.map)
            if self.lock_step is not None:
                self.lock_step.caller = self._caller
            return self._caller
        try:
            worker = ProcessWorker(self._launch, self._options.timeout)
        except OSError as error:
            message = f"worker {index} could not start ({error}); lower num_workers or raise the limit"
            raise WorkerError(message) from error
        socket_channel = worker.channel
        if self.shares_memory:
            worker.cursor = shared_cursor(self._control, index)
            worker.cursor[0] = NO_ENV
        if self.lock_step is not None:
            worker.channel = channel = SemaphoreChannel(worker.socket, self._control, index, self._spinner, ready=None)
            self.lock_step.connect(index, channel)
        core = self._cores.get(index)
        signalling = self.lock_step is not None, self._spin, core
        start = StartMessage(index, self._num_workers, self._regions, *signalling, self._launch.authkey, self._setup)
        descriptors = [each for each in (worker.stacks.descriptor, *self._regions) if isinstance(each, int)]
        with contextlib.suppress(OSError):  # The worker has died already, which its first command will show.
            SYSTEM.send_descriptors(worker.socket, descriptors)
            socket_channel.send(pickle.dumps(start))
        return worker

    def map(self, region: int, nbytes: int) -> mmap:
        return map_memory(nbytes, self._regions[region] if self.shares_memory else None)

    def colocated_worker(self) -> int | None:
        return self._workers_by_core.get(SYSTEM.current_core()) if self._cores else None

    def wait(self, workers: Sequence[Any], seconds: float) -> None:
        if self._ready is None:
            wait_readable([worker.socket for worker in workers], seconds)
            return
        control = self._control
        control[FLAG], control[ANY_REPLY] = 1, 0
        while not self._ready.try_wait():
            pass
        if not any(control[worker.channel.in_flag] for worker in workers) and not self._spinner.wait(ANY_REPLY):
            self._ready.acquire(seconds)

    def stop(self, workers: Sequence[Any], grace: float) -> None:
        own: list[Any] = [each for each in workers if each is self._caller]
        workers = [each for each in workers if each is not self._caller]
        try:
            for worker in workers:
                worker.request_exit()
            for worker in own:
                worker.runner.close()
            # The first signal interrupts a stuck command, and the second a stuck `close`. What remains is killed.
            for fraction in (0.2, 0.7):
                wait_for_exit(workers, fraction * grace)
                for worker in workers:
                    worker.send_signal(SYSTEM.interrupt_signal)
            wait_for_exit(workers, 0.1 * grace)
        finally:
            for worker in workers:
                worker.kill()
            wait_for_exit(workers, 5)
            for worker in workers:
                worker.release()

    def close(self) -> None:
        # A region stays mapped for as long as any array or semaphore refers to it.
        self._ready = None
        self._caller = self.lock_step = None
        for name in ("_control", "_spinner"):
            vars(self).pop(name, None)
        while self._regions:
            SYSTEM.close_shared_memory(self._regions.pop())
