"""A step's reward, and whether it ends the car's life."""

import numpy as np

from parenv.envs.jit.decorators import rule
from parenv.envs.traffic.lanes import clamp, to_lane
from parenv.envs.traffic.layout import Layout
from parenv.envs.traffic.navigation import has_arrived, road_of
from parenv.envs.traffic.records import BUILDING, KERB, TAPER, TOLL, VEHICLE, Record


@rule
def score(layout: Layout, routes: np.ndarray, rules: Record, car: Record, out: Record) -> None:
    """`out` holds the car's last outcome, which the episode's totals go on from."""
    car.age += 1
    out.arrive_dest = has_arrived(layout, routes, car)
    out.out_of_road = car.touches & rules.off_road != 0
    out.crash_vehicle = car.touches & VEHICLE != 0
    out.crash_building = car.touches & BUILDING != 0
    out.crash_sidewalk = car.touches & KERB != 0
    out.crash = out.crash_vehicle or out.crash_building or out.crash_sidewalk
    out.max_step = car.age >= rules.horizon
    out.step_reward = _driving_reward(layout, routes, rules, car)
    out.reward = _reward(rules, out)
    out.cost = rules.out_of_road_cost if out.out_of_road else rules.crash_vehicle_cost if out.crash_vehicle else 0.0
    out.terminated = _ends(rules, car, out)
    if car.rushed_toll and not out.max_step:
        out.terminated = out.out_of_road = True
    out.route_completion, out.velocity = car.travelled / car.route_length, car.speed
    out.episode_reward += out.reward
    out.episode_length = car.age
    _time_toll(rules, car, road_of(layout, routes, car, car.leg).kind)


@rule
def _driving_reward(layout: Layout, routes: np.ndarray, rules: Record, car: Record) -> float:
    """For metres gained along the route, and for speed."""
    road, own_lane = road_of(layout, routes, car, car.leg), layout.lanes[car.lane]
    on_route = own_lane.road == routes[car.route + car.leg]
    lane = layout.lanes[car.lane if on_route else road.first_lane]
    along, right = to_lane(lane, car.x, car.y)
    gain = rules.driving_reward * (along - to_lane(lane, car.last_x, car.last_y)[0])
    if rules.use_lateral_reward:
        gain *= clamp(1 - 2 * abs(right) / own_lane.width, 0.0, 1.0)
    pace = 3.6 * car.speed / car.top_speed
    if rules.toll and road.kind == TOLL:
        return -rules.overspeed_penalty * pace if 3.6 * car.speed > own_lane.speed_limit else gain
    sign = -1 if rules.oncoming_penalised and road.oncoming and not on_route else 1
    return sign * (gain + rules.speed_reward * pace)


@rule
def _reward(rules: Record, out: Record) -> float:
    if out.arrive_dest:
        return rules.success_reward
    if out.out_of_road:
        return -rules.out_of_road_penalty
    if out.crash_vehicle:
        return -rules.crash_vehicle_penalty
    if out.crash_sidewalk and rules.kerb_penalised:
        return -rules.crash_sidewalk_penalty
    return out.step_reward


@rule
def _ends(rules: Record, car: Record, out: Record) -> bool:
    crashed = out.crash_building or (out.crash_vehicle and rules.crash_vehicle_done)
    if out.max_step:
        return rules.truncate_as_terminate or out.arrive_dest or crashed or (out.out_of_road and rules.out_of_road_done)
    if out.arrive_dest:
        return True
    if out.out_of_road:
        return rules.out_of_road_done
    return crashed and not car.touches & rules.harmless


@rule
def _time_toll(rules: Record, car: Record, kind: int) -> None:
    """A car that leaves the booths too soon is ended on its next step."""
    if rules.toll and kind != car.road_kind:
        if kind == TOLL:
            car.toll_entry = car.age
        elif kind == TAPER and car.road_kind == TOLL:
            car.rushed_toll = car.age - car.toll_entry < rules.min_pass_steps
    car.road_kind = kind
