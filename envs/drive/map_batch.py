"""A batch of worlds on one map, or on a pool of maps."""

import math
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from parenv.envs.drive import bicycle, map_rules
from parenv.envs.drive.batch import DriveBatch
from parenv.envs.drive.map_files import checksum
from parenv.envs.drive.map_pool import first_rows, join, spread_out
from parenv.envs.drive.options import MapOptions
from parenv.envs.drive.render import draw_cars, draw_map
from parenv.envs.drive.shared import SETTINGS
from parenv.envs.jit.batch import parse_limit
from parenv.envs.traffic.canvas import Canvas
from parenv.envs.traffic.observation import MOTION, WAYPOINT
from parenv.envs.traffic.options import beam_counts, max_agent_ids, with_sensor_layout
from parenv.envs.traffic.rays import beam_directions
from parenv.envs.traffic.records import CAR, INFO_KEYS, OUTCOME, TAPER, WRONG_WAY, Rectangle, record_from
from parenv.envs.traffic.roadmap import RoadMap


class MapBatch(DriveBatch):
    """A batch of worlds in which cars spawn on a map, follow a route across it, and respawn.

    Each episode draws one of the `maps`, which have the same sensors and rules.
    """

    _name = "drive_v0"
    _step = map_rules.MAP_STEP
    _info_keys = INFO_KEYS

    def __init__(self, num_worlds: int, maps: Sequence[RoadMap], options: MapOptions) -> None:
        self._maps = spread_out(maps) if len(maps) > 1 else maps
        self._canvases: dict[int, Canvas] = {}
        map, first_points = join(self._maps), first_rows(maps, "spawn_points")
        sensing, scoring = _sensing(map, options), map.scoring.copy()
        for name, value in {**options.scoring, "horizon": options.horizon or math.inf}.items():
            scoring[name] = value
        scoring["off_road"] |= WRONG_WAY * bool(options.wrong_way_done)
        num_cars = int(options.num_agents or min(each.defaults["num_agents"][0] for each in maps))
        if not 0 < num_cars <= (room := np.diff(first_points).min()):
            which = "this map" if len(maps) == 1 else "the smallest map of this pool"
            raise ValueError(
                f"{which} holds {room} cars, not {num_cars}; lower num_agents, or export it with a longer exit_length"
            )
        respawns = bool(options.allow_respawn)
        num_slots = num_cars + respawns  # A car can spawn on the step on which another arrives.
        lidar, side, line, toll = sensing[["lidar", "side", "line", "toll"]][0].item()
        width = (side or 2) + MOTION + (line or 1) + lidar + (2 if toll else 2 * WAYPOINT)
        space = with_sensor_layout(spaces.Box(0.0, 1.0, (width,)), lidar, side, line)
        super().__init__(num_worlds, num_slots, space, options)
        self.max_agent_ids = max_agent_ids(num_cars, respawns, options.horizon)
        # The number of cars counts too, because a world with more than it allows would have no slot to spare.
        self._checksum = checksum([*map.fields().values(), np.array(num_cars)])

        layout, num_bodies = map.layout(), num_slots + len(map.buildings)
        shared = self._allocate(OUTCOME, num_bodies, max(num_bodies, layout.max_patches))
        for name in Rectangle._fields:
            shared.grid.bodies[name][:, num_slots:] = map.buildings[name]
        cars, toll_clocks = (np.zeros((num_worlds, num_slots), dtype) for dtype in (CAR, np.int64))
        self._state = map_rules.State(shared, cars, np.zeros(num_worlds, map_rules.CLOCK), toll_clocks)

        radii = np.hypot(map.buildings["half_length"], map.buildings["half_width"])
        settings = vars(options) | {
            "num_agents": num_cars,
            "reverses": map.has_reverse_gear,
            "max_radius": radii.max(initial=math.hypot(bicycle.HALF_LENGTH, bicycle.HALF_WIDTH)),
            "until": parse_limit("horizon", options.horizon) * respawns,
            "delay_done": map.defaults["delay_done"][0] if options.delay_done is None else options.delay_done,
        }
        map_of_lane = np.arange(len(maps)).repeat([len(each.lanes) for each in maps])
        last_roads = layout.routes[map.journeys["route"] + map.journeys["legs"] - 1]
        space_of_journey = np.where(np.isin(last_roads, map.parking_spaces["road"]), last_roads, -1)
        tables = layout, map.journeys, map.spawn_points, first_points, map_of_lane, space_of_journey
        records = scoring, sensing, record_from(SETTINGS, settings), np.zeros(1, CAR), np.zeros(1, OUTCOME)
        self._params = map_rules.Params(*tables, beam_directions(lidar), bicycle.Model(), *records)

    def _render(self, world: int) -> np.ndarray:
        shared, number = self._state.shared, int(self._params.map_of_lane[self._state.cars[world, 0]["lane"]])
        if number not in self._canvases:
            self._canvases[number] = draw_map(self._maps[number])
        cars = shared.grid.bodies[world, : self.num_slots]
        return draw_cars(self._canvases[number], cars, shared.slots["status"][world])


def _sensing(map: RoadMap, options: MapOptions) -> np.ndarray:
    sensing = map.sensing.copy()
    if options.beams is not None:
        sensing["lidar"], sensing["side"], sensing["line"] = beam_counts(options.beams)
    if not sensing["side"][0] and (map.roads["kind"] == TAPER).any():
        raise ValueError("where lanes merge, a car needs side beams; give beams=(lidar, side, lane_line) some")
    return sensing
