"""Preparing any vector env for an agent, and noticing when something else has used it."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper

from parenv.agents.device import on_host
from parenv.agents.spaces import total_mask_width
from parenv.batch.rows import stack_masks
from parenv.vector import VecEnv

_resets: WeakKeyDictionary[VectorEnv, int] = WeakKeyDictionary()


def for_agents(envs: VectorEnv) -> VectorEnv:
    """Return `envs` in a form that gives NumPy arrays, and the results of `action_masks()` in its infos."""
    if not isinstance(envs.unwrapped, VecEnv) and has_mask_method(envs):
        return _WithActionMasks(envs)
    return on_host(envs)


def has_mask_method(envs: VectorEnv) -> bool:
    """Tell whether the envs give their legal actions by sb3-contrib's method `action_masks()`."""
    core: Any = envs.unwrapped
    if isinstance(core, VecEnv):
        return core._pool.spec.has_action_masks
    is_gymnasiums = isinstance(core, SyncVectorEnv | AsyncVectorEnv) and total_mask_width(envs.single_action_space)
    return bool(is_gymnasiums) and all(core.call("has_wrapper_attr", "action_masks"))


def report_masks(envs: VectorEnv) -> None:
    """Have parenv's workers put the results of any `action_masks()` in their infos from now on."""
    core = envs.unwrapped
    if isinstance(core, VecEnv) and core._pool.spec.has_action_masks and not core._pool.settings.action_masks:
        core._pool.configure(action_masks=True)


def ask_for_masks(envs: VectorEnv) -> np.ndarray:
    """Return the results [rows, width] of the envs' `action_masks()`."""
    masks = envs.unwrapped.call("action_masks")  # type: ignore[attr-defined]
    return stack_masks(masks, total_mask_width(envs.single_action_space))


def reset(envs: VectorEnv, seed: int | None) -> tuple[Any, dict[str, Any]]:
    """Reset envs that `for_agents` gave. From then on, parenv's workers report any `action_masks()`."""
    core = envs.unwrapped
    _resets[core] = _resets.get(core, 0) + 1
    report_masks(envs)
    obs, info = envs.reset(seed=seed)
    if not isinstance(info, dict):
        raise TypeError(
            f"agents need a vector env's infos as one dictionary, not a {type(info).__name__}; drop DictInfoToList"
        )
    return obs, info


def count_uses(envs: VectorEnv) -> int:
    """Return a number that grows when an agent or `evaluate` resets `envs`, and when anything steps one of parenv's."""
    core = envs.unwrapped
    return _resets.get(core, 0) + (core._uses if isinstance(core, VecEnv) else 0)


class _WithActionMasks(VectorWrapper):
    """This wrapper asks Gymnasium's vector envs for their `action_masks()` after every reset and step."""

    def reset(self, **arguments: Any) -> Any:
        return self._with_masks(self.env.reset(**arguments))

    def step(self, actions: Any) -> Any:
        return self._with_masks(self.env.step(actions))

    def _with_masks(self, result: Any) -> Any:
        if "action_mask" not in result[-1]:
            result[-1]["action_mask"] = ask_for_masks(self)
            result[-1]["_action_mask"] = np.ones(self.num_envs, bool)
        return result
