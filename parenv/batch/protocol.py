"""The one primitive: advance these worlds, writing into these rows."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from parenv.batch.rows import Rows
from parenv.batch.spec import WorldSpec
from parenv.infos.columns import Column

# What a world is to do on a step. An array of "has ended" flags, as numbers, is the orders for next-step autoreset.
STEP, RESET, SKIP = 0, 1, 2

NO_ENV = -1
Cursor = memoryview
"""One int64: the index of the env whose code is running, or `NO_ENV`. It names the culprit of a crash or a hang."""

ResetOptions = Sequence[dict[str, Any] | None] | None


def new_cursor() -> Cursor:
    return np.full(1, NO_ENV, dtype=np.int64).data


def env_at(cursor: Cursor) -> int | None:
    """Return the index of the env that is running, or None."""
    return None if cursor[0] == NO_ENV else cursor[0]


class Batch(Protocol):
    """Worlds that advance together. Python envs do it with a loop, and a compiled game with a kernel."""

    @property
    def specs(self) -> Sequence[WorldSpec]:
        """One for each world."""

    @property
    def envs(self) -> Sequence[Any]:
        """One object for each world, on which `call`, `get_attr`, `render` and `close` act."""

    @property
    def state(self) -> Mapping[str, np.ndarray] | None:
        """The live arrays, each [worlds, ...], that hold all that the worlds remember. Python envs have none."""

    def advance(self, rows: Rows, orders: np.ndarray, seeds: Mapping[int, int], options: ResetOptions) -> list[Column]:
        """Carry out `orders` [worlds], and return the infos.

        A world that steps takes its actions from `rows`. One that steps or resets writes all its outputs there, and
        one that is skipped leaves them alone. `seeds` and `options`, by world, are for those that reset.
        """

    def last_observation(self, rows: Rows, world: int) -> Any:
        """A copy of a one-row world's latest observation, in the form in which the env gave it."""


@runtime_checkable
class DeviceVectorEnv(Protocol):
    """A vector env whose worlds live on a device. Its tensors keep their addresses, so a CUDA graph can hold them."""

    device: Any

    @property
    def active(self) -> Any:
        """[rows]: whose next action will be used."""

    def advance(self, actions: Any) -> None:
        """Queue a step, with no check and no wait."""

    def latest(self) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """What the last step or reset gave, as the very tensors that the next will overwrite."""

    def snapshot(self) -> dict[str, np.ndarray]:
        """The same arrays as the game gives on the CPU."""

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None: ...
