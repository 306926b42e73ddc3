"""Steps a worker's worlds through a Gymnasium vector env, such as ALE's or NumPy's CartPole."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from parenv.batch.autoreset import FINAL_INFO, FINAL_OBS
from parenv.batch.protocol import RESET, STEP, ResetOptions, Settings
from parenv.batch.rows import Rows
from parenv.batch.spec import WorldSpec
from parenv.batch.validation import SpaceMismatchError, describe_value, validate_array
from parenv.errors import ContractError
from parenv.infos.columns import Column, Path, object_array
from parenv.infos.copying import copy_value


class VectorBatch:
    """This `Batch` is one vector env. It resets its own worlds, and so must have the autoreset mode that is wanted."""

    state = None

    def __init__(self, vector: Any, num_worlds: int) -> None:
        if not isinstance(vector, VectorEnv):
            raise ContractError(
                f"got {describe_value(vector)} from its factory, which must make a Gymnasium VectorEnv."
            )
        if vector.num_envs != num_worlds:
            raise ContractError(f"asked its factory for num_envs={num_worlds}, and got {vector.num_envs} envs.")
        self.vector = vector
        spaces = vector.single_observation_space, vector.single_action_space
        self.specs = [WorldSpec.single(*spaces, vector.metadata, vector.render_mode)] * num_worlds
        self.envs = [_World(vector, index) for index in range(num_worlds)]
        self._mode = AutoresetMode(vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._worlds = np.arange(num_worlds)

    def configure(self, settings: Settings) -> None:
        """Raise `ValueError` unless the vector env has the autoreset mode that the settings ask for."""
        if settings.autoreset_mode is not self._mode:
            raise ValueError(
                f"{type(self.vector.unwrapped).__name__} has the autoreset mode {self._mode.value}, and not "
                f"{settings.autoreset_mode.value}; make it with a mode that it has, or drop vectorization_mode"
            )

    def advance(self, rows: Rows, orders: np.ndarray, seeds: Mapping[int, int], options: ResetOptions) -> list[Column]:
        """Reset the worlds that `orders` say to, and skip the others. Steps go through `step`."""
        if STEP in orders:
            raise ContractError("has a vector env that was only partly reset after a restart; reset every env.")
        mask = orders == RESET
        if not mask.any():
            return []
        own_options = options[0] if options else None
        if not mask.all():
            own_options = {**(own_options or {}), "reset_mask": mask.copy()}
            before = rows.parts(rows.observation_arrays, range(len(mask)))
            before = [array[~mask] for array in before if not array.dtype.hasobject]
        # A vector env counts its worlds' seeds from the first one's, whichever of them it resets.
        seed = max(seeds[min(seeds)] - min(seeds), 0) if seeds else None
        obs, info = self.vector.reset(seed=seed, **({} if own_options is None else {"options": own_options}))
        self._write(rows, obs)
        if not mask.all():
            after = (array[~mask] for array in rows.observation_arrays if not array.dtype.hasobject)
            if any(old.tobytes() != new.tobytes() for old, new in zip(before, after, strict=True)):
                raise ContractError(
                    "has a vector env that ignores reset_mask; reset every env, or drop vectorization_mode."
                )
        rows.rewards[mask] = rows.terminated[mask] = rows.truncated[mask] = 0
        rows.end_single_agent_step()
        return list(self._columns(info, mask, ()))

    def step(self, rows: Rows) -> list[Column]:
        """Step every world, and leave it to the vector env to reset them."""
        obs, *outcomes, info = self.vector.step(rows.actions[0].read_batch(slice(None), copy=True))
        self._write(rows, obs, outcomes)
        if self._mode is not AutoresetMode.SAME_STEP:
            rows.end_single_agent_step()
            return list(self._columns(info, None, ()))
        done = rows.terminated | rows.truncated
        columns = list(self._columns({key: info[key] for key in info if key not in (FINAL_OBS, FINAL_INFO)}, None, ()))
        if done.any():
            if FINAL_OBS not in info:
                raise ContractError(f'has a vector env that resets in the same step, but gives no info["{FINAL_OBS}"].')
            finals = info[FINAL_OBS]
            is_by_world = isinstance(finals, np.ndarray)
            finals = finals if is_by_world else list(iterate(self.vector.observation_space, finals))
            (ended,) = done.nonzero()
            columns.append(Column((FINAL_OBS,), ended, object_array(copy_value(finals[world]) for world in ended)))
            columns += self._columns(info.get(FINAL_INFO, {}), done, (FINAL_INFO,))
        return columns

    def last_observation(self, rows: Rows, world: int) -> Any:
        return rows.observations[0].read(world)

    def _write(self, rows: Rows, obs: Any, outcomes: Sequence[Any] = ()) -> None:
        try:
            rows.observations[0].write_batch(slice(None), len(self._worlds), obs)
            for target, values in zip((rows.rewards, rows.terminated, rows.truncated), outcomes, strict=False):
                target[:] = validate_array(values, target.shape, target.dtype)
        except SpaceMismatchError as mismatch:
            raise ContractError(f"has a vector env that returned a batch {mismatch}.") from None

    def _columns(self, info: Mapping[Any, Any], wanted: np.ndarray | None, prefix: Path) -> Iterator[Column]:
        """Split a vector info into columns. A key with no mask, or a value that is not a batch, is every world's."""
        for key, values in info.items():
            is_mask = (
                isinstance(key, str) and key.startswith("_") and (key[1:] in info or key[1:] in (FINAL_OBS, FINAL_INFO))
            )
            if is_mask or (
                key == "env_id" and np.array_equal(values, self._worlds)
            ):  # Those would repeat in each worker.
                continue
            mask = info.get(f"_{key}", wanted)
            given = self._worlds if mask is None else self._worlds[mask if wanted is None else mask & wanted]
            if not len(given):
                continue
            if isinstance(values, Mapping):
                yield Column((*prefix, key), given, None)
                yield from self._columns(values, np.isin(self._worlds, given), (*prefix, key))
            elif np.shape(values)[:1] == self._worlds.shape:
                yield Column((*prefix, key), given, copy_value(np.asarray(values)[given]))
            else:
                yield Column((*prefix, key), given, object_array(copy_value(values) for _ in given))


class _World:
    """This stands for one world in `call`, `get_attr` and `set_attr`.

    If the vector env does not list its worlds as `envs`, they reach the vector env itself, once for each world.
    """

    def __init__(self, vector: VectorEnv, index: int) -> None:
        self._vector = vector
        self._index = index
        self._env = vars(vector.unwrapped).get("envs", [None] * vector.num_envs)[index]

    def get_wrapper_attr(self, name: str) -> Any:
        if self._env is not None:
            return self._env.get_wrapper_attr(name)
        if name == "render":
            return lambda: frames[self._index] if (frames := self._vector.render()) is not None else None
        return getattr(self._vector if hasattr(self._vector, name) else self._vector.unwrapped, name)

    def set_wrapper_attr(self, name: str, value: Any) -> None:
        if self._env is None:
            raise ValueError(
                f"{type(self._vector.unwrapped).__name__} has no separate envs to set {name} on; pass it to make_vec"
            )
        self._env.set_wrapper_attr(name, value)

    def close(self) -> None:
        self._vector.close()
