"""One car among MetaDrive's own traffic, as a Gymnasium env."""

from typing import Any

import gymnasium
import numpy as np

from parenv.envs.metadrive.env import RENDER_MODES, MetaDriveEnv, parallel_env
from parenv.envs.metadrive.settings import PROCEDURAL

CAR = "agent0"


def single_env(map: str | int = PROCEDURAL, *, traffic_density: float = 0.1, **options: Any) -> "SingleEnv":
    """Make a Gymnasium env with one car to drive among MetaDrive's own traffic.

    It takes the arguments of `parallel_env`, except `num_agents`, `allow_respawn` and `scenes`.
    """
    for name in ("num_agents", "allow_respawn"):
        if name in options:
            raise TypeError(f"single_env has one car, so it takes no {name}=; use parallel_env")
    if options.get("scenes") is not None:
        raise TypeError("single_env drives only on maps; use parallel_env(scenes=DIR, num_agents=1)")
    return SingleEnv(parallel_env(map, 1, traffic_density=traffic_density, allow_respawn=False, **options))


single_env.metadata = {"render_modes": RENDER_MODES}  # type: ignore[attr-defined]  # `gymnasium.make` looks here


class SingleEnv(gymnasium.Env[Any, Any]):
    """A `MetaDriveEnv` with one car, behind Gymnasium's API."""

    def __init__(self, world: MetaDriveEnv) -> None:
        self._world = world
        self.fast, self.render_mode = world.fast, world.render_mode
        self.metadata = {key: world.metadata[key] for key in ("render_modes", "render_fps", "figures")}
        self.observation_space, self.action_space = world.observation_space(CAR), world.action_space(CAR)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start an episode. The seed picks the scenario, as it does for `MetaDriveEnv`."""
        observations, infos = self._world.reset(seed, options)
        super().reset(seed=None if seed is None else int(seed))
        return observations[CAR], infos[CAR]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Apply the car's steering and throttle for one step."""
        observation, reward, terminated, truncated, info = (part[CAR] for part in self._world.step({CAR: action}))
        return observation, reward, terminated, truncated, info

    def render(self) -> np.ndarray | None:
        """Return the view from above, or in "human" mode update the window."""
        return self._world.render()

    def close(self) -> None:
        """Release the process's engine, so that another env can be made."""
        self._world.close()
