"""How closely the driving simulator follows stock MetaDrive: what cars sense in the same poses, and how they move."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.drive_traces import last_errors, state_of, windows
from benchmarks.drivers import careless_driver, layout_of
from benchmarks.metadrive_agreement import Agreement
from parenv.envs import drive, metadrive
from parenv.envs.drive.bicycle import Model
from parenv.envs.drive.map_files import SHIPPED
from parenv.envs.drive.slots import DRIVING, ENDED
from parenv.envs.traffic.records import SUBSTEPS

RAY_TOLERANCE, STATE_TOLERANCE = 0.1, 0.01


@dataclass
class DriveAgreement(Agreement):
    observations: int = 0
    observations_off: int = 0
    """Those with a value other than a ray that is out of tolerance, which `state_error` then leaves out."""


def compare(steps: int, seed: int, **options: Any) -> DriveAgreement:
    """Before each step, the simulator's cars are put where MetaDrive's will be after it, and held there."""
    stock, ours = (
        make(allow_respawn=False, **options)
        for make in (lambda **given: metadrive.parallel_env(fast=False, **given), drive.parallel_env)
    )
    try:
        obs, driver, result = stock.reset(seed=seed)[0], careless_driver(stock, seed), DriveAgreement()
        vehicles, ranges = _start_alike(stock, ours), layout_of(stock).ranges
        slots = ours._batch._state.shared.slots[0]
        for _ in range(steps):
            if not stock.agents:
                break
            actions = driver(obs)
            theirs = obs, *_ = _step_keeping_cars(stock, actions, {name: vehicles[name] for name in actions}, ours)
            slots["falling"] = SUBSTEPS
            _add(result, ours.step(actions), theirs, ranges)
            for agent in actions:  # a close call must not part the two
                index, goes_on = int(agent[5:]), agent in stock.agents
                slots["status"][index], ours._rows.active[index] = DRIVING if goes_on else ENDED, goes_on
                slots["stay"][index] = 0 if theirs[4][agent]["arrive_dest"] else 25
            ours.agents = ours._rows.agent_ids[ours._rows.active].tolist()
        return result
    finally:
        stock.close()


def _start_alike(stock: Any, ours: Any) -> dict[str, Any]:
    from parenv.envs.metadrive.internals.export import ExportedMap

    ours.reset(seed=0)
    core, batch = stock._world._engine.env, ours._batch
    exported, vehicles, params = ExportedMap(core.current_map), dict(core.agents), batch._params
    for car, vehicle in zip(batch._state.cars[0], vehicles.values(), strict=True):
        nodes, lane = vehicle.navigation.checkpoints, exported.lane_numbers[vehicle.lane_index]
        roads = [exported.road_numbers[road] for road in zip(nodes, nodes[1:], strict=False)]  # noqa: RUF007
        length, route, legs = next(
            each for each in params.journeys.tolist() if list(params.layout.routes[each[1] :][: each[2]]) == roads
        )
        car["route"], car["legs"], car["route_length"], car["lane"] = route, legs, length, lane
        car["x"], car["y"], car["heading"] = *vehicle.position, vehicle.heading_theta
        car["along"] = car["travelled"] = vehicle.navigation.travelled_length
    return vehicles


def _step_keeping_cars(stock: Any, actions: Any, vehicles: dict[str, Any], ours: Any) -> tuple[Any, ...]:
    """Copy the cars across as soon as Bullet has moved them, since MetaDrive then takes some away."""
    core, shared = stock._world._engine.env, ours._batch._state.shared
    indices, retire = [int(name[5:]) for name in vehicles], core._after_vehicle_done

    def copy_then_retire(*results: Any) -> Any:
        x, y, heading, speed, slip, turn_rate = state_of(list(vehicles.values())).T
        fields = {"x": x, "y": y, "heading": heading, "speed": speed, "turn_rate": turn_rate}
        for name, values in fields.items():
            shared.grid.bodies[name][0, indices] = values
        shared.slots["slip"][0, indices] = slip
        return retire(*results)

    core._after_vehicle_done = copy_then_retire
    try:
        return stock.step(actions)
    finally:
        del core._after_vehicle_done


def _add(result: DriveAgreement, ours: tuple[Any, ...], theirs: tuple[Any, ...], ranges: np.ndarray) -> None:
    obs, expected = (np.array([each[0][agent] for agent in theirs[0]]) for each in (ours, theirs))
    assert np.isfinite([*obs.flat, *ours[1].values()]).all(), "a NaN would count as agreement"
    errors, is_ray = np.abs(obs - expected), ranges > 0
    worst = errors[:, ~is_ray].max(axis=1)
    result.state_error = max(result.state_error, worst[worst <= STATE_TOLERANCE].max(initial=0))
    result.observations += len(worst)
    result.observations_off += np.count_nonzero(worst > STATE_TOLERANCE)
    result.rays += errors[:, is_ray].size
    result.rays_that_hit += np.count_nonzero(expected[:, is_ray] < 1)
    result.rays_off += np.count_nonzero(errors * ranges > RAY_TOLERANCE)
    for agent, info in theirs[4].items():
        if any(ours[4][agent][key] != info[key] for key in ("arrive_dest", "crash_vehicle", "out_of_road")):
            result.endings_differ += 1
        else:
            result.reward_error = max(result.reward_error, abs(ours[1][agent] - theirs[1][agent]))
        result.events["ending"] += theirs[2][agent]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path, help="of trained policies, to compare motion in place of sensing")
    runs = parser.parse_args().runs
    for map in () if runs else SHIPPED:
        for seed, beams in enumerate((None, 100)):
            result = compare(300, seed, map=map, beams=beams)
            hits, endings = 1 - result.rays_off / result.rays_that_hit, result.events["ending"]
            print(
                f"{map:<13} beams={beams}: {result.rays_within:.2%} of rays within 10 cm ({hits:.2%} of those that "
                f"hit); others off in {result.observations_off} of {result.observations:,} observations, and else "
                f"within {result.state_error:.1e}; rewards {result.reward_error:.1e}; "
                f"{result.endings_differ} of {endings} endings differ"
            )
    for run in runs:
        from parenv.agents import load
        from parenv.agents.cli.saved import Saved

        segments = windows(load(run).act, 600, 10**9, **Saved(run=run, env="metadrive").job().env_args)
        median, high = np.percentile(last_errors(Model(), segments), [50, 90])
        print(f"{run}: after 3 s, half of {len(segments):,} within {median:.2f} m, and 90% within {high:.2f} m")


if __name__ == "__main__":
    main()
