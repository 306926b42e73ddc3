"""The fast path's calls into Bullet: driving the cars, stepping it, reading it, and asking about close calls."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from metadrive.type import MetaDriveType
from panda3d.core import PTA_LMatrix4f, PTA_LVecBase3f

from parenv.envs.traffic.records import BROKEN, BUILDING, KERB, VEHICLE, WHITE, YELLOW

TOUCHES = {
    "crash_vehicle": VEHICLE,
    "crash_building": BUILDING,
    "crash_sidewalk": KERB,
    "on_white_continuous_line": WHITE,
    "on_yellow_continuous_line": YELLOW,
    "on_broken_line": BROKEN,
}
ROLLING_BRAKE = 2.0
"""What MetaDrive brakes each wheel with while the throttle is open."""

LIMITS = np.dtype([("steering", float), ("engine", float), ("brake", float), ("reverses", bool)])


def limits_of(vehicle: Any) -> tuple[float, float, float, bool]:
    """Return the fields of a vehicle's `LIMITS` record."""
    config = vehicle.config
    return vehicle.max_steering, config["max_engine_force"], config["max_brake_force"], vehicle.enable_reverse


def drive(vehicles: Sequence[Any], cars: np.ndarray, limits: np.ndarray) -> None:
    """Turn each car's steering and throttle into its wheels' angle, force and brake."""
    throttle = cars["throttle"]
    forwards = throttle >= 0
    accelerating = np.where(forwards, cars["speed"] * 3.6 <= cars["top_speed"], limits["reverses"])
    forces = np.where(accelerating, limits["engine"] * throttle, 0.0)
    brakes = np.where(forwards, ROLLING_BRAKE, np.where(limits["reverses"], 0.0, -throttle * limits["brake"]))
    angles = cars["steering"] * limits["steering"]
    for vehicle, angle, force, brake in zip(vehicles, angles.tolist(), forces.tolist(), brakes.tolist(), strict=True):
        system = vehicle.system
        system.setSteeringValue(angle, 0)
        system.setSteeringValue(angle, 1)
        for wheel in range(4):
            system.applyEngineForce(force, wheel)
            system.setBrake(brake, wheel)


def advance(engine: Any, substeps: int, seconds: float) -> None:
    """Take the substeps in one call, so that Panda copies the poses out once.

    Bullet drops the time past `substeps`, but carries over any fraction of one. A power of two leaves none in float32.
    """
    engine.physics_world.dynamic_world.doPhysics(seconds * 2 ** substeps.bit_length(), substeps, seconds)


def read(vehicles: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the vehicles' matrices [vehicles, 4, 4], and their linear and angular velocities [vehicles, 2, 3]."""
    poses, motions = PTA_LMatrix4f(), PTA_LVecBase3f()
    for vehicle in vehicles:
        body = vehicle._body
        poses.push_back(vehicle.origin.getMat())
        motions.push_back(body.getLinearVelocity())
        motions.push_back(body.getAngularVelocity())
    matrices, vectors = (np.frombuffer(array.getData(), np.float32) for array in (poses, motions))
    return matrices.reshape(-1, 4, 4), vectors.reshape(-1, 2, 3)


def lanes_at(engine: Any, x: float, y: float) -> list[tuple[str, str, int]]:
    """Return MetaDrive's index of each lane that Bullet finds under a point."""
    nodes = (hit.getNode() for hit in engine.physics_world.static_world.rayTestAll((x, y, 1), (x, y, -1)).getHits())
    return [node.getPythonTag(name).base_object_name for node in nodes if MetaDriveType.is_lane(name := node.getName())]


def lidar(vehicle: Any) -> list[float]:
    """Cast a vehicle's lidar with MetaDrive's own code."""
    world, settings = vehicle.engine.physics_world.dynamic_world, vehicle.config["lidar"]
    beams, max_range = settings["num_lasers"], settings["distance"]
    return vehicle.lidar.perceive(vehicle, world, beams, max_range)[0] if beams else []


def take_touches(vehicles: Sequence[Any], close: np.ndarray) -> list[int]:
    """Return and clear, as bits, what each vehicle hit during the step, and what the `close` ones touch now."""
    for index in close.tolist():
        vehicles[index]._state_check()
    touches = [0] * len(vehicles)
    for index, vehicle in enumerate(vehicles):
        if vehicle.contact_results or vehicle.crash_vehicle or vehicle.crash_building:
            touches[index] = sum(bit for name, bit in TOUCHES.items() if getattr(vehicle, name))
            vehicle.init_state_info()
    return touches
