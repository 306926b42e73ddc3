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

from parenv.batch.adapters import DictEnv
from parenv.envs.metadrive.internals.engine import check_3d
from parenv.envs.metadrive.internals.lock import EngineLock


def adapt(env: Any) -> Any:
    """Return `env`, with any MetaDrive env inside it made ready. A multi-agent one comes back as a `DictEnv`."""
    core: Any = next((layer for layer in _layers(env, set()) if isinstance(layer, base_env.BaseEnv)), None)
    if core is None or EngineLock.holds(core):
        return env
    _Adapter(core)
    actions = env.action_space if isinstance(env, gymnasium.Env) else None
    if not (
        core.is_multi_agent and isinstance(actions, Mapping) and actions.keys() & core.config["agent_configs"].keys()
    ):
        return env  # It has one car, or a wrapper has given it another interface.
    # Cars that have ended keep their rows for one step, while others spawn. With num_agents=-1 there is no bound.
    return DictEnv(env, max_agents=len(core.config["agent_configs"]) * (2 if core.num_agents > 0 else 4))


def _layers(env: Any, seen: set[int]) -> Iterator[Any]:
    """Yield an env, and every env that it holds in an attribute, at any depth."""
    seen.add(id(env))
    yield env
    for part in list(getattr(env, "__dict__", {}).values()):
        if id(part) not in seen and hasattr(type(part), "step") and hasattr(type(part), "reset"):
            yield from _layers(part, seen)


class _Adapter:
    """An adapter holds the process's engine while one env is open, and gives that env a `reset` that takes any seed."""

    def __init__(self, core: Any) -> None:
        self._core = core
        self._reset, self._close = core.reset, core.close
        self._random: np.random.RandomState | None = None
        self._lock: EngineLock | None = self._take_engine()
        core.reset, core.close = self.reset, self.close

    def reset(self, seed: int | None = None, **more: Any) -> Any:
        """Start the scenario `seed`, wrapped round into the env's range. It also fixes the scenarios that follow."""
        core = self._core
        self._lock = self._lock or self._take_engine()  # Some wrappers close the env now and then, to free its memory.
        if not more.get("options"):
            more.pop("options", None)
        if seed is not None:
            self._random = np.random.RandomState(np.random.SeedSequence(seed).generate_state(4))
            return self._reset(seed=core.start_index + (int(seed) - core.start_index) % core.num_scenarios, **more)
        with ExitStack() as stack:
            for module in (base_env, scenario_env):
                stack.enter_context(mock.patch.object(module, "get_np_random", self._generator))
            return self._reset(**more)

    def close(self) -> None:
        """Close the env, and release the engine."""
        lock, self._lock = self._lock, None
        if lock is None:
            self._close()
        else:
            lock.close()  # This calls the env's `close`, which is this method.

    def _take_engine(self) -> EngineLock:
        core = self._core
        if core.engine is None or core.engine.global_config is not core.config:  # Its factory may have reset it.
            EngineLock.check_free()
        if core.config["_render_mode"] != "none":
            check_3d(core.config["use_render"], "or turn off use_render and image_observation")
        return EngineLock(core, headless_wheels=False)

    def _generator(self, seed: int | None = None) -> np.random.RandomState:
        """Stand in for the function whose generator MetaDrive draws a scenario from."""
        return get_np_random(seed) if seed is not None or self._random is None else self._random
