"""Spares MetaDrive the work that the fast path has no use for. Bullet's results stay the same to the bit."""

from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any
from unittest import mock

from gymnasium import spaces
from metadrive.component.vehicle.base_vehicle import BaseVehicle


class Unobserved:
    """Goes first among an env class's bases."""

    def get_single_observation(self) -> Any:
        def nothing(*args: Any) -> tuple[()]:
            return ()

        return SimpleNamespace(observation_space=spaces.Discrete(1), observe=nothing, reset=nothing, destroy=nothing)


def leave_out_wheel_nodes() -> AbstractContextManager[Any]:
    """Placing each wheel's picture in Panda's scene graph costs as much as the physics does."""
    add_wheel = BaseVehicle._add_wheel

    def add_unseen_wheel(vehicle: Any, *args: Any) -> Any:
        system = vehicle.system
        vehicle.system = SimpleNamespace(createWheel=lambda: _UnseenWheel(system.createWheel()))
        try:
            return add_wheel(vehicle, *args).wheel
        finally:
            vehicle.system = system

    return mock.patch.object(BaseVehicle, "_add_wheel", add_unseen_wheel)


class _UnseenWheel:
    """A Bullet wheel cannot give up a node once it has one."""

    def __init__(self, wheel: Any) -> None:
        self.wheel = wheel

    def __getattr__(self, name: str) -> Any:
        return (lambda node: None) if name == "setNode" else getattr(self.wheel, name)
