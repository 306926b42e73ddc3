"""Implements seeding and Gymnasium's three autoreset modes, for any batch."""

from collections.abc import Mapping, Sequence

import numpy as np
from gymnasium.vector import AutoresetMode

from parenv.batch.protocol import RESET, SKIP, Batch, ResetOptions, ResettingBatch, Settings
from parenv.batch.rows import Rows
from parenv.infos.columns import Column, object_array

RESTARTED = "worker_restarted"
"""The info key that marks a row which was truncated because its worker failed."""
FINAL_OBS, FINAL_INFO = "final_obs", "final_info"


class Autoreset:
    """`Autoreset` decides, on each step, whether each of a batch's worlds steps, resets or is skipped."""

    def __init__(self, batch: Batch, rows: Rows) -> None:
        self.batch = batch
        self.rows = rows
        self.mode = AutoresetMode.NEXT_STEP
        self._resetting = batch if isinstance(batch, ResettingBatch) else None
        self._pending_seeds: dict[int, int] = {}
        """After `resume`, the seeds of the worlds that have not begun an episode yet."""
        self._unstarted: set[int] = set()
        """After `resume`, the worlds whose envs have never been reset."""
        self._interrupted: np.ndarray | None = None
        """After `resume`, a mask of the worlds whose episodes the next step must truncate."""

    def configure(self, settings: Settings) -> None:
        """Take new settings."""
        if self._resetting is not None:
            self._resetting.configure(settings)
        self.mode = settings.autoreset_mode

    @property
    def is_resuming(self) -> bool:
        """Whether the next step may skip worlds, to truncate the episodes of the worker that this one replaces."""
        return self._interrupted is not None

    def resume(self, results: Sequence[np.ndarray], seeds: Mapping[int, int], together: bool) -> None:
        """Continue from the last valid `results` of a worker that has been replaced.

        The next step truncates the episodes that it left unfinished. `seeds` are used for each world's next reset.
        If the worlds can only start `together`, it also truncates those that had ended.
        """
        self.rows.fill(self.rows.results, range(len(self.rows.worlds)), results)
        self._pending_seeds = dict(seeds)
        self._unstarted = set(seeds)
        self._interrupted = ~self.rows.ended | together

    def prepare_for_calls(self) -> None:
        """Reset a new worker's envs without changing the rows, since few envs can answer a call before a reset."""
        if self._unstarted:
            rows = self.rows
            all_worlds = range(len(rows.worlds))
            saved = [array.copy() for array in rows.results]
            orders = np.where([world in self._unstarted for world in all_worlds], RESET, SKIP).astype(np.int8)
            self.batch.advance(rows, orders, {world: self._pending_seeds[world] for world in self._unstarted}, None)
            rows.fill(rows.results, all_worlds, saved)
            self._unstarted = set()

    def reset(self, mask: np.ndarray, seeds: Mapping[int, int], options: ResetOptions) -> list[Column]:
        """Reset the worlds in `mask`, and return their infos."""
        if self._interrupted is not None:
            self._interrupted &= ~mask
            self._interrupted = self._interrupted if self._interrupted.any() else None
        orders = np.where(mask, RESET, SKIP).astype(np.int8)
        if self.mode is not AutoresetMode.SAME_STEP:
            return self._advance(orders, seeds, options)
        # In this mode the rewards and flags describe the last step, so they must survive the reset.
        rows = self.rows
        outcome = rows.rewards.copy(), rows.terminated.copy(), rows.truncated.copy()
        rows.terminated[:] = rows.truncated[:] = False
        columns = self._advance(orders, seeds, options)
        rows.rewards[:], rows.terminated[:], rows.truncated[:] = outcome
        return columns

    def step(self) -> list[Column]:
        """Step the worlds, resetting those that the autoreset mode calls for, and return their infos."""
        if self._resetting is not None and self._interrupted is None and not self._pending_seeds:
            return self._resetting.step(self.rows)
        orders = self.rows.ended.astype(np.int8)
        interrupted, self._interrupted = self._interrupted, None
        if interrupted is not None:
            orders[interrupted] = SKIP
            if self.mode is AutoresetMode.SAME_STEP:
                self.rows.terminated[:] = self.rows.truncated[:] = False
        columns = self._advance(orders, {}, None)
        flags = [] if interrupted is None else self._truncate(interrupted)
        if self.mode is AutoresetMode.SAME_STEP and self.rows.ended.any():
            columns = self._reset_ended(columns)
        return columns + flags

    def _advance(self, orders: np.ndarray, seeds: Mapping[int, int], options: ResetOptions) -> list[Column]:
        if self._pending_seeds:
            due = [world for world in self._pending_seeds if orders[world] == RESET]
            self._unstarted.difference_update(due)
            seeds = {**{world: self._pending_seeds.pop(world) for world in due}, **seeds}
        return self.batch.advance(self.rows, orders, seeds, options)

    def _truncate(self, interrupted: np.ndarray) -> list[Column]:
        rows = self.rows
        if not rows.spec.multi_agent:  # The flags may be those of the step that failed, which must not empty a row.
            rows.terminated[interrupted] = rows.truncated[interrupted] = False
        truncated = []
        for world in np.flatnonzero(interrupted).tolist():
            rows.begin_step(world)
            span = rows.span(range(world, world + 1))
            truncated += [row for row in range(span.start, span.stop) if rows.agent_ids[row] is not None]
        rows.truncated[truncated] = rows.ended[interrupted] = True
        return [Column((RESTARTED,), np.array(truncated), np.ones(len(truncated), bool))] if truncated else []

    def _reset_ended(self, columns: list[Column]) -> list[Column]:
        """Reset within the step. The last observation and info move to `final_obs` and `final_info`."""
        rows = self.rows
        ended = rows.ended.copy()
        worlds = np.flatnonzero(ended)
        final_obs = object_array(self.batch.last_observation(rows, world) for world in worlds.tolist())
        result = [Column((FINAL_OBS,), worlds, final_obs)]
        for path, info_rows, values in columns:
            final = ended[info_rows]  # A batch that has reset a world by itself has left it out of `ended`.
            for new_path, chosen in (((FINAL_INFO, *path), final), (path, ~final)):
                if chosen.any():
                    result.append(Column(new_path, info_rows[chosen], None if values is None else values[chosen]))
        return result + self.reset(ended, {}, None)
