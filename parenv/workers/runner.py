"""The worker's side of every backend: carry out commands on one batch."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from mmap import mmap
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode

from parenv.batch.autoreset import Episodes
from parenv.batch.gym_batch import GymBatch
from parenv.batch.pages import Pages
from parenv.batch.protocol import NO_ENV, Batch, Cursor, ResetOptions
from parenv.batch.rows import Rows, carried
from parenv.batch.sources import Source
from parenv.batch.spec import WorldSpec
from parenv.errors import Failure
from parenv.infos.board import Board
from parenv.infos.columns import Column, to_whole_column
from parenv.workers.messages import BOARD_REGION, PAGES_REGION, PLAIN_REPLY, ROWS_REGION, Command, Outcome, Reply


class Abandon(BaseException):
    """Raised inside an env that is holding up its worker's end, so that the other envs can be closed."""


class Layout(NamedTuple):
    """A worker's place in the whole batch."""

    spec: WorldSpec
    num_worlds: int
    worlds: range
    shared: bool
    board: bool
    pages: bool


class Runner:
    """Each public method is a command. They come in the order `load`, `build`, `bind`, `set_mode`, and then any."""

    def __init__(self, cursor: Cursor, map_region: Callable[[int, int], mmap], on_seed: Callable[[int], None]) -> None:
        self.batch: Batch | None = None
        self._cursor, self._map, self._on_seed = cursor, map_region, on_seed
        self._board: Board | None = None
        self._pages: Pages | None = None
        self._agent_ids: list[Any] = []

    def handle(self, command: Command) -> Outcome:
        try:
            if self._pages is not None:
                self._pages.follow()
            if command.slots and self._board is not None:
                for slot in command.slots:
                    self._board.add(slot)
            if command.inputs:
                for target, values in zip(self._inputs, command.inputs, strict=True):
                    target[...] = values
            outcome = getattr(self, command.op)(*command.args) or PLAIN_REPLY
        except (Exception, SystemExit) as error:
            outcome = Failure.capture(error, None if self._cursor[0] == NO_ENV else self._cursor[0])
        self._cursor[0] = NO_ENV
        return outcome

    def load(self, source: Source) -> None:
        """A command of its own, because unpickling the factories imports their modules, which can be slow."""
        self._source = source

    def build(self) -> Reply:
        self.batch = self._source.build(self._cursor)
        return Reply(list(self.batch.specs))

    def bind(self, layout: Layout) -> None:
        assert self.batch is not None
        spec, num_worlds, worlds, shared, board, pages = layout
        if shared:
            rows = Rows(spec, num_worlds, worlds, self._map(ROWS_REGION, Rows.measure(spec, num_worlds)))
        else:
            rows = Rows(spec, len(worlds), range(len(worlds)))
        if board:
            num_rows, own = num_worlds * spec.num_seats, rows.span(worlds)
            self._board = Board(self._map(BOARD_REGION, Board.nbytes(num_rows)), num_rows, range(own.start, own.stop))
        if pages:
            self._pages = Pages(rows, num_worlds, self._map(PAGES_REGION, Pages.nbytes(spec, num_worlds)))
        self._inputs, self._outputs = carried(rows.inputs, shared), carried(rows.outputs, shared)
        self._episodes = Episodes(self.batch, rows, AutoresetMode.NEXT_STEP)

    def set_mode(self, mode: AutoresetMode, whole_infos: bool) -> None:
        self._episodes.mode = mode
        if whole_infos and isinstance(self.batch, GymBatch):
            self.batch.to_columns = to_whole_column

    def take_over(self, results: Sequence[np.ndarray], seeds: Mapping[int, int]) -> None:
        """Go on from a predecessor's last good `Rows.results`."""
        rows = self._episodes.rows
        rows.fill(rows.results, range(len(rows.worlds)), results)
        self._episodes.take_over(seeds)
        self._on_seed(seeds[0])

    def reset(self, chosen: np.ndarray, seeds: Mapping[int, int], options: ResetOptions) -> Reply:
        options = options and [copy(each) for each in options]  # envs take keys out of them
        self._agent_ids = []  # the parent may have dropped the reply that last gave them
        if seeds:
            self._on_seed(seeds[min(seeds)])
        return self._results(self._episodes.reset(chosen, seeds, options))

    def step(self) -> Reply:
        return self._results(self._episodes.step())

    def snapshot(self) -> Reply:
        return Reply({name: array.copy() for name, array in self._state().items()})

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, array in self._state().items():
            array[...] = arrays[name]

    def echo(self, value: object) -> Reply:
        return Reply(value)

    def apply(self, function: Callable[..., Any], arguments: Mapping[int, tuple[Any, ...]]) -> Reply:
        """`function(env, *arguments[world])` for some worlds."""
        assert self.batch is not None
        self._episodes.prepare_for_calls()
        results = []
        for world, args in arguments.items():
            self._cursor[0] = world
            results.append(function(self.batch.envs[world], *args))
        return Reply(results)

    def close(self, spare: int | None = None) -> None:
        """Close every env but `spare`, whatever the others do. One that was cut short, and may be stuck, goes last."""
        batch, self.batch = self.batch, None
        envs = batch.envs if batch is not None and self._source.needs_closing else ()
        suspect = self._cursor[0]
        for index in sorted(set(range(len(envs))) - {spare}, key=lambda index: (index == suspect, index)):
            try:
                envs[index].close()
            except (Exception, Abandon) as error:
                warnings.warn(f"closing {envs[index]} raised {error!r}", RuntimeWarning, stacklevel=1)

    def _state(self) -> dict[str, np.ndarray]:
        assert self.batch is not None
        state = self.batch.state
        return {} if state is None else {**state, "ended": self._episodes.rows.ended}

    def _results(self, columns: list[Column]) -> Reply:
        if self._board is not None and self._board.slots:
            columns = self._board.write(columns)
        rows, changed = self._episodes.rows, None
        if rows.spec.multi_agent and (agent_ids := rows.agent_ids.tolist()) != self._agent_ids:
            changed = self._agent_ids = agent_ids
        if columns or changed or self._outputs:
            return Reply(None, self._outputs, columns, changed)
        return PLAIN_REPLY
