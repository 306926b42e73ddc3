"""Seeding and Gymnasium's three autoreset modes, for any batch."""

from collections.abc import Mapping, Sequence

import numpy as np
from gymnasium.vector import AutoresetMode

from parenv.batch.protocol import RESET, SKIP, Batch, ResetOptions
from parenv.batch.rows import Rows
from parenv.infos.columns import Column, object_array

RESTARTED = "worker_restarted"
"""The info key that marks a row which was truncated because its worker failed."""
FINAL_OBS, FINAL_INFO = "final_obs", "final_info"


class Autoreset:
    """Takes a batch's worlds from one episode to the next."""

    def __init__(self, batch: Batch, rows: Rows) -> None:
        self.batch = batch
        self.rows = rows
        self.mode = AutoresetMode.NEXT_STEP
        self._spare_seeds: dict[int, int] = {}
        self._unstarted: set[int] = set()
        self._lost: np.ndarray | None = None

    def resume(self, results: Sequence[np.ndarray], seeds: Mapping[int, int]) -> None:
        """Succeed another worker, whose last results are in the rows.

        The episodes that it left unfinished are truncated by the next step. `seeds` are for each world's next reset.
        """
        self.rows.fill(self.rows.results, range(len(self.rows.worlds)), results)
        self._spare_seeds = dict(seeds)
        self._unstarted = set(seeds)
        self._lost = ~self.rows.ended

    def prepare_for_calls(self) -> None:
        """Reset a successor's envs out of sight, since few envs can answer a call before their first reset."""
        if self._unstarted:
            rows, everyone = self.rows, range(len(self.rows.worlds))
            kept = [array.copy() for array in rows.results]
            orders = np.where([world in self._unstarted for world in everyone], RESET, SKIP).astype(np.int8)
            self.batch.advance(rows, orders, {world: self._spare_seeds[world] for world in self._unstarted}, None)
            rows.fill(rows.results, everyone, kept)
            self._unstarted = set()

    def reset(self, chosen: np.ndarray, seeds: Mapping[int, int], options: ResetOptions) -> list[Column]:
        if self._lost is not None:
            self._lost &= ~chosen
        orders = np.where(chosen, RESET, SKIP).astype(np.int8)
        if self.mode is not AutoresetMode.SAME_STEP:
            return self._advance(orders, seeds, options)
        # In this mode the flags are news of the last step, which must outlive the reset, and not the worlds' state.
        rows = self.rows
        outcome = rows.rewards.copy(), rows.terminated.copy(), rows.truncated.copy()
        rows.terminated[:] = rows.truncated[:] = False
        columns = self._advance(orders, seeds, options)
        rows.rewards[:], rows.terminated[:], rows.truncated[:] = outcome
        return columns

    def step(self) -> list[Column]:
        orders = self.rows.ended.astype(np.int8)
        lost, self._lost = self._lost, None
        if lost is not None:
            orders[lost] = SKIP
            if self.mode is AutoresetMode.SAME_STEP:
                self.rows.terminated[:] = self.rows.truncated[:] = False
        columns = self._advance(orders, {}, None)
        flags = [] if lost is None else self._truncate(lost)
        if self.mode is AutoresetMode.SAME_STEP and self.rows.ended.any():
            columns = self._reset_ended(columns, lost)
        return columns + flags

    def _advance(self, orders: np.ndarray, seeds: Mapping[int, int], options: ResetOptions) -> list[Column]:
        if self._spare_seeds:
            due = [world for world in self._spare_seeds if orders[world] == RESET]
            self._unstarted.difference_update(due)
            seeds = {**{world: self._spare_seeds.pop(world) for world in due}, **seeds}
        return self.batch.advance(self.rows, orders, seeds, options)

    def _truncate(self, lost: np.ndarray) -> list[Column]:
        rows, cut = self.rows, []
        for world in np.flatnonzero(lost).tolist():
            rows.begin_step(world)
            span = rows.span(range(world, world + 1))
            cut += [row for row in range(span.start, span.stop) if rows.agent_ids[row] is not None]
        rows.truncated[cut] = rows.ended[lost] = True
        return [Column((RESTARTED,), np.array(cut), np.ones(len(cut), dtype=bool))] if cut else []

    def _reset_ended(self, columns: list[Column], lost: np.ndarray | None) -> list[Column]:
        """Reset within the step. The last observation and info move to `final_obs` and `final_info`."""
        rows = self.rows
        ended = rows.ended.copy()
        worlds = np.flatnonzero(ended)
        finals = object_array(
            rows.observations[0].unbatch(slice(world, world + 1))[0]
            if lost is not None and lost[world]
            else self.batch.last_observation(rows, world)
            for world in worlds.tolist()
        )
        result = [Column((FINAL_OBS,), worlds, finals), Column((FINAL_INFO,), worlds, None)]
        for path, informed, values in columns:
            final = ended[informed]
            for new_path, chosen in (((FINAL_INFO, *path), final), (path, ~final)):
                if chosen.any():
                    result.append(Column(new_path, informed[chosen], None if values is None else values[chosen]))
        return result + self.reset(ended, {}, None)
