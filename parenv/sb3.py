"""Runs Stable-Baselines3's `VecEnv` on parenv's workers. Change one import: `from parenv.sb3 import SubprocVecEnv`."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from parenv import backends
from parenv.arguments import seeds_by_world
from parenv.batch.autoreset import FINAL_INFO, FINAL_OBS, RESTARTED
from parenv.errors import require_extra
from parenv.infos.assemble import split
from parenv.infos.columns import Column, Path, object_array
from parenv.vector import VecEnv
from parenv.workers.attributes import call_attribute, get_attribute

require_extra("sb3", "stable_baselines3")

from stable_baselines3.common.vec_env import base_vec_env as sb3  # noqa: E402

__all__ = ["SubprocVecEnv", "VecEnvAdapter"]

_WHOLE_INFO = "whole_info"
"""The info key under which each env's own dictionary travels unchanged."""


class VecEnvAdapter(sb3.VecEnv):
    """This Stable-Baselines3 `VecEnv` wraps a parenv one, and switches it to same-step resets. See `VecEnv.as_sb3`."""

    def __init__(self, envs: VecEnv) -> None:
        if envs.multi_agent:
            raise ValueError(
                "Stable-Baselines3 has no notion of inactive rows; train multi-agent envs with parenv.agents"
            )

        # Functions that workers run are local, so that cloudpickle sends their code. A reference to this module would
        # make every worker import Stable-Baselines3 and torch.
        def keep_infos_whole(rows: Sequence[int], infos: Sequence[dict[str, Any]], prefix: Path) -> list[Column]:
            return [Column((*prefix, _WHOLE_INFO), np.array(rows, dtype=np.intp), object_array(infos))]

        envs.autoreset_mode = AutoresetMode.SAME_STEP
        envs._pool.configure(info_encoder=keep_infos_whole, action_masks=False)
        envs._started = False
        envs.copy = True  # The algorithms keep the last observation across a step.
        self.vec_env = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)
        self.metadata = envs.metadata | self.metadata

    def reset(self) -> sb3.VecEnvObs:
        """Reset every env with the seeds and options that have been set, and return the observations."""
        seeds = seeds_by_world(self._seeds, self.num_envs)
        options = [each or None for each in self._options]
        self.vec_env._pool.send_reset(np.ones(self.num_envs, dtype=bool), seeds, options)
        observations, info = self.vec_env.reset_wait()
        self.reset_infos = self._by_env(info)
        self._reset_seeds()
        self._reset_options()
        return observations

    def step(self, actions: Any) -> sb3.VecEnvStepReturn:
        """Step every env, and return the observations, rewards, dones and a list of infos."""
        # A subclass may have changed `step_async` or `step_wait`.
        if type(self) in (VecEnvAdapter, SubprocVecEnv) and _fit_shared_memory(actions, self.action_space):
            return self._convert(*self.vec_env.step(actions))
        return super().step(actions)

    def step_async(self, actions: Any) -> None:
        """Start a step."""
        envs = self.vec_env
        actions = list(actions) if isinstance(actions, Iterator) else actions
        if envs.env_fns and not isinstance(actions, Mapping) and not _fit_shared_memory(actions, self.action_space):
            if len(actions) != self.num_envs:
                raise ValueError(f"each of the {self.num_envs} envs needs an action, but there are {len(actions)}")
            envs._begin_step(envs._row_map.all).send_raw_step(actions)  # Stable-Baselines3 hands them on as they are.
        else:
            envs.send(actions)

    def step_wait(self) -> sb3.VecEnvStepReturn:
        """Wait for the step that was started, and return what `step` does."""
        return self._convert(*self.vec_env.step_wait())

    def _convert(
        self,
        observations: Any,
        rewards: np.ndarray,
        terminated: np.ndarray,
        truncated: np.ndarray,
        info: dict[str, Any],
    ) -> sb3.VecEnvStepReturn:
        final_obs = info.pop(FINAL_OBS, None)
        final_infos = info.pop(FINAL_INFO, {})
        restarted = info.pop(RESTARTED, None)
        infos = self._by_env(info)
        dones = terminated | truncated
        if final_obs is not None:
            final_infos = self._by_env(final_infos)
            for index in np.flatnonzero(dones).tolist():
                self.reset_infos[index] = infos[index]
                infos[index] = final_infos[index] | {"terminal_observation": final_obs[index]}
                if restarted is not None and restarted[index]:
                    infos[index][RESTARTED] = True
        for each, timed_out in zip(infos, (truncated & ~terminated).tolist(), strict=True):
            each["TimeLimit.truncated"] = timed_out
        return observations, rewards.astype(np.float32), dones, infos

    def close(self) -> None:
        """Close the envs and end their workers."""
        self.vec_env.close()

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self.vec_env.closed

    def get_images(self) -> Sequence[np.ndarray | None]:
        """Return each env's frame, or None for each unless the render mode is "rgb_array"."""
        return list(self.vec_env.render()) if self.render_mode == "rgb_array" else [None] * self.num_envs

    def has_attr(self, attr_name: str) -> bool:
        """Tell whether every env has an attribute."""

        def has_attribute(env: gymnasium.Env) -> bool:
            with contextlib.suppress(AttributeError):
                get_attribute(env, attr_name)
                return True
            return False

        return all(self.vec_env._pool.apply(has_attribute, self._worlds(None)))

    def get_attr(self, attr_name: str, indices: sb3.VecEnvIndices = None) -> list[Any]:
        """Return an attribute of the envs at `indices`, or of all."""
        return self.vec_env._pool.apply(get_attribute, self._worlds(indices), attr_name)

    def set_attr(self, attr_name: str, value: Any, indices: sb3.VecEnvIndices = None) -> None:
        """Set an attribute of the envs at `indices`, or of all."""
        self.vec_env._pool.set_attr(attr_name, dict.fromkeys(self._worlds(indices), value))

    def env_method(self, method_name: str, *args: Any, indices: sb3.VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        """Call a method of the envs at `indices`, or of all, and return the results."""
        return self.vec_env._pool.apply(call_attribute, self._worlds(indices), method_name, args, kwargs)

    def env_is_wrapped(self, wrapper_class: type[gymnasium.Wrapper], indices: sb3.VecEnvIndices = None) -> list[bool]:
        """Tell for each env whether it has a wrapper of this class."""

        def is_wrapped(env: Any, wrapper: type) -> bool:
            while env is not None and not isinstance(env, wrapper):
                env = getattr(env, "__dict__", {}).get("env")
            return env is not None

        return self.vec_env._pool.apply(is_wrapped, self._worlds(indices), wrapper_class)

    def _by_env(self, info: dict[str, Any]) -> list[dict[str, Any]]:
        """Return an info for each env. A Python env's arrives whole, and a compiled game's as arrays."""
        whole = info.get(_WHOLE_INFO)
        return split(self.num_envs, info) if whole is None else [each or {} for each in whole.tolist()]

    def _worlds(self, indices: sb3.VecEnvIndices) -> list[int]:
        chosen = [indices] if isinstance(indices, np.integer) else self._get_indices(indices)
        return [range(self.num_envs)[index] for index in chosen]


class SubprocVecEnv(VecEnvAdapter):
    """`SubprocVecEnv` takes the arguments of Stable-Baselines3's `SubprocVecEnv`, and then the keywords of parenv's."""

    def __init__(
        self, env_fns: list[Callable[[], gymnasium.Env]], start_method: str | None = None, **keywords: Any
    ) -> None:
        def make(factory: Callable[[], Any]) -> Any:
            env = factory()
            if any(kind.__module__.startswith("gym.") for kind in type(env).__mro__):
                from stable_baselines3.common.vec_env.patch_gym import _patch_env

                return _patch_env(env)  # This wraps an env of the old `gym` package in shimmy.
            return env

        if isinstance(env_fns, Sequence):  # Anything else is refused below, as is a factory that cannot be called.
            makers = {id(each): partial(make, each) if callable(each) else each for each in env_fns}
            env_fns = [makers[id(each)] for each in env_fns]
        envs = backends.SubprocVecEnv(env_fns, context=start_method, **keywords)
        try:
            super().__init__(envs)
        except BaseException:
            envs.close()
            raise


def _fit_shared_memory(actions: Any, space: gymnasium.Space) -> bool:
    """Return whether a batch of actions would reach the envs unchanged through the rows."""
    if type(actions) is not np.ndarray or actions.shape[1:] != space.shape or actions.dtype.hasobject:
        return False
    return actions.dtype == space.dtype or (actions.dtype == np.float64 and space.dtype == np.float32)
