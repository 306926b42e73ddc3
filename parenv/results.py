"""Reads the results of a reset or a step from the rows, in the form that a vector env returns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from parenv.batch.autoreset import FINAL_INFO, FINAL_OBS
from parenv.batch.rows import Rows
from parenv.infos.assemble import add_reserved_key, assemble
from parenv.selection import RowMap, Selection
from parenv.workers.pool import WorkerPool

Info = dict[str, Any]
StepResult = tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]

_HAS_FINAL_OBS, _HAS_FINAL_INFO = f"_{FINAL_OBS}", f"_{FINAL_INFO}"
_ALL = slice(None)


class ResultReader:
    """A reader copies out the results of workers that have been collected.

    Its methods take `copy`, which is false if observations may be views, and `same_step`, which is true if the worlds
    that ended were reset within the step.

    Attributes:
        active: The rows that were active [rows], when each was last read. A worker that is stepping does not change it.
    """

    def __init__(self, pool: WorkerPool, row_map: RowMap, active: np.ndarray) -> None:
        self.active = active
        self._pool = pool
        self._row_map = row_map
        self._active_view, self._rows_active_view = active.data, pool.rows.active.data
        self._multi_agent = pool.spec.multi_agent

    def read_step(self, copy: bool, same_step: bool) -> StepResult:
        """Read every row after `WorkerPool.step`. This is `read`, with less work in the usual case."""
        everything = self._row_map.all
        if self._multi_agent or (info := self._pool.shared_info(everything.first_rows)) is None:
            return self.read(everything, copy, same_step)
        rows = self._pool.rows
        self._active_view[:] = self._rows_active_view
        terminated, truncated = rows.terminated.copy(), rows.truncated.copy()
        if same_step and 1 in terminated.tobytes() + truncated.tobytes():
            self._add_finals(everything, terminated | truncated, info)
        return rows.observations[0].read_batch(_ALL, copy), rows.rewards.copy(), terminated, truncated, info

    def read(self, selection: Selection, copy: bool, same_step: bool) -> StepResult:
        """Read the selected rows."""
        columns = self._pool.read_infos(selection.handles, selection.rows, selection.first_rows)
        result = read_rows(self._pool.rows, self._row_map, selection, columns, copy)
        if selection is self._row_map.all:
            self._active_view[:] = self._rows_active_view
        else:
            self.active[selection.rows] = self._pool.rows.active[selection.rows]
        _, _, terminated, truncated, info = result
        if same_step and 1 in terminated.tobytes() + truncated.tobytes():
            self._add_finals(selection, terminated | truncated, info)
        return result

    def _add_finals(self, selection: Selection, done: np.ndarray, info: Info) -> None:
        """Complete the info of a step in which worlds were reset. It may already hold some final observations."""
        finals = info[FINAL_OBS] if FINAL_OBS in info else np.empty(len(done), object)
        if (shared := self._pool.buffers.finals) is not None:
            indices = (done & ~info[_HAS_FINAL_OBS] if FINAL_OBS in info else done).nonzero()[0].tolist()
            numbers = None if selection is self._row_map.all else self._row_map.numbers[selection.rows].tolist()
            for index in indices:
                finals[index] = shared.read(index if numbers is None else numbers[index])
        info[FINAL_OBS], info[_HAS_FINAL_OBS] = finals, done
        info[FINAL_INFO], info[_HAS_FINAL_INFO] = info.get(FINAL_INFO, {}), done.copy()


def read_rows(rows: Rows, row_map: RowMap, selection: Selection, columns: Sequence[Any], copy: bool) -> StepResult:
    """Return the results in the selected rows, with the info that their `columns` make up."""
    groups, index = row_map.groups, selection.rows
    info = assemble(selection.size, columns) if columns else {}
    if len(groups) == 1:
        observations = rows.observations[0].read_batch(index, copy)
    else:
        stores = zip(groups, rows.observations, selection.by_group, strict=True)
        observations = {name: store.read_batch(own, copy) for name, store, own in stores}
    if rows.spec.multi_agent:
        add_reserved_key(info, "active", rows.active[index].copy(), selection.size)
        arrays = zip(groups, rows.masks, selection.by_group, strict=True)
        if masks := {name: mask[own].copy() for name, mask, own in arrays if mask is not None}:
            add_reserved_key(info, "action_mask", masks if len(groups) > 1 else masks.popitem()[1], selection.size)
    return observations, rows.rewards[index].copy(), rows.terminated[index].copy(), rows.truncated[index].copy(), info
