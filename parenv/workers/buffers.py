"""Allocates the memory that the parent and its workers exchange data through."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from parenv.batch import spares
from parenv.batch.rows import Rows
from parenv.batch.sources import CompiledSource, Source
from parenv.batch.spec import WorldSpec
from parenv.infos.shared_buffer import SharedInfoBuffer
from parenv.limits import check_batch_size
from parenv.options import Options
from parenv.workers import protocol

Buffer = TypeVar("Buffer")


class Buffers:
    """This is the parent's view of the rows, and of the optional buffers, which only speed things up.

    Attributes:
        regions: The regions of memory that the workers share.
    """

    def __init__(self, source: Source, spec: WorldSpec, transport: protocol.Transport, options: Options) -> None:
        self._transport = transport
        num_worlds = source.num_worlds
        nbytes = Rows.measure(spec, num_worlds)
        check_batch_size(num_worlds, nbytes)
        self.memory = transport.map(protocol.ROWS_REGION, nbytes)
        self.rows = rows = Rows(spec, num_worlds, range(num_worlds), self.memory)
        self.regions = {protocol.ROWS_REGION} if transport.shares_memory else set()
        self.infos = self.finals = self.double = None
        has_spares = spares.can_hold(spec) and not isinstance(source, CompiledSource)
        if transport.shares_memory and not transport.in_process:
            self.infos = self._optional(protocol.INFOS_REGION, SharedInfoBuffer, len(rows.rewards), slice(None))
            if has_spares:
                self.finals = self._optional(protocol.FINALS_REGION, spares.FinalObservations, rows, num_worlds)
        # The views that copy=False gives must stay in one place.
        if transport.shares_memory and has_spares and options.copy and options.on_error == "restart":
            self.double = self._optional(protocol.DOUBLE_REGION, spares.DoubleBuffer, rows, num_worlds)

    def _optional(self, region: int, kind: Callable[..., Buffer], *args: Any) -> Buffer | None:
        """Make a buffer, unless the system refuses its memory."""
        with contextlib.suppress(MemoryError):
            buffer = kind(partial(self._transport.map, region), *args)
            self.regions.add(region)
            return buffer
        return None
