"""Steps a batch of Gymnasium envs."""

import struct
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import partial
from itertools import compress, repeat
from typing import Any

import gymnasium
import numpy as np

from parenv.batch.protocol import NO_ENV, RESET, SKIP, STEP, Cursor, ResetOptions
from parenv.batch.rows import Rows
from parenv.batch.spec import WorldSpec
from parenv.batch.stores import Store, fast_write_target
from parenv.batch.validation import SpaceMismatchError, as_reward, describe_value
from parenv.errors import ContractError
from parenv.infos.columns import Column, InfoEncoder, to_columns


class GymBatch:
    """This `Batch` steps Gymnasium envs one after another."""

    state = None

    def __init__(self, envs: Sequence[gymnasium.Env], specs: Sequence[WorldSpec], cursor: Cursor) -> None:
        self.envs = envs
        self.specs = specs
        self._cursor = cursor
        self.info_encoder: InfoEncoder = to_columns
        self._worlds = range(len(envs))
        self._last_obs: Sequence[Any] = [None] * len(envs)
        self._store: Store | None = None
        self._targets: dict[Store, list[tuple[Any, Any]]] = {}
        self._packers: list[Callable[..., None]] = []

    def advance(self, rows: Rows, orders: np.ndarray, seeds: Mapping[int, int], options: ResetOptions) -> list[Column]:
        cursor = self._cursor
        results: list[Any] = []
        unchanged: list[Any] = []
        infos: list[dict[str, Any]] = []
        if rows.observations[0] is not self._store:
            self._switch_store(rows.observations[0], orders)
        actions = rows.actions[0].unbatch(slice(None))
        order_list = orders.tolist()
        # This loop is all that parenv adds to each env's step, so everything that can wait is done after it. The
        # observation and the info cannot wait: the next env might write to the same ones.
        for cursor[0], env, order, action, (target, key) in zip(
            self._worlds, self.envs, order_list, actions, self._targets[rows.observations[0]], strict=True
        ):
            if order == STEP:
                result = env.step(action)
            elif order == RESET:
                result = _reset(env, seeds.get(cursor[0]), options[cursor[0]] if options else None)
            else:
                unchanged = unchanged or self._last_results(rows)
                results.append(unchanged[cursor[0]])
                infos.append({})
                continue
            results.append(result)
            try:
                target[key] = result[0]
                infos.append({**result[4]})
            except Exception:
                infos.append(self._write_checked(rows, cursor[0], result))
        try:
            any_done = self._write_outcomes(rows, results)
        except Exception:
            any_done = self._write_outcomes(rows, [_checked(result) for cursor[0], result in enumerate(results)])
        cursor[0] = NO_ENV
        if any_done or any(order_list):  # Otherwise every world was active, and still is.
            rows.end_single_agent_step()
        if not any(infos):
            return []
        if all(infos):
            return self.info_encoder(self._worlds, infos)
        return self.info_encoder(list(compress(self._worlds, infos)), list(filter(None, infos)))

    def last_observation(self, rows: Rows, world: int) -> Any:
        return _with_original_types(rows.observations[0].unbatch(slice(world, world + 1))[0], self._last_obs[world])

    def _last_results(self, rows: Rows) -> list[Any]:
        outcomes = rows.rewards.tolist(), rows.terminated.tolist(), rows.truncated.tolist()
        return list(zip(self._last_obs, *outcomes, repeat(None)))

    def _switch_store(self, store: Store, orders: np.ndarray) -> None:
        """Write to `store` from now on, and copy into it the observations of the worlds that are skipped."""
        old, self._store = self._store, store
        if store not in self._targets:
            self._targets[store] = [fast_write_target(store, row) for row in self._worlds]
        if old is not None and SKIP in orders.tolist():
            # The caller may have changed the old buffer, so the envs' own arrays are better, unless they share them.
            users = Counter(key for observation in self._last_obs for key in set(_memory_ids(observation)))
            for row in np.flatnonzero(orders == SKIP).tolist():
                shared = any(users[key] > 1 for key in _memory_ids(self._last_obs[row]))
                store[row] = old.unbatch(slice(row, row + 1))[0] if shared else self._last_obs[row]

    def _write_checked(self, rows: Rows, world: int, result: Any) -> dict[str, Any]:
        """Write an observation that needs converting and return the info, or raise if the result is invalid."""
        store = rows.observations[0]
        observation, *_, info = _checked(result)
        self._targets[store][world] = store, world  # An env that needs a conversion once will need it again.
        try:
            store[world] = observation
        except SpaceMismatchError as mismatch:
            raise ContractError(f"returned an observation {mismatch}.") from None
        return info

    def _write_outcomes(self, rows: Rows, results: list[Any]) -> bool:
        """Write the rewards and flags, which `struct` does faster than NumPy, and return whether any flag is set."""
        self._last_obs, rewards, terminated, truncated, _ = zip(*results, strict=True)
        pack_rewards, pack_terminated, pack_truncated = self._packers = self._packers or [
            partial(struct.Struct(f"{len(array)}{array.dtype.char}").pack_into, array.data, 0)
            for array in (rows.rewards, rows.terminated, rows.truncated)
        ]
        pack_rewards(*rewards)
        pack_terminated(*terminated)
        pack_truncated(*truncated)
        return any(terminated) or any(truncated)


def _reset(env: gymnasium.Env, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, ...]:
    """Reset an env, and return the result in the form of a step's."""
    result = env.reset(seed=seed, options=options)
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
    return observation, as_reward(reward), *flags, dict(info or ())


def _with_original_types(stored: Any, given: Any) -> Any:
    """Return a stored observation in the types that the env used, which is how Gymnasium gives `final_obs`.

    Arrays come from the store where they can, because another env may have written to the given ones since.
    """
    if type(stored) is dict and type(given) is dict:
        return {key: _with_original_types(stored.get(key), part) for key, part in given.items()}
    if type(stored) is tuple and type(given) is tuple:
        return tuple(map(_with_original_types, stored, given))
    same = type(stored) is np.ndarray and type(given) is np.ndarray and stored.dtype == given.dtype
    return stored if same else deepcopy(given)


def _memory_ids(observation: Any) -> Iterator[int]:
    """Yield the identity of the memory behind each of an observation's arrays."""
    if isinstance(observation, np.ndarray):
        yield id(observation if observation.base is None else observation.base)
    elif isinstance(observation, dict | tuple):
        for part in observation.values() if isinstance(observation, dict) else observation:
            yield from _memory_ids(part)
