"""Preparing any vector env for an agent, and noticing when something else has used it."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper

from parenv.agents.device import on_host
from parenv.batch.rows import mask_width, stack_masks
from parenv.vector import VecEnv

_resets: WeakKeyDictionary[VectorEnv, int] = WeakKeyDictionary()


def for_agents(envs: VectorEnv) -> VectorEnv:
    """Return `envs` in a form that gives NumPy arrays, and the results of `action_masks()` in its infos."""
    core = envs.unwrapped
    is_gymnasiums = isinstance(core, SyncVectorEnv | AsyncVectorEnv) and mask_width(envs.single_action_space)
    if is_gymnasiums and all(core.call("has_wrapper_attr", "action_masks")):  # type: ignore[attr-defined]
        return _WithActionMasks(envs)
    return on_host(envs)


def reset(envs: VectorEnv, seed: int | None) -> tuple[Any, dict[str, Any]]:
    """Reset envs that `for_agents` gave. From then on, parenv's workers report any `action_masks()`."""
    core = envs.unwrapped
    _resets[core] = _resets.get(core, 0) + 1
    if isinstance(core, VecEnv) and core._pool.spec.has_action_masks and not core._pool.settings.action_masks:
        core._pool.configure(action_masks=True)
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
            masks = self.unwrapped.call("action_masks")  # type: ignore[attr-defined]
            result[-1]["action_mask"] = stack_masks(masks, mask_width(self.single_action_space))
            result[-1]["_action_mask"] = np.ones(self.num_envs, bool)
        return result
