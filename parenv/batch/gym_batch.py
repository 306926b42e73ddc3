"""Steps a batch of Gymnasium envs."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from parenv.batch.protocol import NO_ENV, RESET, STEP, Cursor, ResetOptions, Settings, reset_env
from parenv.batch.rows import Rows, flat_mask
from parenv.batch.spec import WorldSpec
from parenv.batch.stores import fast_write_target
from parenv.batch.validation import SpaceMismatchError, as_reward, describe_value
from parenv.errors import ContractError
from parenv.infos.columns import Column
from parenv.infos.copying import copy_info, copy_value


class GymBatch:
    """This `Batch` steps Gymnasium envs one after another."""

    state = None

    def __init__(self, envs: Sequence[gymnasium.Env], specs: Sequence[WorldSpec], cursor: Cursor) -> None:
        self.envs = envs
        self.specs = specs
        self.settings = Settings()
        self.given_actions: Sequence[Any] | None = None
        """If set, the next step gives the envs these actions as they are, in place of those in the rows."""
        self._cursor = cursor
        self._worlds = range(len(envs))
        self._final_obs: dict[int, Any] = {}
        self._targets: list[tuple[Any, Any]] = []

    def advance(self, rows: Rows, orders: np.ndarray, seeds: Mapping[int, int], options: ResetOptions) -> list[Column]:
        cursor = self._cursor
        infos: dict[int, dict[str, Any]] = {}
        self._targets = self._targets or [fast_write_target(rows.observations[0], row) for row in self._worlds]
        actions, self.given_actions = self.given_actions or rows.actions[0].unbatch(slice(None)), None
        rewards, terminated, truncated = rows.rewards.data, rows.terminated.data, rows.truncated.data
        mode, info_encoder, action_masks = self.settings
        # Whatever an env returns is copied before the next one runs, because envs in one process may share it.
        for world, env, order, action, (target, key) in zip(
            self._worlds, self.envs, orders.tolist(), actions, self._targets, strict=True
        ):
            cursor[0] = world
            if order == STEP:
                result: Any = env.step(action)
            elif order == RESET:
                result = _reset(env, seeds.get(world), options[world] if options else None)
            else:
                continue
            try:
                target[key], rewards[world], terminated[world], truncated[world], info = result
                if info != {}:
                    infos[world] = copy_info(info)
            except Exception:
                infos[world] = self._write_checked(rows, world, result)
            if terminated[world] or truncated[world]:
                if mode is gymnasium.vector.AutoresetMode.SAME_STEP:
                    self._final_obs[world] = copy_value(result[0])
            elif action_masks:
                infos.setdefault(world, {}).setdefault("action_mask", flat_mask(env.get_wrapper_attr("action_masks")()))
        cursor[0] = NO_ENV
        rows.end_single_agent_step()
        if not infos:
            return []
        return info_encoder(self._worlds if len(infos) == len(self._worlds) else list(infos), list(infos.values()))

    def last_observation(self, rows: Rows, world: int) -> Any:
        return self._final_obs.pop(world)

    def _write_checked(self, rows: Rows, world: int, result: Any) -> dict[str, Any]:
        """Write a result that needs converting and return its info, or raise if it is invalid."""
        store = rows.observations[0]
        observation, rows.rewards[world], rows.terminated[world], rows.truncated[world], info = _checked(result)
        self._targets[world] = store, world  # An env that needs a conversion once will need it again.
        try:
            store[world] = observation
        except SpaceMismatchError as mismatch:
            raise ContractError(f"returned an observation {mismatch}.") from None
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
