"""Defines the interface that Python envs and compiled games both implement: advance some worlds, into some rows."""

import contextlib
import inspect
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from gymnasium.vector import AutoresetMode

from parenv.batch.rows import Rows
from parenv.batch.spec import WorldSpec
from parenv.infos.columns import Column, InfoEncoder, to_columns

# An *order* tells a world what to do. The values are such that `Rows.ended` gives the orders for next-step autoreset.
STEP, RESET, SKIP = 0, 1, 2

NO_ENV = -1
Cursor = memoryview
"""A cursor holds one int64: the index of the running env, or `NO_ENV`. It shows which env has crashed or hung."""

ResetOptions = Sequence[dict[str, Any] | None] | None


class Settings(NamedTuple):
    """These settings of a worker's batch can change after it is made."""

    autoreset_mode: AutoresetMode = AutoresetMode.NEXT_STEP
    info_encoder: InfoEncoder = to_columns
    """This turns Gymnasium envs' infos into columns."""
    action_masks: bool = False
    """Whether to put the result of each Gymnasium env's `action_masks()` in its info, as "action_mask"."""


def reset_env(env: Any, seed: int | None, options: dict[str, Any] | None) -> Any:
    """Reset a Python env. It is given `options` only if there are some, because many envs do not take them."""
    if options is None and not needs_options(env.__class__):
        return env.reset(seed=seed)
    return env.reset(seed=seed, options=options)


@lru_cache(maxsize=256)
def needs_options(kind: Any) -> bool:
    """Return whether a class's `reset` has an argument `options` with no default."""
    with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
        return inspect.signature(kind.reset).parameters["options"].default is inspect.Parameter.empty
    return False


def new_cursor() -> Cursor:
    """Return a cursor in private memory."""
    return np.full(1, NO_ENV, dtype=np.int64).data


def env_at(cursor: Cursor) -> int | None:
    """Return the index of the env that is running, or None."""
    return None if cursor[0] == NO_ENV else cursor[0]


class Batch(Protocol):
    """A batch advances several worlds together. Python envs do so in a loop, and a compiled game in a kernel."""

    @property
    def specs(self) -> Sequence[WorldSpec]:
        """The spec of each world."""

    @property
    def envs(self) -> Sequence[Any]:
        """One object for each world, on which `call`, `get_attr`, `render` and `close` act."""

    @property
    def state(self) -> Mapping[str, np.ndarray] | None:
        """The arrays [worlds, ...] that hold the worlds' entire state, not copied. It is None for Python envs."""

    def advance(self, rows: Rows, orders: np.ndarray, seeds: Mapping[int, int], options: ResetOptions) -> list[Column]:
        """Carry out `orders` [worlds], and return the infos.

        A world that steps takes its actions from `rows`. One that steps or resets writes all its outputs there, and
        one that is skipped leaves them alone. `seeds` and `options`, by world, are for those that reset.
        """

    def last_observation(self, rows: Rows, world: int) -> Any:
        """Return a copy of a one-row world's latest observation."""


@runtime_checkable
class ResettingBatch(Batch, Protocol):
    """This batch can follow the autoreset mode by itself, in the same pass as its step."""

    def configure(self, settings: Settings) -> None:
        """Take new settings."""

    def step(self, rows: Rows) -> list[Column]:
        """Step every world, with the resets that the mode calls for, and return the infos."""


@runtime_checkable
class DeviceVectorEnv(Protocol):
    """This vector env keeps its worlds on a device. Its tensors keep their addresses, so CUDA graphs can use them."""

    device: Any

    @property
    def active(self) -> Any:
        """A boolean tensor [rows] that says whose next action will be used."""

    def advance(self, actions: Any) -> None:
        """Queue a step, without checking the actions or waiting for the device."""

    def latest(self) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Return the results of the last step or reset, in the tensors that the next one will overwrite."""

    def snapshot(self) -> dict[str, np.ndarray]:
        """Return the worlds' state, as the same arrays that the game gives on the CPU."""

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Overwrite the worlds' state with a `snapshot`."""
