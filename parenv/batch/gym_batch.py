"""A batch of Gymnasium envs."""

import struct
from collections.abc import Mapping, Sequence
from copy import deepcopy
from itertools import compress
from typing import Any

import gymnasium
import numpy as np

from parenv.batch.conform import MisfitError, as_reward
from parenv.batch.protocol import NO_ENV, RESET, STEP, Cursor, ResetOptions
from parenv.batch.rows import Rows
from parenv.batch.spec import WorldSpec
from parenv.batch.stores import Store, quick_target
from parenv.errors import ContractError
from parenv.infos.columns import Column, to_columns


class GymBatch:
    def __init__(self, envs: Sequence[gymnasium.Env], specs: Sequence[WorldSpec], cursor: Cursor) -> None:
        self.envs, self.specs, self._cursor = envs, specs, cursor
        self._worlds = range(len(envs))
        self._latest: Sequence[Any] = [None] * len(envs)
        self._store: Store | None = None
        self._targets: dict[Store, list[tuple[Any, Any]]] = {}
        self._pack_rewards = struct.Struct(f"{len(envs)}d").pack_into
        self._pack_flags = struct.Struct(f"{len(envs)}?").pack_into

    def advance(self, rows: Rows, orders: np.ndarray, seeds: Mapping[int, int], options: ResetOptions) -> list[Column]:
        cursor, results = self._cursor, []
        store = rows.observations[0]
        if store not in self._targets:
            self._targets[store] = [quick_target(store, row) for row in self._worlds]
        targets, moved, self._store = self._targets[store], store is not self._store, store
        actions = rows.actions[0].unbatch(slice(None))
        # This loop is all that parenv adds to each env's step, so everything that can wait is done after it. The
        # observation cannot wait: the next env might write to the same array.
        for cursor[0], env, order, action, (target, key) in zip(
            self._worlds, self.envs, orders.tolist(), actions, targets, strict=True
        ):
            if order == STEP:
                result = env.step(action)
            elif order == RESET:
                result = _reset(env, seeds.get(cursor[0]), options[cursor[0]] if options else None)
            else:
                row = cursor[0]
                result = self._latest[row], rows.rewards[row], rows.terminated[row], rows.truncated[row], {}
                if not moved or result[0] is None:  # on another page than last time, the observation is written again
                    results.append(result)
                    continue
            results.append(result)
            try:
                target[key] = result[0]
            except Exception:
                self._write_with_care(rows, cursor[0], result)
        try:
            infos = self._write_outcomes(rows, results)
        except Exception:
            infos = self._write_outcomes(rows, [_checked(result) for cursor[0], result in enumerate(results)])
        cursor[0] = NO_ENV
        rows.end_single_agent_tick()
        if all(infos):
            return to_columns(self._worlds, infos) if infos else []
        return to_columns(list(compress(self._worlds, infos)), list(filter(None, infos)))

    def last_observation(self, rows: Rows, world: int) -> Any:
        return _as_given(rows.observations[0].unbatch(slice(world, world + 1))[0], self._latest[world])

    def _write_with_care(self, rows: Rows, world: int, result: Any) -> None:
        store = rows.observations[0]
        self._targets[store][world] = store, world  # an env that needs converting once will need it again
        try:
            store[world] = _checked(result)[0]
        except MisfitError as misfit:
            raise ContractError(f"returned an observation {misfit}.") from None

    def _write_outcomes(self, rows: Rows, results: list[Any]) -> Sequence[dict[str, Any]]:
        """Write the rewards and flags. Returns the infos, or nothing if all are empty."""
        self._latest, rewards, terminated, truncated, infos = zip(*results, strict=True)
        self._pack_rewards(rows.rewards.data, 0, *rewards)
        self._pack_flags(rows.terminated.data, 0, *terminated)
        self._pack_flags(rows.truncated.data, 0, *truncated)
        if not any(infos):
            return ()
        if set(map(type, infos)) != {dict}:
            raise TypeError("an info is not a plain dictionary")
        return infos


def summarise(value: object) -> str:
    """A value's type, for an error message."""
    if isinstance(value, tuple):
        return f"({', '.join(type(item).__name__ for item in value)})"
    return "None" if value is None else f"a value of type {type(value).__name__}"


def _reset(env: gymnasium.Env, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, ...]:
    """Reset, and give the result in the form of a step's."""
    result = env.reset(seed=seed, options=options)
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise ContractError(f"returned {summarise(result)} from reset, where Gymnasium asks for (observation, info).")
    return result[0], 0.0, False, False, result[1]


def _checked(result: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
    """A step's result in plain types, or the reason why it cannot be."""
    try:
        observation, reward, terminated, truncated, info = result
        flags = bool(terminated), bool(truncated)
    except (TypeError, ValueError, RuntimeError):
        raise ContractError(
            f"returned {summarise(result)} from step, where Gymnasium asks for "
            "(observation, reward, terminated, truncated, info), each flag one bool."
        ) from None
    if not isinstance(info, Mapping | None):
        raise ContractError(f"returned {summarise(info)} as its info, which must be a dictionary.")
    return observation, as_reward(reward), *flags, dict(info or ())


def _as_given(stored: Any, given: Any) -> Any:
    """A stored observation in the types that the env used, which is how Gymnasium gives `final_obs`.

    Arrays come from the store where they can, because another env may have written to the given ones since.
    """
    if type(stored) is dict and type(given) is dict:
        return {key: _as_given(stored.get(key), part) for key, part in given.items()}
    if type(stored) is tuple and type(given) is tuple:
        return tuple(map(_as_given, stored, given))
    same = type(stored) is np.ndarray and type(given) is np.ndarray and stored.dtype == given.dtype
    return stored if same else deepcopy(given)
