"""Stock MetaDrive's step."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from parenv.envs.metadrive.internals.engine import Engine
from parenv.envs.metadrive.internals.map_world import MapWorld
from parenv.envs.metadrive.world import TimeStep


class StockWorld(MapWorld):
    """A world that MetaDrive's own code steps."""

    fast = False

    def __init__(self, engine: Engine, sensor_every: int) -> None:
        super().__init__(engine, sensor_every)
        self._readings: dict[tuple[Any, str], Any] = {}
        self._caching = False
        finish = self._env._after_vehicle_done

        def record_and_finish(*results: Any) -> Any:
            cars, infos = self._env.agents, results[-1]
            self.positions = np.array([car.position for car in cars.values()])
            for agent, car in cars.items():  # the tollgate and the bottleneck leave it out
                infos[agent].setdefault("route_completion", car.navigation.route_completion)
            return finish(*results)

        self._env._after_vehicle_done = record_and_finish

    def reset(self, scenario: int, rng: np.random.Generator) -> dict[str, Any]:
        """Have MetaDrive start an episode."""
        self._readings.clear()
        if self._sensor_every > 1 and not self._caching:
            self._cache_sensors()
        return self._engine.reset(scenario, rng)

    def step(self, actions: Mapping[str, Any], stacked: np.ndarray | None) -> TimeStep:
        """Have MetaDrive take a step, and give its results the types that the fast path gives."""
        env = self._env
        if (env.episode_step + 1) % self._sensor_every == 0:
            self._readings.clear()
        observations, rewards, terminations, truncations, infos = env.step({name: actions[name] for name in env.agents})
        return TimeStep(
            observations,
            {agent: float(rewards[agent]) for agent in observations},
            {agent: bool(terminations[agent]) for agent in observations},
            {agent: bool(truncations[agent]) for agent in observations},
            {agent: infos[agent] | _typed(infos[agent]) for agent in observations},
        )

    def _cache_sensors(self) -> None:
        self._engine.start()
        self._caching = True
        for name in ("side_detector", "lane_line_detector"):
            sensor = self._env.engine.get_sensor(name)
            sensor.perceive = self._cached(name, sensor.perceive)
        for observation in self._env.agent_manager._init_observations.values():
            if not hasattr(observation, "lidar_observe"):
                raise ValueError("sensor_every works only with MetaDrive's lidar observation; leave it out")
            observation.lidar_observe = self._cached("lidar", observation.lidar_observe)

    def _cached(self, sensor: str, read: Callable[..., Any]) -> Callable[..., Any]:
        def read_once(car: Any, *args: Any, **kwargs: Any) -> Any:
            if (sensor, car.name) not in self._readings:
                self._readings[sensor, car.name] = read(car, *args, **kwargs)
            return self._readings[sensor, car.name]

        return read_once


def _typed(info: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys that the fast path gives too. MetaDrive omits some for a new car, and varies their types."""
    return {key: type(zero)(info.get(key, zero)) for key, zero in MapWorld.initial_info.items()}
