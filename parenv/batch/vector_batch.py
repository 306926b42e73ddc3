"""Steps a worker's worlds through a Gymnasium vector env, such as ALE's or NumPy's CartPole."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from parenv.batch.autoreset import FINAL_INFO, FINAL_OBS
from parenv.batch.protocol import RESET, SKIP, STEP, ResetOptions, Settings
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
        self._has_started = False
        self._is_in_rows = False
        """Whether the rows show every world as the vector env has it. After a restart, some show the old worker's."""

    def configure(self, settings: Settings) -> None:
        """Raise `ValueError` unless the vector env has the autoreset mode that the settings ask for."""
        if settings.autoreset_mode is not self._mode:
            raise ValueError(
                f"{type(self.vector.unwrapped).__name__} has the autoreset mode {self._mode.value}, and not "
                f"{settings.autoreset_mode.value}; give make_vec an autoreset_mode that it can have"
            )

    def advance(self, rows: Rows, orders: np.ndarray, seeds: Mapping[int, int], options: ResetOptions) -> list[Column]:
        """Carry out a reset, or a step that follows a restart. The vector env cannot skip a world, so this hides it."""
        skipped = orders == SKIP
        saved = [array[skipped] for array in rows.outputs]
        columns = []
        if STEP in orders:
            for path, worlds, values in self.step(rows):
                if (own := orders[worlds] == STEP).any():
                    columns.append(Column(path, worlds[own], None if values is None else values[own]))
        if RESET in orders:
            columns += self._reset(rows, orders == RESET, seeds, options)
        for array, kept in zip(rows.outputs, saved, strict=True):
            array[skipped] = kept
        return columns

    def _reset(self, rows: Rows, mask: np.ndarray, seeds: Mapping[int, int], options: ResetOptions) -> list[Column]:
        own_options = options[0] if options else None
        if options and any(repr(each) != repr(own_options) for each in options):
            raise ValueError("an env's own vector implementation takes one set of options; give every env the same")
        is_partial = self._has_started and not mask.all()
        if is_partial:
            own_options = {**(own_options or {}), "reset_mask": mask.copy()}
        compared = [array for array in rows.observation_arrays if is_partial and self._is_in_rows]
        before = [array[~mask].tobytes() for array in compared if not array.dtype.hasobject]
        # A vector env counts its worlds' seeds from the first one's, whichever of them it resets.
        seed = max(seeds[min(seeds)] - min(seeds), 0) if seeds else None
        obs, info = self.vector.reset(seed=seed, **({} if own_options is None else {"options": own_options}))
        self._write(rows, obs)
        if before != [array[~mask].tobytes() for array in compared if not array.dtype.hasobject]:
            raise ContractError(
                "has a vector env that ignores reset_mask; reset every env, or drop vectorization_mode."
            )
        self._is_in_rows = self._is_in_rows if is_partial else bool(mask.all())
        self._has_started = True
        _check_info(info)
        rows.rewards[mask] = rows.terminated[mask] = rows.truncated[mask] = rows.ended[mask] = 0
        rows.active[mask] = True
        return list(self._columns(info, mask, ()))

    def step(self, rows: Rows) -> list[Column]:
        """Step every world, and leave it to the vector env to reset them."""
        obs, *outcomes, info = self.vector.step(rows.actions[0].read_batch(slice(None), copy=True))
        self._write(rows, obs, outcomes)
        _check_info(info)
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
            else:
                yield Column((*prefix, key), given, _values_of(values, given, len(self._worlds)))


def _check_info(info: object) -> None:
    if not isinstance(info, Mapping):
        raise ContractError(f"has a vector env whose info is {describe_value(info)}; it must be one dictionary.")


def _values_of(values: Any, worlds: np.ndarray, num_worlds: int) -> np.ndarray:
    """Return copies of some worlds' items of an info's value. One that is not a batch is each world's."""
    if hasattr(values, "__array__") and (array := np.asarray(values)).shape[:1] == (num_worlds,):
        return copy_value(array[worlds]) if array.dtype.hasobject else array[worlds]
    if not (isinstance(values, list | tuple) and len(values) == num_worlds):
        values = [values] * num_worlds
    items = [copy_value(values[world]) for world in worlds]
    return np.array(items) if all(type(item) in (int, float, bool) for item in items) else object_array(items)


class _World:
    """This stands for one world in `call`, `get_attr` and `set_attr`.

    If the vector env does not list its worlds as `envs`, they reach the vector env itself, once for each world.
    """

    def __init__(self, vector: VectorEnv, index: int) -> None:
        self._vector = vector
        self._index = index
        envs = vars(vector.unwrapped).get("envs")
        env = envs[index] if isinstance(envs, list | tuple) and len(envs) == vector.num_envs else None
        self._env = env if isinstance(env, Env) else None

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
