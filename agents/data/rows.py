"""The row contract as an agent reads it, from parenv's vector envs or from any other that resets on the next step."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from torch import Tensor

from parenv.batch.protocol import DeviceVectorEnv
from parenv.batch.spec import SOLE_GROUP
from parenv.selection import Group


class RowView:
    def __init__(self, envs: VectorEnv) -> None:
        if not isinstance(envs, VectorEnv):
            raise TypeError(f"an agent needs a vector env, such as parenv.make_vec(...) gives, not {envs!r}")
        if envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP) is not AutoresetMode.NEXT_STEP:
            raise ValueError(
                "agents need envs that reset on the next step, which is the default; leave autoreset_mode out"
            )
        core: Any = envs.unwrapped
        self.rows = np.arange(envs.num_envs)
        self.multi_agent: bool = getattr(core, "multi_agent", False)
        self.rows_per_world: int = envs.num_envs // core.num_worlds if self.multi_agent else 1
        """Rows in each world."""
        self.groups: dict[str, Group] = core.groups if self.multi_agent else {}
        if len(self.groups) <= 1:  # a wrapper may have changed the spaces
            name = next(iter(self.groups), SOLE_GROUP)
            self.groups = {name: Group(name, self.rows, envs.single_observation_space, envs.single_action_space)}

    def active(self, terminated: np.ndarray, truncated: np.ndarray, info: dict[str, Any]) -> np.ndarray:
        return info["active"] if self.multi_agent else ~(terminated | truncated)


class RunningEpisodes:
    """Adds up each agent's rewards and moves, from its first tick to its last."""

    def __init__(self, num_rows: int) -> None:
        self.returns, self.lengths = np.zeros(num_rows), np.zeros(num_rows, dtype=np.int64)

    def add(
        self, rows: np.ndarray | slice, rewards: np.ndarray, active: np.ndarray, over: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take in one tick of `rows`, which a slice makes all. Gives the returns and lengths of the lives `over`."""
        self.returns[rows] += rewards
        self.lengths[rows] += active
        ended = over.nonzero()[0] if isinstance(rows, slice) else rows[over]
        results = self.returns[ended], self.lengths[ended]
        self.returns[ended], self.lengths[ended] = 0.0, 0
        return results


def _is_finite(value: Any) -> bool:
    """Of an array, or of dicts and tuples of them."""
    if isinstance(value, dict | tuple):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    return (array := np.asarray(value)).dtype.kind != "f" or np.count_nonzero(np.isfinite(array)) == array.size


def check_finite(rewards: np.ndarray, observations: Any) -> None:
    for name, value in (("a reward", rewards), ("an observation", observations)):
        if not _is_finite(value):
            raise not_finite(name)


def not_finite(what: str) -> FloatingPointError:
    return FloatingPointError(f"an env gave {what} that is NaN or infinite; `parenv check` can find where")


class _OnHost(VectorWrapper):
    """Copies the results of envs on a GPU into NumPy arrays."""

    def reset(self, **arguments: Any) -> Any:
        return _as_numpy(self.env.reset(**arguments))

    def step(self, actions: Any) -> Any:
        return _as_numpy(self.env.step(actions))


def on_host(envs: VectorEnv) -> VectorEnv:
    """Return `envs` in a form that gives NumPy arrays, wherever the worlds live."""
    if isinstance(envs, DeviceVectorEnv):
        return _OnHost(envs)
    if isinstance(getattr(envs, "unwrapped", None), DeviceVectorEnv):
        raise ValueError("agents step a game on a GPU directly, past any vector wrapper; drop it, or use device='cpu'")
    return envs


def _as_numpy(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_numpy(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_as_numpy, value))
    return value.to("cpu", copy=True).numpy() if isinstance(value, Tensor) else value
