"""Sends commands down lanes and collects what comes back, whatever the transport."""

import contextlib
import multiprocessing
import warnings
from collections.abc import Sequence

from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode

from parenv.batch.autoreset import FINAL_INFO, FINAL_OBS
from parenv.batch.rows import carried
from parenv.infos.board import Slot
from parenv.infos.columns import Column, objects
from parenv.options import Options
from parenv.workers.crew import Crew
from parenv.workers.lane import CHECK_SECONDS, Lane
from parenv.workers.messages import PLAIN_REPLY, PLAIN_STEP, Command, Reply
from parenv.workers.renewal import Renewal

SETTLE_SECONDS = 5.0
"""How long a reset after an error or Ctrl-C waits for a busy worker, before it replaces it."""
_UNFINISHED = "an earlier call failed or was interrupted, so the envs may be out of step"


class Pool:
    def __init__(self, crew: Crew, options: Options) -> None:
        self.crew, self.renewal = crew, Renewal(crew, options)
        self.in_flight: list[Lane] = []
        """The lanes whose outcome has not been collected, oldest first."""
        self.trouble: str | None = None
        """Set for the length of every exchange, so that it stays set if one is cut short, until `recover`."""
        self._plain_step = crew.transport.encode(PLAIN_STEP)
        self._slots_told = 0
        """How many of the board's slots every worker knows. A successor is told them all with its first command."""
        self._inputs = carried(crew.rows.inputs, crew.transport.shares_memory)
        self._outputs = carried(crew.rows.outputs, crew.transport.shares_memory)

    def check_in_step(self) -> None:
        if self.trouble is not None:
            raise ResetNeeded(f"{self.trouble}; call reset() to go on")

    def post(self, lanes: Sequence[Lane], commands: Sequence[Command]) -> None:
        if self.renewal.recycling:
            self._recycle_before(lanes, commands)
        commands = [self._complete(lane, command) for lane, command in zip(lanes, commands, strict=True)]
        encoded = list(map(self.crew.transport.encode, commands))  # first, so that a bad argument sends nothing
        self.trouble = _UNFINISHED
        for lane, command, message in zip(lanes, commands, encoded, strict=True):
            lane.post(command, message)
        self.in_flight += lanes
        self.trouble = None

    def post_steps(self, lanes: Sequence[Lane]) -> None:
        """`post`, with a short cut for the usual step, during which every worker is idle."""
        board = self.crew.board
        if self._inputs or self.renewal.recycling or (board is not None and len(board.slots) > self._slots_told):
            self.post(lanes, [PLAIN_STEP] * len(lanes))
            self._slots_told = min(lane.slots_known for lane in self.crew.lanes)
            return
        self.trouble = _UNFINISHED
        # Waking the worker that shares this core can hand it the core at once, so the others go first.
        neighbour, last = self.crew.transport.neighbour(), None
        for lane in lanes:
            if lane.index == neighbour:
                last = lane
            else:
                lane.post(PLAIN_STEP, self._plain_step)
        if last is not None:
            last.post(PLAIN_STEP, self._plain_step)
        self.in_flight += lanes
        self.trouble = None

    def collect_fresh(self) -> None:
        """Collect a step that every lane has just been sent. A worker may need this core, so yield it at once."""
        self.trouble = _UNFINISHED
        self.crew.transport.doze(len(self.in_flight), CHECK_SECONDS)
        for lane in self.in_flight:
            lane.poll()
            if lane.outcome is not PLAIN_REPLY or self.renewal.watching:
                self.collect(self.in_flight)
                return
        self.in_flight, self.trouble = [], None

    def collect(self, lanes: Sequence[Lane], everyone: bool = True, patience: float | None = None) -> list[Lane]:
        """Wait for all of `lanes`, or any, and return those that have finished. Their results are then in the rows."""
        self.trouble = _UNFINISHED
        self._outlast_failures(lanes, everyone, patience)
        finished = [lane for lane in lanes if not lane.busy]
        for lane in finished:
            if lane.outcome is not PLAIN_REPLY:
                self._unload(lane)
            if self.renewal.watching and lane.command.op != "apply":
                self._record(lane)
        everything = len(finished) == len(self.in_flight)
        self.in_flight = [] if everything else [lane for lane in self.in_flight if lane not in finished]
        self.trouble = None
        return finished

    def recover(self) -> None:
        """Drop whatever is in flight, and leave every lane with a sound, idle worker."""
        if self.trouble is None:
            if self.in_flight:
                self.collect(self.in_flight)
            return
        crew = self.crew
        for lane in crew.lanes:
            if lane.worker.drop_command():
                lane.settle(PLAIN_REPLY)
            elif lane.busy and not lane.unsound:
                with contextlib.suppress(multiprocessing.TimeoutError):
                    crew.watch.wait([lane], patience=SETTLE_SECONDS)
            if lane.busy or lane.unsound or lane.worker.death():
                warnings.warn(f"{lane.subject(None)} is being rebuilt from its factories", RuntimeWarning, stacklevel=1)
                self.renewal.replace(lane)
        self.in_flight, self.trouble = [], None

    def _outlast_failures(self, lanes: Sequence[Lane], everyone: bool, patience: float | None) -> None:
        while True:
            try:
                failed = self.crew.watch.wait(lanes, everyone, patience)
            except multiprocessing.TimeoutError:
                self.trouble = None  # the caller may wait again
                raise
            if not failed:
                return
            for lane in failed:
                self._retry(lane)

    def _complete(self, lane: Lane, command: Command) -> Command:
        """Add the actions that are not in shared memory, and the news of the board."""
        crew = self.crew
        if self._inputs and command.op == "step":
            command = command._replace(inputs=crew.rows.parts(self._inputs, lane.worlds))
        if crew.board is not None and len(crew.board.slots) > lane.slots_known:
            command = command._replace(slots=list(crew.board.slots)[lane.slots_known :])
        return command

    def _unload(self, lane: Lane) -> None:
        """Put what came in a reply where it would be if it had come through shared memory."""
        reply, rows, board = lane.outcome, self.crew.rows, self.crew.board
        if not isinstance(reply, Reply):
            return
        if reply.outputs:
            rows.fill(self._outputs, lane.worlds, reply.outputs)
        if reply.agent_ids is not None:
            rows.agent_ids[rows.span(lane.worlds)] = objects(reply.agent_ids)
        if board is not None:
            for column in reply.columns:
                board.add(Slot.of(column))

    def _retry(self, lane: Lane) -> None:
        """Raise a lane's failure, or put its command to a new worker."""
        assert lane.failure is not None
        error, command = lane.exception(lane.failure), lane.command
        if not self.renewal.restarting:
            raise error
        self.renewal.restart(lane, error)
        self._repost(lane, command._replace(slots=()))

    def _repost(self, lane: Lane, command: Command) -> None:
        command = self._complete(lane, command)
        lane.post(command, self.crew.transport.encode(command))

    def _record(self, lane: Lane) -> None:
        self.renewal.record(lane)
        if self.crew.mode is AutoresetMode.SAME_STEP and self.renewal.is_spent(lane):
            self._recycle_within_step(lane)

    def _recycle_before(self, lanes: Sequence[Lane], commands: Sequence[Command]) -> None:
        """Replace spent workers as late as can be, so that calls after an episode's end still reach its env."""
        for lane, command in zip(lanes, commands, strict=True):
            resets = command.op == "step" or (command.op == "reset" and command.args[0].any())
            if resets and self.renewal.is_spent(lane):
                self.trouble = _UNFINISHED
                self.renewal.recycle(lane)
                self.trouble = None

    def _recycle_within_step(self, lane: Lane) -> None:
        """The old worker has begun an episode that nobody has seen. The new one's takes its place."""
        assert isinstance(lane.outcome, Reply)
        rows, board = self.crew.rows, self.crew.board
        span = rows.span(lane.worlds)
        posted = [filled.column() for filled in board.read(span, [span.start])] if board else []
        finals: list[Column] = [c for c in (*posted, *lane.outcome.columns) if c.path[0] in (FINAL_OBS, FINAL_INFO)]
        self.renewal.recycle(lane)
        self._repost(lane, Command("reset", (~rows.ended[lane.worlds], {}, None)))
        self._outlast_failures([lane], True, None)
        self._unload(lane)
        self.renewal.record(lane)
        lane.outcome, lane.command = Reply(columns=[*finals, *lane.outcome.columns]), PLAIN_STEP
