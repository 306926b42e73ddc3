"""The agents' cars in a logged scene, as Bullet simulates them."""

import logging
import math
from typing import Any
from unittest import mock

import numpy as np
from metadrive.component.vehicle.vehicle_type import DefaultVehicle
from metadrive.constants import CollisionGroup
from metadrive.engine.core.physics_world import PhysicsWorld
from metadrive.envs.metadrive_env import MetaDriveEnv
from panda3d.bullet import BulletPlaneShape, BulletRigidBodyNode
from panda3d.core import TransformState, Vec3

from parenv.envs.metadrive.internals import bullet
from parenv.envs.metadrive.internals.lock import EngineLock
from parenv.envs.scenes import dynamics
from parenv.envs.traffic.records import CAR, STEP_SECONDS, SUBSTEP, SUBSTEPS, Record

SETTLING_STEPS = 30
SETTINGS = {
    "max_steering": dynamics.LOCK_DEGREES,
    "max_engine_force": dynamics.ENGINE_FORCE,
    "max_brake_force": dynamics.BRAKE_FORCE,
    "wheel_friction": 0.9,
    "navigation_module": None,
}


class VehiclePool(EngineLock):
    """MetaDrive's default cars on an endless plane, where they pass through each other. They are reused."""

    def __init__(self) -> None:
        EngineLock.check_free()
        super().__init__(MetaDriveEnv({"log_level": logging.WARNING}), headless_wheels=True)
        self._driving: list[Any] = []
        self._spare: list[Any] = []
        self._at_rest: tuple[float, float] | None = None
        """A standing car's height and pitch."""
        # The engine's own world is left to the stock sensors.
        self.physics_world = PhysicsWorld()
        self.physics_world.dynamic_world.setGroupCollisionFlag(*[CollisionGroup.Vehicle.getLowestOnBit()] * 2, False)
        ground = BulletRigidBodyNode("ground")
        ground.addShape(BulletPlaneShape(Vec3(0, 0, 1), 0))
        ground.setIntoCollideMask(CollisionGroup.Terrain)
        self.physics_world.dynamic_world.attach(ground)
        self.before_closing(self._destroy)

    def add(self, body: Record) -> None:
        """Add a car with a body's pose and velocity."""
        vehicle = self._spare.pop() if self._spare else self._build()
        assert self._at_rest is not None
        height, pitch = self._at_rest
        position, angles = Vec3(body["x"], body["y"], height), Vec3(math.degrees(body["heading"]) - 90, pitch, 0)
        vehicle.origin.setTransform(TransformState.makePosHpr(position, angles))
        vehicle.body.setLinearVelocity(Vec3(body["ux"], body["uy"], 0) * body["speed"])
        vehicle.body.setAngularVelocity(Vec3(0, 0, body["turn_rate"]))
        # How far a wheel has rolled changes Bullet's rounding. MetaDrive's own `wheels` point to freed memory.
        for wheel in vehicle.system.getWheels():
            wheel.setRotation(0)
            wheel.setDeltaRotation(0)
        vehicle.dynamic_nodes.attach_to_physics_world(self.physics_world.dynamic_world)
        self._driving.append(vehicle)

    def keep(self, indices: np.ndarray) -> None:
        """Remove every car but those at `indices`."""
        kept = set(indices.tolist())
        for index, vehicle in enumerate(self._driving):
            if index not in kept:
                vehicle.dynamic_nodes.detach_from_physics_world(self.physics_world.dynamic_world)
                self._spare.append(vehicle)
        self._driving = [self._driving[index] for index in indices]

    def drive(self, controls: np.ndarray, bodies: np.ndarray) -> None:
        """Take a step with the steering and throttle [cars, 2], and bring the cars' `bodies` up to date."""
        cars = np.zeros(len(bodies), CAR)
        cars["steering"], cars["throttle"] = controls.T
        cars["speed"], cars["top_speed"] = bodies["speed"], dynamics.TOP_KMH
        bullet.drive(self._driving, cars, self._limits)
        bullet.advance(self, SUBSTEPS, SUBSTEP)
        poses, motions = (array.astype(float) for array in bullet.read(self._driving))
        velocity, turn_rate = motions[:, 0, :2], motions[:, 1, 2]
        # Bullet reports a pose that is one substep old.
        bodies["x"], bodies["y"] = (poses[:, 3, :2] + velocity * STEP_SECONDS / SUBSTEPS).T
        bodies["heading"] = heading = np.arctan2(poses[:, 1, 1], poses[:, 1, 0]) + turn_rate * STEP_SECONDS / SUBSTEPS
        bodies["ux"], bodies["uy"], bodies["turn_rate"] = np.cos(heading), np.sin(heading), turn_rate
        bodies["speed"] = velocity[:, 0] * bodies["ux"] + velocity[:, 1] * bodies["uy"]

    def _build(self) -> Any:
        self.env.lazy_init()
        with mock.patch.object(self.env.engine, "physics_world", self.physics_world):
            vehicle = DefaultVehicle(SETTINGS, random_seed=0, position=(0, 0), heading=0)
        vehicle.body.notifyCollisions(False)
        if self._at_rest is None:
            self._limits = np.array([bullet.limits_of(vehicle)], bullet.LIMITS)
            vehicle.dynamic_nodes.attach_to_physics_world(self.physics_world.dynamic_world)
            for _ in range(SETTLING_STEPS):
                bullet.advance(self, SUBSTEPS, SUBSTEP)
            self._at_rest = vehicle.origin.getZ(), vehicle.origin.getP()
            vehicle.dynamic_nodes.detach_from_physics_world(self.physics_world.dynamic_world)
        return vehicle

    def _destroy(self) -> None:
        self.keep(np.zeros(0, np.int64))
        while self._spare:
            self._spare.pop().destroy()
        del self.physics_world
