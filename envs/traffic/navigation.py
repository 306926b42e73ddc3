"""Which lane a car is in, and how far along its route it has come."""

import math

import numpy as np

from parenv.envs.jit.decorators import rule
from parenv.envs.traffic.grid import cell_at, entries
from parenv.envs.traffic.lanes import rightwards, to_lane
from parenv.envs.traffic.layout import Layout
from parenv.envs.traffic.records import OFF_LANE, OFF_ROUTE, WRONG_WAY, Record

NEXT_LEG_WITHIN = 5.0
"""A car moves on to a later road of its route only within this far of that road's start."""


@rule
def road_of(layout: Layout, car: Record, leg: int) -> Record:
    """Return the road for one leg of a car's route. Past the route's end, it is the last road."""
    return layout.roads[layout.routes[car.route + min(leg, car.legs - 1)]]


@rule
def lanes_under(layout: Layout, car: Record, inner: float, outer: float, found: np.ndarray) -> tuple[int, bool]:
    """Fill `found` with the lanes whose patches, grown by `inner`, hold the car's centre.

    Returns how many, and whether growing them by `outer` would have added any.
    """
    count, ambiguous = 0, False
    column, row = cell_at(layout.patch_grid, car.x, car.y)
    for entry in entries(layout.patch_grid, column, row):
        patch = layout.patches[layout.patch_grid.items[entry]]
        outside = -math.inf
        for edge in range(patch.first_edge, patch.first_edge + patch.edges):
            gap = layout.edges[edge, 0] * car.x + layout.edges[edge, 1] * car.y + layout.edges[edge, 2]
            outside = max(outside, gap)
            if outside > outer:
                break
        if outside <= inner:
            found[count] = patch.lane
            count += 1
        elif outside <= outer:
            ambiguous = True
    return count, ambiguous


@rule
def follow_route(layout: Layout, car: Record, found: np.ndarray, count: int) -> None:
    """Bring the car's lane, leg and distance travelled up to date, given the lanes under it."""
    _choose_lane(layout, car, found, count)
    along = to_lane(layout.lanes[road_of(layout, car, car.leg).first_lane], car.x, car.y)[0]
    car.travelled += along - car.along
    car.along = along
    lane = layout.lanes[car.lane]
    if to_lane(lane, car.x, car.y)[0] < NEXT_LEG_WITHIN:
        for leg in range(car.leg + 1, car.legs):
            road = road_of(layout, car, leg)
            if road.start_node == layout.roads[lane.road].start_node:
                car.leg, car.along = leg, to_lane(layout.lanes[road.first_lane], car.x, car.y)[0]
                break
    left, right = edge_distances(layout, car)
    car.touches |= (OFF_LANE if count == 0 else 0) | (OFF_ROUTE if min(left, right) < 0 else 0)


@rule
def edge_distances(layout: Layout, car: Record) -> tuple[float, float]:
    """Return the distances from a car's centre to the left and the right edge of its road, which must not taper."""
    road, width = road_of(layout, car, car.leg), layout.lanes[car.lane].width
    left = to_lane(layout.lanes[road.first_lane], car.x, car.y)[1] + width / 2
    return left, width * road.lanes - left


@rule
def has_arrived(layout: Layout, car: Record) -> bool:
    """Tell whether a car is on its route's last road, within 5 m of the end."""
    last = road_of(layout, car, car.legs)
    lane, width = layout.lanes[last.first_lane + last.lanes - 1], layout.lanes[car.lane].width
    along, right = to_lane(lane, car.x, car.y)
    lanes = road_of(layout, car, car.leg).lanes
    return abs(along - lane.length) < 5 and (0.5 - lanes) * width <= right <= width / 2


@rule
def _choose_lane(layout: Layout, car: Record, found: np.ndarray, count: int) -> None:
    """Set `car.lane` to the nearest of the lanes found that runs the car's way, if there is one.

    A lane of its current road comes first, then one of its next road, and then any other.
    """
    current, following = layout.routes[car.route + car.leg], layout.routes[car.route + min(car.leg + 1, car.legs - 1)]
    best_rank, best_distance = 3, math.inf
    for index in range(count):
        lane = layout.lanes[found[index]]
        across_x, across_y = rightwards(lane, car.x, car.y)
        if across_x * math.sin(car.heading) - across_y * math.cos(car.heading) <= 0:
            continue
        along, right = to_lane(lane, car.x, car.y)
        distance = abs(right) + max(along - lane.length, 0.0) + max(-along, 0.0)
        rank = 0 if lane.road == current else 1 if lane.road == following else 2
        if rank < best_rank or (rank == best_rank and distance < best_distance):
            car.lane, best_rank, best_distance = found[index], rank, distance
    car.touches |= WRONG_WAY if count and best_distance == math.inf else 0
