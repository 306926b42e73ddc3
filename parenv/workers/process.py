"""Workers in processes of their own, as the parent sees them."""

import contextlib
import pickle
import signal
import time
from collections.abc import Sequence
from mmap import mmap

from parenv.batch.protocol import NO_ENV, Cursor
from parenv.errors import Failure, WorkerError
from parenv.limits import usable_cores
from parenv.options import Options
from parenv.system import SYSTEM
from parenv.workers.channel import CONTROL_REGION, ControlBlock, SocketChannel, SocketSignals
from parenv.workers.child import Setup
from parenv.workers.heritage import Heritage
from parenv.workers.launch import Launched
from parenv.workers.memory import SharedRegions, private_memory
from parenv.workers.messages import Command, Outcome
from parenv.workers.placement import home_cores, neighbour_finder
from parenv.workers.wire import decode, encode

SPIN_SECONDS = 1e-3
BOOT_SECONDS = 30.0
"""What starting Python and importing the factories' modules may take, on top of `timeout`."""


class ProcessWorker:
    def __init__(self, process: Launched, channel: SocketChannel, cursor: Cursor | None) -> None:
        self.process, self.channel, self.pid = process, channel, process.pid
        self._cursor = cursor
        self._cut_off: Failure | None = None

    def post(self, encoded: bytes) -> None:
        try:
            self.channel.send(encoded)
        except OSError as error:
            self._cut_off = self._explain(error)

    def poll(self) -> Outcome | None:
        if self._cut_off is not None:
            return self._cut_off
        try:
            payload = self.channel.poll()
        except (EOFError, OSError) as error:
            return self._explain(error)
        return None if payload is None else decode(payload)

    def drop_command(self) -> bool:
        return False

    def death(self) -> Failure | None:
        code = self.process.exit_code()
        if code is None:
            return None
        what = f"exited with code {code} during {{}}."
        if code >= 2**31:  # Windows documents its statuses, such as an access violation's, in hexadecimal
            what = f"crashed with status 0x{code:X} during {{}}."
        if code < 0:
            name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
            what = f"was killed by {name} during {{}}{'; the system may be out of memory' * (name == 'SIGKILL')}."
        return Failure(what, self.current_env(), self.process.stacks.read(0)[1], fatal=True)

    def current_env(self) -> int | None:
        return None if self._cursor is None or self._cursor[0] == NO_ENV else self._cursor[0]

    def inspect(self) -> tuple[int | None, str]:
        self.process.signal(SYSTEM.show_stack_signal)
        env, stack = self.process.stacks.read(0.2)
        return self.current_env() if env is None else env, stack

    def _explain(self, error: Exception) -> Failure:
        """The socket has failed, nearly always because the process is on its way out."""
        _await_exit([self], 0 if isinstance(error, TimeoutError) else 2)
        return self.death() or Failure(f"stopped answering during {{}} ({error!r}).", self.current_env(), fatal=True)


class ProcessTransport:
    in_process = False

    def __init__(self, options: Options, num_workers: int) -> None:
        self.shares_memory = options.shared_memory
        self._options, self._num_workers = options, num_workers
        self._heritage = Heritage.gather()
        self._spin = SPIN_SECONDS if num_workers <= usable_cores() else 0.0
        self._homes = home_cores(num_workers) if self._spin else []
        self.neighbour = neighbour_finder(self._homes)
        self._semaphores = self.shares_memory and SYSTEM.has_semaphores
        self._signals = SocketSignals()
        self._regions = SharedRegions.create() if self.shares_memory else None
        self._control: ControlBlock | None = None
        if self.shares_memory:
            try:
                self._control = ControlBlock(self.map(CONTROL_REGION, ControlBlock.nbytes(num_workers)))
            except BaseException:
                self.close()
                raise
            if self._semaphores:
                from parenv.workers.semaphore_channel import SemaphoreSignals

                self._signals = SemaphoreSignals(self._control, self._spin)

    def start(self, index: int) -> ProcessWorker:
        try:
            process = Launched(self._options.context)
        except OSError as error:
            raise WorkerError(
                f"worker {index} could not start ({error}); lower num_workers or raise the limit"
            ) from error
        timeout = self._options.timeout
        process.socket.settimeout(timeout and timeout + BOOT_SECONDS)
        channel = self._signals.parent_channel(process.socket, index)
        cursor = None
        if self._control is not None:
            cursor = self._control.cursor(index)
            cursor[0] = NO_ENV
        memory = () if self._regions is None else self._regions.handles
        home = self._homes[index] if self._homes else None
        setup = Setup(index, self._num_workers, memory, self._semaphores, self._spin, home, self._heritage)
        descriptors = [each for each in (process.stacks.descriptor, *memory) if isinstance(each, int)]
        with contextlib.suppress(OSError):  # it has died already, which its first command will show
            SYSTEM.send_descriptors(process.socket, descriptors)
            SocketChannel(process.socket).send(pickle.dumps(setup))
        return ProcessWorker(process, channel, cursor)

    def map(self, region: int, nbytes: int) -> mmap:
        return private_memory(nbytes) if self._regions is None else self._regions.map(region, nbytes)

    def encode(self, command: Command) -> bytes:
        return encode(command)

    def wait(self, workers: Sequence[ProcessWorker], seconds: float) -> None:
        self._signals.wait([worker.process.socket for worker in workers], seconds)

    def doze(self, count: int, seconds: float) -> None:
        self._signals.doze(count, seconds)

    def stop(self, workers: Sequence[ProcessWorker], grace: float) -> None:
        try:
            for worker in workers:
                worker.process.note_descendants()
                worker.channel.close()
            # Ask, break off a stuck command, and break off a stuck `close`. What is left after that is killed.
            for share in (0.2, 0.7):
                _await_exit(workers, share * grace)
                for worker in workers:
                    worker.process.signal(SYSTEM.interrupt_signal)
            _await_exit(workers, 0.1 * grace)
        finally:
            for worker in workers:
                worker.process.kill()
            _await_exit(workers, 5)
            for worker in workers:
                worker.process.release()

    def close(self) -> None:
        regions, self._regions, self._control = self._regions, None, None
        self._signals = SocketSignals()  # the semaphores would keep the control block mapped
        if regions is not None:
            regions.close()


def _await_exit(workers: Sequence[ProcessWorker], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while [worker for worker in workers if worker.process.exit_code() is None] and time.monotonic() < deadline:
        time.sleep(0.002)
