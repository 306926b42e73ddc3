"""Makes a MetaDrive env's episodes depend on one generator alone. None of this changes their rules."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from metadrive.engine.core.collision_callback import collision_callback
from metadrive.engine.core.physics_world import PhysicsWorld
from metadrive.manager.agent_manager import VehicleAgentManager
from metadrive.manager.base_manager import BaseManager
from panda3d.core import PythonCallbackObject


class Deterministic:
    """A mixin that draws all of an episode's randomness from `rng`. It goes before a multi-agent env's class."""

    rng: np.random.Generator
    config: Any
    engine: Any

    @property
    def _DEBUG_RANDOM_SEED(self) -> int:
        """The seed with which MetaDrive chooses where a car respawns."""
        return int(self.rng.integers(2**32))

    def _get_agent_manager(self) -> "OrderedAgentManager":
        return OrderedAgentManager(init_observations=self._get_observations())  # type: ignore[attr-defined]

    def setup_engine(self) -> None:
        """Set up MetaDrive's managers, and replace the choices that depend on the order of a set."""
        super().setup_engine()  # type: ignore[misc]
        self.engine.register_manager("physics_reset", PhysicsReset())
        spawner = self.engine.spawn_manager
        if hasattr(spawner, "get_parking_space"):
            spawner.get_parking_space = partial(_take_parking_space, spawner)
        maps = self.engine.map_manager
        maps.load_map = partial(_load_with_ordered_routes, maps.load_map)

    def seed(self, seed: int) -> None:
        """Seed MetaDrive, and also the managers that its settings leave unseeded."""
        super().seed(seed)  # type: ignore[misc]
        spawn_seed, traffic_seed = self.rng.integers(2**32, size=2)
        if not self.config["force_seed_spawn_manager"]:
            self.engine.spawn_manager.np_random = np.random.RandomState(spawn_seed)
        if self.config["random_traffic"]:
            self.engine.traffic_manager.np_random = np.random.RandomState(traffic_seed)

    def get_single_observation(self) -> Any:
        """Return MetaDrive's observation object, with its lidar noise drawn from `rng`."""
        observation = super().get_single_observation()  # type: ignore[misc]
        observation._add_noise_to_cloud_points = self._add_noise  # MetaDrive's own draws from `np.random`
        return observation

    def _add_noise(self, points: list[float], gaussian_noise: float, dropout_prob: float) -> list[float]:
        if gaussian_noise <= 0 and dropout_prob <= 0:
            return points
        noisy = self.rng.normal(points, max(gaussian_noise, 0)).clip(0, 1)
        return (noisy * (self.rng.random(len(points)) >= dropout_prob)).tolist()


class OrderedAgentManager(VehicleAgentManager):
    """Removes wrecks in the order in which they crashed, where MetaDrive's order follows their random names."""

    _agents_finished_this_frame: dict[str, str]

    def before_step(self) -> dict[str, Any]:
        """Apply the agents' actions, and remove the wrecks whose time is up."""
        infos = self.try_actuate_agent({}, stage="before_step")
        self.clear_wrecks()
        return infos

    def clear_wrecks(self) -> None:
        """Count down each wreck's stay, and remove it at zero."""
        self._agents_finished_this_frame = {}
        for name, wreck in list(self._dying_objects.items()):
            wreck[1] -= 1
            if wreck[1] <= 0:
                self._remove_vehicle(self._dying_objects.pop(name)[0])

    def _finish(self, agent_name: str, ignore_delay_done: bool = False) -> None:
        name = self._agent_to_object[agent_name]
        super()._finish(agent_name, ignore_delay_done)
        self._agents_finished_this_frame[agent_name] = name  # under `force_destroy` the car has forgotten it by now


class PhysicsReset(BaseManager):
    """A manager that runs first in a reset, when the world is empty, and discards what remembers the last episode."""

    PRIORITY = -1

    def reset(self) -> None:
        """Destroy the recycled cars, and replace Bullet's world with its search trees."""
        engine, config = self.engine, self.global_config
        for recycled in engine._dying_objects.values():
            while recycled:
                recycled.pop().destroy()
        if not (config["debug"] or config["debug_static_world"] or config["debug_physics_world"]):
            world = PhysicsWorld(disable_collision=config["disable_collision"]).dynamic_world
            engine.physics_world.dynamic_world.clearContactAddedCallback()
            world.setContactAddedCallback(PythonCallbackObject(collision_callback))
            engine.physics_world.dynamic_world = world


# MetaDrive takes the next two choices from sets of strings, whose order differs from one process to the next.


def _take_parking_space(spawner: Any, agent: str) -> Any:
    free = sorted(spawner.parking_space_available, key=str)
    space = spawner.v_dest_pair[agent] = free[spawner.np_random.choice(len(free))]
    spawner.parking_space_available.remove(space)
    return space


def _load_with_ordered_routes(load: Callable[[Any], None], map: Any) -> None:
    graph = map.road_network.graph

    @cache
    def paths_from(start: str) -> dict[str, list[str]]:
        paths, frontier = {start: [start]}, [start]
        for node in frontier:
            for following in graph.get(node, ()):
                if following not in paths:
                    paths[following] = [*paths[node], following]
                    frontier.append(following)
        return paths

    map.road_network.shortest_path = lambda lane, goal: list(paths_from(lane[0]).get(goal, ()))
    load(map)
