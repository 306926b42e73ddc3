"""Keeps a worker in every lane: starts them, replaces them, and ends them."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from multiprocessing.util import Finalize
from typing import Any

import numpy as np

from parenv.batch.pages import Pages
from parenv.batch.rows import Rows
from parenv.batch.sources import Factories, Source
from parenv.batch.spec import WorldSpec, common_spec
from parenv.frozen import freeze
from parenv.infos.board import Board
from parenv.limits import check_batch_size
from parenv.options import Options
from parenv.workers.attributes import set_attribute
from parenv.workers.lane import Lane, Watch
from parenv.workers.messages import BOARD_REGION, PAGES_REGION, ROWS_REGION, Command, Reply, Transport, Worker
from parenv.workers.runner import Layout

CLOSE_SECONDS = 5.0


class Crew:
    def __init__(self, source: Source, transport: Transport, options: Options, num_workers: int) -> None:
        self.transport, self.watch = transport, Watch(transport, options.timeout)
        self.mode, self.whole_infos = options.autoreset_mode, False
        self.assigned: dict[str, dict[int, Any]] = {}
        """The arguments that `set_attr` gave each world, for a worker's successor to be given too."""
        self._source = source
        self._workers: dict[int, Worker] = {}
        # Unlike `weakref.finalize`, this runs before `multiprocessing` kills its children, and never in a fork.
        self._finalize = Finalize(self, _dismiss, (transport, self._workers, CLOSE_SECONDS), exitpriority=10)
        edges = [index * source.total // num_workers for index in range(num_workers + 1)]
        self.lanes = [Lane(index, range(*pair)) for index, pair in enumerate(pairwise(edges))]
        try:
            self.specs = self._start(self.lanes)
            self.spec = common_spec(self.specs, options.observation_mode)
            nbytes, num_rows = Rows.measure(self.spec, source.total), source.total * self.spec.num_seats
            check_batch_size(source.total, nbytes)
            self.memory = transport.map(ROWS_REGION, nbytes)
            self.rows = Rows(self.spec, source.total, range(source.total), self.memory)
            self.board: Board | None = None
            if transport.shares_memory and not transport.in_process:
                with contextlib.suppress(MemoryError):  # without a board, infos travel in the replies
                    self.board = Board(transport.map(BOARD_REGION, Board.nbytes(num_rows)), num_rows, range(num_rows))
            self.pages: Pages | None = None
            # A successor needs the last observations, and the caller may have changed those on a lent page.
            lasting = options.on_error == "raise" and options.recycle_after is None
            if (
                options.copy
                and lasting
                and transport.shares_memory
                and isinstance(source, Factories)
                and Pages.suit(self.spec, source.total)
            ):
                with contextlib.suppress(MemoryError):  # without spare pages, observations are copied
                    memory = transport.map(PAGES_REGION, Pages.nbytes(self.spec, source.total))
                    self.pages = Pages(self.rows, source.total, memory)
            self._bind(self.lanes)
            if isinstance(source, Factories):
                self._source = dataclasses.replace(source, check_size=False)
        except BaseException:
            self.close(CLOSE_SECONDS / 2)
            raise

    def ask(self, lanes: Sequence[Lane], command_for: Callable[[Lane], Command]) -> list[Any]:
        """Each lane's answer to a command. Any failure is raised."""
        commands = [command_for(lane) for lane in lanes]
        for lane, command, encoded in zip(lanes, commands, list(map(self.transport.encode, commands)), strict=True):
            lane.post(command, encoded)
        self.watch.wait(lanes)
        for lane in lanes:
            if lane.outcome is not None and not isinstance(lane.outcome, Reply):
                raise lane.exception(lane.outcome)
        return [lane.outcome.value for lane in lanes if isinstance(lane.outcome, Reply)]

    def separate(self, values: Sequence[Any], what: str) -> Sequence[Any]:
        """`values`, one for each of some envs, in the form in which to send them."""
        return values if self.transport.in_process else freeze(values, what)

    def replace(self, lane: Lane, results: Sequence[np.ndarray], seeds: Mapping[int, int]) -> None:
        """Give a lane a new worker, which goes on from `results` and starts its episodes from `seeds`."""
        failed, lane.unsound = lane.unsound or lane.busy, True
        try:
            if lane.index in self._workers:
                self.transport.stop([self._workers[lane.index]], 0.5 if failed else CLOSE_SECONDS)
                del self._workers[lane.index]
            if self.board is not None:
                self.board.wipe(self.rows.span(lane.worlds))
            common_spec([self.specs[lane.worlds[0]], self._start([lane])[0]], "same")
            self._bind([lane])
            for values in self.assigned.values():
                own = {index: values[world] for index, world in enumerate(lane.worlds) if world in values}
                self.ask([lane], lambda _: Command("apply", (set_attribute, own)))  # noqa: B023
            self.ask([lane], lambda _: Command("take_over", (results, seeds)))
        except BaseException:
            lane.unsound = True
            raise

    def close(self, grace: float) -> None:
        if self._finalize.still_active():
            self._finalize.cancel()
            _dismiss(self.transport, self._workers, grace)
        for lane in self.lanes:
            vars(lane).pop("worker", None)  # with it goes the last reference to the shared memory

    def _start(self, lanes: Sequence[Lane]) -> list[WorldSpec]:
        for lane in lanes:
            lane.worker = self._workers[lane.index] = self.transport.start(lane.index)
            lane.slots_known = 0
        self.ask(lanes, lambda lane: Command("load", (self._source.part(lane.worlds),)))
        return [spec for specs in self.ask(lanes, lambda _: Command("build")) for spec in specs]

    def _bind(self, lanes: Sequence[Lane]) -> None:
        regions = self.transport.shares_memory, self.board is not None, self.pages is not None
        self.ask(lanes, lambda lane: Command("bind", (Layout(self.spec, self._source.total, lane.worlds, *regions),)))
        self.ask(lanes, lambda _: Command("set_mode", (self.mode, self.whole_infos)))


def _dismiss(transport: Transport, workers: dict[int, Worker], grace: float) -> None:
    try:
        transport.stop(list(workers.values()), grace)
    finally:
        workers.clear()
        transport.close()
