"""A step's reward on a map, and whether it ends the car's episode."""

from parenv.envs.jit.decorators import rule
from parenv.envs.traffic.lanes import clamp, to_lane
from parenv.envs.traffic.layout import Layout
from parenv.envs.traffic.navigation import has_arrived, road_of
from parenv.envs.traffic.records import BUILDING, KERB, TAPER, TOLL, VEHICLE, Record


@rule
def score_car(layout: Layout, scoring: Record, car: Record, out: Record) -> None:
    """Update a car's `OUTCOME` after a step. `out` holds its previous one, whose totals carry on."""
    car.age += 1
    out.arrive_dest = has_arrived(layout, car)
    out.out_of_road = car.touches & scoring.off_road != 0
    out.crash_vehicle = car.touches & VEHICLE != 0
    out.crash_building = car.touches & BUILDING != 0
    out.crash_sidewalk = car.touches & KERB != 0
    out.crash = out.crash_vehicle or out.crash_building or out.crash_sidewalk
    out.max_step = car.age >= scoring.horizon
    out.step_reward = _driving_reward(layout, scoring, car)
    out.reward = _reward(scoring, out)
    out.cost = scoring.out_of_road_cost if out.out_of_road else scoring.crash_vehicle_cost if out.crash_vehicle else 0.0
    out.terminated = _terminates(scoring, car, out)
    if car.rushed_toll and not out.max_step:
        out.terminated = out.out_of_road = True
    out.route_completion, out.velocity = car.travelled / car.route_length, car.speed
    out.episode_reward += out.reward
    out.episode_length = car.age
    _check_toll(scoring, car, road_of(layout, car, car.leg).kind)


@rule
def _driving_reward(layout: Layout, scoring: Record, car: Record) -> float:
    """Return the reward for metres gained along the route, and for speed."""
    road, own_lane = road_of(layout, car, car.leg), layout.lanes[car.lane]
    on_route = own_lane.road == layout.routes[car.route + car.leg]
    lane = layout.lanes[car.lane if on_route else road.first_lane]
    along, right = to_lane(lane, car.x, car.y)
    gain = scoring.driving_reward * (along - to_lane(lane, car.last_x, car.last_y)[0])
    if scoring.use_lateral_reward:
        gain *= clamp(1 - 2 * abs(right) / own_lane.width, 0.0, 1.0)
    speed_ratio = 3.6 * car.speed / car.top_speed
    if scoring.toll and road.kind == TOLL:
        return -scoring.overspeed_penalty * speed_ratio if 3.6 * car.speed > own_lane.speed_limit else gain
    sign = -1 if scoring.oncoming_penalised and road.oncoming and not on_route else 1
    return sign * (gain + scoring.speed_reward * speed_ratio)


@rule
def _reward(scoring: Record, out: Record) -> float:
    if out.arrive_dest:
        return scoring.success_reward
    if out.out_of_road:
        return -scoring.out_of_road_penalty
    if out.crash_vehicle:
        return -scoring.crash_vehicle_penalty
    if out.crash_sidewalk and scoring.kerb_penalised:
        return -scoring.crash_sidewalk_penalty
    return out.step_reward


@rule
def _terminates(scoring: Record, car: Record, out: Record) -> bool:
    crashed = out.crash_building or (out.crash_vehicle and scoring.crash_vehicle_done)
    if out.max_step:
        return (
            scoring.truncate_as_terminate
            or out.arrive_dest
            or crashed
            or (out.out_of_road and scoring.out_of_road_done)
        )
    if out.arrive_dest:
        return True
    if out.out_of_road:
        return scoring.out_of_road_done
    return crashed and not car.touches & scoring.harmless


@rule
def _check_toll(scoring: Record, car: Record, kind: int) -> None:
    """Mark a car that leaves the booths too soon. It is terminated on its next step."""
    if scoring.toll and kind != car.road_kind:
        if kind == TOLL:
            car.toll_entry = car.age
        elif kind == TAPER and car.road_kind == TOLL:
            car.rushed_toll = car.age - car.toll_entry < scoring.min_pass_steps
    car.road_kind = kind
