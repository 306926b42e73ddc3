"""Steps a batch of Gymnasium envs."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from parenv.batch.autoreset import FINAL_INFO, FINAL_OBS
from parenv.batch.protocol import NO_ENV, RESET, SKIP, STEP, Cursor, ResetOptions, Settings, reset_env
from parenv.batch.rows import Rows, flat_mask
from parenv.batch.spares import FinalObservations
from parenv.batch.spec import WorldSpec
from parenv.batch.stores import Store, fast_write_target
from parenv.batch.validation import MULTI_AGENT_HINT, SpaceMismatchError, as_reward, describe_value
from parenv.errors import ContractError
from parenv.infos.columns import Column, Path, object_array
from parenv.infos.copying import IMMUTABLE, copy_info, copy_value

_NO_SEEDS: Mapping[int, int] = {}
_SHARED = object()
"""This stands for a final observation that is in shared memory."""


class GymBatch:
    """This `Batch` steps Gymnasium envs one after another.

    Whatever an env returns is copied before the next one runs, because envs in one process may share it.
    """

    state = None

    def __init__(self, envs: Sequence[gymnasium.Env], specs: Sequence[WorldSpec], cursor: Cursor) -> None:
        self.envs = envs
        self.specs = specs
        self.given_actions: Sequence[Any] | None = None
        """If set, the next step gives the envs these actions as they are, in place of those in the rows."""
        self.finals: FinalObservations | None = None
        """Where final observations go if they fit. The others are returned as an info."""
        self._cursor = cursor
        self._worlds = range(len(envs))
        self._outcomes: list[Any] = [np.zeros(len(envs), dtype).data for dtype in (np.float64, bool, bool)]
        """The rewards and flags are gathered here. In the rows, two workers would take turns at one cache line."""
        self._no_flags = np.zeros(len(envs), bool).data
        self._store: Store | None = None
        self._targets_by_store: dict[Store, list[tuple[Any, Any]]] = {}
        self.configure(Settings())

    def configure(self, settings: Settings) -> None:
        """Take new settings."""
        self._same_step = settings.autoreset_mode is AutoresetMode.SAME_STEP
        self._info_encoder = settings.info_encoder
        self._action_masks = settings.action_masks

    def advance(self, rows: Rows, orders: np.ndarray, seeds: Mapping[int, int], options: ResetOptions) -> list[Column]:
        for own, shared in zip(self._outcomes, (rows.rewards, rows.terminated, rows.truncated), strict=True):
            own[:] = np.where(orders == SKIP, shared, shared.dtype.type(0)).data
        return self._run(rows, orders.tobytes(), seeds, options)

    def step(self, rows: Rows) -> list[Column]:
        """Step every world. One that ends is reset on this step or the next, as the autoreset mode says."""
        _, terminated, truncated = self._outcomes
        terminated[:] = truncated[:] = self._no_flags
        return self._run(rows, rows.ended.tobytes(), _NO_SEEDS, None)

    def last_observation(self, rows: Rows, world: int) -> Any:
        return rows.observations[0].read(world)

    def _run(self, rows: Rows, orders: bytes, seeds: Mapping[int, int], options: ResetOptions) -> list[Column]:
        if rows.observations[0] is not self._store:
            self._attach(rows)
        actions: Any = self.given_actions or self._read_actions()
        self.given_actions = None
        cursor = self._cursor
        rewards, terminated, truncated = self._outcomes
        row_rewards, row_terminated, row_truncated, active, ended = self._row_views
        masks = self._action_masks
        infos: dict[int, dict[str, Any]] = {}
        endings: list[tuple[int, Any, dict[str, Any] | None]] = []
        # This loop is all that parenv adds to each env's step. It writes through memory views, which check types in C.
        for world, env, order, action, (target, key) in zip(self._worlds, self.envs, orders, actions, self._targets):  # noqa: B905
            cursor[0] = world
            if order == STEP:
                result: Any = env.step(action)
            elif order == RESET:
                result = _reset(env, seeds.get(world), options[world] if options else None)
                active[world], ended[world] = True, False
            else:
                continue
            try:
                target[key], rewards[world], is_terminated, is_truncated, info = result
                done = False
                if is_terminated or is_truncated:
                    done = True
                    terminated[world], truncated[world] = is_terminated, is_truncated
                if info or type(info) is not dict:
                    infos[world] = info = {**info}
                    for name, value in info.items():  # This is `copy_info`, without the cost of calling it.
                        if type(value) not in IMMUTABLE:
                            info[name] = copy_value(value)
            except Exception:
                infos[world] = self._write_checked(rows, world, result)
                done = terminated[world] or truncated[world]
            if done:
                if not self._same_step:
                    active[world], ended[world] = False, True
                    continue
                is_shared = self.finals is not None and self.finals.write(world, result[0])
                endings.append((world, _SHARED if is_shared else copy_value(result[0]), infos.pop(world, None)))
                if info := self._begin_episode(rows, world):
                    infos[world] = info
            if masks:
                infos.setdefault(world, {}).setdefault("action_mask", flat_mask(env.get_wrapper_attr("action_masks")()))
        cursor[0] = NO_ENV
        row_rewards[:], row_terminated[:], row_truncated[:] = rewards, terminated, truncated
        columns = self._columns(infos, ()) if infos else []
        return self._final_columns(endings) + columns if endings else columns

    def _attach(self, rows: Rows) -> None:
        """Prepare to write to the rows' observations, which may alternate between two buffers."""
        self._store = store = rows.observations[0]
        if store not in self._targets_by_store:
            self._targets_by_store[store] = [fast_write_target(store, row) for row in self._worlds]
            self._row_views = [
                each.data for each in (rows.rewards, rows.terminated, rows.truncated, rows.active, rows.ended)
            ]
            self._read_actions = partial(rows.actions[0].unbatch, slice(None))
        self._targets = self._targets_by_store[store]

    def _begin_episode(self, rows: Rows, world: int) -> dict[str, Any]:
        """Reset a world within a step and return its info. Its reward and flags go on describing the step."""
        observation, *_, info = result = _reset(self.envs[world], None, None)
        target, key = self._targets[world]
        try:
            target[key] = observation
            return copy_info(info) if info != {} else {}
        except Exception:
            outcome = (each[world] for each in self._outcomes)
            return self._write_checked(rows, world, (result[0], *outcome, info))

    def _columns(self, infos: dict[int, dict[str, Any]], prefix: Path) -> list[Column]:
        worlds = self._worlds if len(infos) == len(self._worlds) else list(infos)
        return self._info_encoder(worlds, list(infos.values()), prefix)

    def _final_columns(self, endings: list[tuple[int, Any, dict[str, Any] | None]]) -> list[Column]:
        columns = []
        if unshared := {world: observation for world, observation, _ in endings if observation is not _SHARED}:
            columns.append(Column((FINAL_OBS,), np.array(list(unshared)), object_array(unshared.values())))
        if infos := {world: info for world, _, info in endings if info}:
            columns += self._columns(infos, (FINAL_INFO,))
        return columns

    def _write_checked(self, rows: Rows, world: int, result: Any) -> dict[str, Any]:
        """Write a result that needs converting and return its info, or raise if it is invalid."""
        store = rows.observations[0]
        observation, *outcome, info = _checked(result)
        for view, value in zip(self._outcomes, outcome, strict=True):
            view[world] = value
        self._targets[world] = store, world  # An env that needs a conversion once will need it again.
        try:
            store[world] = observation
        except SpaceMismatchError as mismatch:
            hint = f" {MULTI_AGENT_HINT}" if isinstance(observation, dict) else ""
            raise ContractError(f"returned an observation {mismatch}.{hint}") from None
        return info


def _reset(env: gymnasium.Env, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, ...]:
    """Reset an env, and return the result in the form of a step's."""
    result = reset_env(env, seed, options)
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise ContractError(f"returned {describe_value(result)} from reset, but Gymnasium needs (observation, info).")
    return result[0], 0.0, False, False, result[1]


def _checked(result: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
    """Return a step's result in plain types, or raise a `ContractError` that says what is wrong with it."""
    try:
        observation, reward, terminated, truncated, info = result
        flags = bool(terminated), bool(truncated)
    except (TypeError, ValueError, RuntimeError):
        raise ContractError(
            f"returned {describe_value(result)} from step, where Gymnasium asks for "
            "(observation, reward, terminated, truncated, info), each flag one bool."
        ) from None
    if not isinstance(info, Mapping | None):
        raise ContractError(f"returned {describe_value(info)} as its info, which must be a dictionary.")
    return observation, as_reward(reward), *flags, copy_info(info or {})
