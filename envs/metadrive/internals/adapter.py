"""Prepares MetaDrive's own envs, and users' subclasses and wrappers of them, for a vector env.

The env is changed in place, and not wrapped, since users' wrappers reach into `self.env`.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any
from unittest import mock

import gymnasium
import numpy as np
from metadrive.envs import base_env, scenario_env
from metadrive.utils import get_np_random

from parenv.batch.adapters import RLlibStyleEnv
from parenv.batch.protocol import needs_options
from parenv.envs.metadrive.internals.engine import check_3d, label_sensors
from parenv.envs.metadrive.internals.lock import EngineLock

MAX_SEARCHED = 16


def adapt(env: Any) -> Any:
    """Return `env`, with any MetaDrive env inside it made ready. A multi-agent one comes back as a `RLlibStyleEnv`."""
    core: Any = next((layer for layer in _layers(env, set()) if isinstance(layer, base_env.BaseEnv)), None)
    if core is None or EngineLock.holds(core):
        return env
    _Adapter(core)
    _label_sensors(core)
    if not (core.is_multi_agent and isinstance(env, gymnasium.Env)):
        return env
    cars = core.config["agent_configs"]
    is_by_car = isinstance(env.action_space, Mapping) and env.action_space.keys() & cars.keys()
    if not (is_by_car or env.metadata.get("multi_agent")):
        return env  # A wrapper has turned it into a single-agent env.
    # Cars that have ended keep their rows for one step, while others spawn. With num_agents=-1 there is no bound.
    return RLlibStyleEnv(env, max_agents=len(cars) * (2 if core.num_agents > 0 else 4))


def _layers(env: Any, seen: set[int]) -> Iterator[Any]:
    """Yield an env, and every env that it holds at any depth, in an attribute or in a small collection."""
    seen.add(id(env))
    yield env
    for value in list(getattr(env, "__dict__", {}).values()):
        is_small = type(value) in (list, tuple, dict) and len(value) <= MAX_SEARCHED
        for part in [value] if not is_small else list(value.values() if isinstance(value, dict) else value):
            if id(part) not in seen and hasattr(type(part), "step") and hasattr(type(part), "reset"):
                yield from _layers(part, seen)


def _label_sensors(core: Any) -> None:
    for space in core.agent_manager.get_observation_spaces().values():
        if isinstance(space, gymnasium.spaces.Box):
            label_sensors(space, core.config["vehicle_config"])


class _Adapter:
    """An adapter holds the process's engine while one env is open, and gives that env a `reset` that takes any seed."""

    def __init__(self, core: Any) -> None:
        self._core = core
        self._reset, self._close, self._choose_scenario = core.reset, core.close, core._reset_global_seed
        self._random: np.random.RandomState | None = None
        self._lock: EngineLock | None = self._take_engine()
        core.reset, core.close, core._reset_global_seed = self.reset, self.close, self.choose_scenario

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        """Call the env's own `reset`, which may not take `options`, with the engine held."""
        self._lock = self._lock or self._take_engine()  # Some wrappers close the env now and then, to free its memory.
        if not kwargs.get("options") and not needs_options(self._core.__class__):
            kwargs.pop("options", None)
        return self._reset(*args, **kwargs)

    def choose_scenario(self, force_seed: int | None = None) -> None:
        """Choose the scenario `force_seed`, wrapped round into the env's range. It also fixes those that follow."""
        core = self._core
        if force_seed is not None:
            self._random = np.random.RandomState(np.random.SeedSequence(force_seed).generate_state(4))
            self._choose_scenario(core.start_index + (int(force_seed) - core.start_index) % core.num_scenarios)
            return
        with ExitStack() as stack:
            for module in (base_env, scenario_env):
                stack.enter_context(mock.patch.object(module, "get_np_random", self._generator))
            self._choose_scenario(None)

    def close(self) -> None:
        """Close the env, and release the engine."""
        lock, self._lock = self._lock, None
        if lock is None:
            self._close()
        else:
            lock.close()  # The lock closes the env, so this method runs again and takes the other branch.

    def _take_engine(self) -> EngineLock:
        core = self._core
        if core.engine is None or core.engine.global_config is not core.config:  # Its factory may have reset it.
            EngineLock.check_free()
        if core.config["_render_mode"] != "none":
            check_3d(core.config["use_render"], "or turn off use_render and image_observation")
        return EngineLock(core, headless_wheels=False)

    def _generator(self, seed: int | None = None) -> np.random.RandomState:
        """Return the seeded generator, where MetaDrive would draw a scenario from an unseeded one."""
        return get_np_random(seed) if seed is not None or self._random is None else self._random
