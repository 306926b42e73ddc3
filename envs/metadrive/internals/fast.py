"""A batched step round Bullet. MetaDrive still builds the map, spawns and removes the cars, and drives any traffic."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from parenv.envs.metadrive import kernels
from parenv.envs.metadrive.internals import bullet
from parenv.envs.metadrive.internals.engine import Engine
from parenv.envs.metadrive.internals.export import ExportedMap, export_scoring, export_sensing
from parenv.envs.metadrive.internals.map_world import MapWorld
from parenv.envs.metadrive.world import TimeStep
from parenv.envs.traffic.records import BOX, CAR, OUTCOME, record_from


class FastWorld(MapWorld):
    """The fast path. The cars that are driving fill the first rows of each array, in MetaDrive's order."""

    fast = True

    def __init__(self, engine: Engine, sensor_every: int) -> None:
        super().__init__(engine, sensor_every)
        self._scoring = export_scoring(engine.setup.kind, engine.config)
        self._sensing = export_sensing(engine.setup.kind, engine.config)
        self._map: Any = None
        capacity = engine.config["num_agents"]
        self._agents: list[str] = []
        self._vehicles: list[Any] = []
        self._cars, self._outcomes = np.zeros(capacity, CAR), np.zeros(capacity, OUTCOME)
        self._limits, self._half_sizes = np.zeros(capacity, bullet.LIMITS), np.zeros((capacity, 3))
        self._observations = np.zeros((capacity, *(engine.setup.observation_space.shape or ())), np.float32)
        self._toll_clocks, self._lane_counts = np.zeros((2, capacity), np.int64)
        self._wrecks: dict[str, bytes] = {}
        """Each wreck's last box, by its name. It is kept because a wreck's velocity goes on changing after it stops."""

    def reset(self, scenario: int, rng: np.random.Generator) -> dict[str, Any]:
        """Have MetaDrive start an episode, export its map if that is new, and take over its cars."""
        self._agents, self._vehicles, self._wrecks = [], [], {}
        self._engine.reset(scenario, rng)
        if self._map is None or self._map.map is not self._env.current_map:
            self._map = ExportedMap(self._env.current_map)
            self._layout = self._map.layout
            self._route_starts: dict[tuple[str, ...], int] = {}
            self._lanes = np.zeros((len(self._cars), self._layout.max_patches), np.int64)
        for index, agent in enumerate(self._env.agents):
            self._add_car(agent, toll_clock=index)
        return self._observe(self._read_poses(), first=0, fresh_beams=True)

    def step(self, actions: Mapping[str, Any], stacked: np.ndarray | None) -> TimeStep:
        """Step Bullet, and compute every car's outcome and observation in kernels."""
        assert stacked is not None
        agents, count = self._agents.copy(), len(self._agents)
        cars, outcomes = self._cars[:count], self._outcomes[:count]
        self._move(cars, self._controls(stacked))
        boxes = self._read_poses()
        self._score(cars, boxes)
        self.positions = np.stack([cars["x"], cars["y"]], axis=1)
        observations = self._observe(boxes, first=0, fresh_beams=self._env.episode_step % self._sensor_every == 0)
        results = outcomes.copy()
        self._remove_finished(outcomes, boxes)
        return self._time_step(agents, results, observations | self._respawn())

    def _controls(self, actions: np.ndarray) -> np.ndarray:
        """Return the steering and throttle [cars, 2], from -1 to 1."""
        config = self._config
        if config["discrete_action"]:
            levels = np.array([config["discrete_steering_dim"], config["discrete_throttle_dim"]])
            if not config["use_multi_discrete"]:
                actions = np.stack([actions % levels[0], actions // levels[0]], axis=1)
            actions = actions * (2 / (levels - 1)) - 1
        return actions.clip(-1, 1)

    def _move(self, cars: np.ndarray, controls: np.ndarray) -> None:
        engine = self._env.engine
        cars["steering"], cars["throttle"] = controls.T
        cars["last_x"], cars["last_y"], cars["last_heading"] = cars["x"], cars["y"], cars["heading"]
        engine.episode_step += 1
        bullet.drive(self._vehicles, cars, self._limits[: len(cars)])
        engine.agent_manager.clear_wrecks()
        if engine.traffic_manager.spawned_objects:  # its drivers look at which lanes ours are in
            for vehicle, lane in zip(self._vehicles, cars["lane"].tolist(), strict=True):
                vehicle.navigation._current_lane = self._map.lanes[lane]
        engine.traffic_manager.before_step()
        engine.spawn_manager.step()
        bullet.advance(engine, self._config["decision_repeat"], self._config["physics_world_step_size"])
        engine.traffic_manager.after_step()

    def _read_poses(self) -> np.ndarray:
        """Update the cars' poses, and return the boxes of the cars, the traffic, the wrecks and the buildings."""
        engine, count = self._env.engine, len(self._agents)
        traffic = list(engine.traffic_manager.spawned_objects.values())
        self._wrecks = {name: self._wrecks[name] for name in engine.agent_manager._dying_objects}
        moving, buildings = count + len(traffic), self._map.buildings
        boxes = np.empty(moving + len(self._wrecks) + len(buildings), BOX)
        boxes["half"][:count] = self._half_sizes[:count]
        boxes["half"][count:moving] = np.reshape([_half_size(vehicle) for vehicle in traffic], (-1, 3))
        boxes[moving:] = np.frombuffer(b"".join([*self._wrecks.values(), buildings.tobytes()]), BOX)
        lag = self._config["physics_world_step_size"]
        kernels.set_poses(*bullet.read(self._vehicles + traffic), lag, boxes, self._cars[:count])
        return boxes

    def _score(self, cars: np.ndarray, boxes: np.ndarray) -> None:
        layout, lanes, counts = self._layout, self._lanes, self._lane_counts
        ambiguous, close = kernels.find_close_calls(layout, self._scoring, cars, boxes, lanes, counts)
        for index in ambiguous.tolist():
            found = bullet.lanes_at(self._env.engine, cars["x"][index], cars["y"][index])
            lanes[index, : len(found)], counts[index] = [self._map.lane_numbers[lane] for lane in found], len(found)
        cars["touches"] = bullet.take_touches(self._vehicles, close)
        kernels.score_cars(layout, self._scoring, cars, lanes, counts, self._outcomes)

    def _observe(self, boxes: np.ndarray, first: int, fresh_beams: bool) -> dict[str, Any]:
        count, out = len(self._agents), self._observations
        state = self._cars[:count], boxes, self._toll_clocks
        for index in kernels.observe(self._layout, self._sensing, state, first, fresh_beams, out).tolist():
            readings, end = bullet.lidar(self._vehicles[index]), out.shape[1] - 2 * self._sensing["toll"][0]
            out[index, end - len(readings) : end] = readings
        return dict(zip(self._agents[first:], out[first:count].copy(), strict=True))

    def _remove_finished(self, outcomes: np.ndarray, boxes: np.ndarray) -> None:
        done = outcomes["terminated"] | outcomes["max_step"]
        if not done.any():
            return
        engine = self._env.engine
        for index in np.flatnonzero(done).tolist():
            agent, vehicle = self._agents[index], self._vehicles[index]
            if outcomes["terminated"][index] and self._engine.setup.kind == "parking_lot":
                engine.spawn_manager.after_vehicle_done(agent)
            vehicle.navigation._current_lane = self._map.lanes[self._cars["lane"][index]]
            self._wrecks[vehicle.name] = boxes[index].tobytes()
            engine.agent_manager._finish(agent, ignore_delay_done=outcomes["arrive_dest"][index])
        kept = np.flatnonzero(~done)
        self._agents, self._vehicles = ([each[index] for index in kept] for each in (self._agents, self._vehicles))
        for array in (self._cars, self._outcomes, self._limits, self._half_sizes, self._observations):
            array[: len(kept)] = array[kept]

    def _respawn(self) -> dict[str, Any]:
        """Have MetaDrive spawn any new cars, and return their observations."""
        env, horizon, first = self._env, self._config["horizon"], len(self._agents)
        if horizon and env.episode_step >= horizon:
            env.agent_manager.set_allow_respawn(False)
        for agent in env._respawn_vehicles(randomize_position=self._config["random_traffic"])[0]:
            # In MetaDrive all respawned cars share the first car's clock, which each new one restarts.
            self._add_car(agent, toll_clock=0)
        return self._observe(self._read_poses(), first, fresh_beams=True) if len(self._agents) > first else {}

    def _add_car(self, agent: str, toll_clock: int) -> None:
        """Take over a car that MetaDrive has just spawned."""
        vehicle, index = self._env.agent_manager.get_agent(agent), len(self._agents)
        navigation, nodes = vehicle.navigation, tuple(vehicle.navigation.checkpoints)
        vehicle.init_state_info()
        if nodes not in self._route_starts:
            self._route_starts[nodes] = len(self._layout.routes)
            roads = [self._map.road_numbers[road] for road in pairwise(nodes)]
            self._layout = self._layout._replace(routes=np.append(self._layout.routes, roads))
        route, leg = self._route_starts[nodes], navigation._target_checkpoints_index[0]
        fields = {
            "last_heading": vehicle.heading_theta,
            "top_speed": vehicle.max_speed_km_h,
            "route_length": navigation.total_length,
            "travelled": navigation.travelled_length,
            "along": navigation._last_long_in_ref_lane,
            "route": route,
            "legs": len(nodes) - 1,
            "leg": leg,
            "lane": self._map.lane_numbers[vehicle.lane_index],
            "road_kind": self._layout.roads["kind"][self._layout.routes[route + leg]],
            "toll_clock": toll_clock,
        }
        self._cars[index], self._outcomes[index] = record_from(CAR, fields)[0], 0
        self._limits[index], self._half_sizes[index] = bullet.limits_of(vehicle), _half_size(vehicle)
        self._toll_clocks[toll_clock] = 0
        self._agents.append(agent)
        self._vehicles.append(vehicle)


def _half_size(vehicle: Any) -> tuple[float, float, float]:
    return vehicle.WIDTH / 2, vehicle.LENGTH / 2, vehicle.HEIGHT / 2
