"""Many worlds on one map."""

import math
from functools import cached_property

import numpy as np
from gymnasium import spaces

from parenv.envs.drive import map_rules
from parenv.envs.drive.batch import Plan, Traffic
from parenv.envs.drive.bicycle import HALF_LENGTH, HALF_WIDTH, Model
from parenv.envs.drive.options import MapOptions
from parenv.envs.drive.render import MapPicture
from parenv.envs.drive.slots import BORN, DRIVING, EMPTY
from parenv.envs.jit.batch import NO_LIMIT
from parenv.envs.jit.streams import Streams
from parenv.envs.traffic.beams import beam_counts
from parenv.envs.traffic.observation import MOTION, WAYPOINT
from parenv.envs.traffic.rays import beam_fan
from parenv.envs.traffic.records import CAR, INFO_KEYS, OUTCOME, TAPER, Rectangle
from parenv.envs.traffic.roadmap import RoadMap


class OnMap(Traffic):
    _kernel, _phases = staticmethod(map_rules.advance), map_rules.PHASES

    def __init__(self, num_worlds: int, map: RoadMap, options: MapOptions) -> None:
        self._map, layout, sensing, scoring = map, map.layout(), _sensing(map, options), map.scoring.copy()
        for name, value in {**options.scoring, "horizon": options.horizon or math.inf}.items():
            scoring[name] = value
        cars, delay = map.usual[0].item()
        cars, delay = int(options.num_agents or cars), delay if options.delay_done is None else options.delay_done
        if not 0 < cars <= len(map.slots):
            raise ValueError(
                f"this map holds {len(map.slots)} cars, not {cars}; lower num_agents, or export it with a longer "
                "exit_length"
            )
        respawns, horizon = bool(options.allow_respawn), options.horizon and int(options.horizon)
        seats = cars + respawns  # a car can appear on the tick on which another arrives
        lidar, side, line, toll = sensing[["lidar", "side", "line", "toll"]][0].item()
        space = spaces.Box(0.0, 1.0, ((side or 2) + MOTION + (line or 1) + lidar + (2 if toll else 2 * WAYPOINT),))
        bodies = seats + len(map.buildings)
        room = max(bodies, int(np.diff(layout.patch_grid.starts).max()))
        names = cars if not respawns else horizon and cars + horizon - 1
        data = *map.fields().values(), np.array(cars)  # with more cars than it allows, a world has no seat to spare
        plan = Plan("drive_v0", space, seats, names, bodies, room, OUTCOME, INFO_KEYS, data)
        super().__init__(plan, options, Streams(num_worlds))
        for name in Rectangle._fields:
            self._shared.bodies[name][:, seats:] = map.buildings[name]
        reaches = np.hypot(map.buildings["half_length"], map.buildings["half_width"])
        until = (horizon or NO_LIMIT) * respawns
        self._rules = map_rules.Rules(
            layout,
            map.routes["road"].copy(),
            map.journeys,
            map.slots,
            beam_fan(lidar),
            Model(),
            scoring,
            sensing,
            self._traffic(options, cars, reaches.max(initial=math.hypot(HALF_LENGTH, HALF_WIDTH))),
            np.array([(min(until, NO_LIMIT), delay)], map_rules.RESPAWNS),
            np.zeros(1, CAR),
            np.zeros(1, OUTCOME),
        )
        clocks = np.zeros(num_worlds, map_rules.CLOCK), np.zeros((num_worlds, seats), np.int64)
        self._state = map_rules.State(self._shared, np.zeros((num_worlds, seats), CAR), *clocks)

    @cached_property
    def _picture(self) -> MapPicture:
        return MapPicture(self._map)

    def _draw(self, world: int) -> np.ndarray:
        status = self._shared.seats["status"][world]
        bodies, driving = self._shared.bodies[world, : len(status)], np.isin(status, (BORN, DRIVING))
        return self._picture.of(bodies[driving], bodies[~driving & (status != EMPTY)])


def _sensing(map: RoadMap, options: MapOptions) -> np.ndarray:
    sensing = map.sensing.copy()
    if options.beams is not None:
        sensing["lidar"], sensing["side"], sensing["line"] = beam_counts(options.beams)
    if not sensing["side"][0] and (map.roads["kind"] == TAPER).any():
        raise ValueError("where lanes merge, a car needs side beams; give beams=(lidar, side, lane_line) some")
    return sensing
