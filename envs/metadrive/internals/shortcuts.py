"""Spares MetaDrive the work that the fast path has no use for. Bullet's results stay the same to the bit."""

from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any
from unittest import mock

from gymnasium import spaces
from metadrive.component.vehicle.base_vehicle import BaseVehicle


class NoObservation:
    """A mixin that turns MetaDrive's observations off. It goes first among an env class's bases."""

    def get_single_observation(self) -> Any:
        """Return an observation object that does nothing."""

        def nothing(*args: Any) -> tuple[()]:
            return ()

        return SimpleNamespace(observation_space=spaces.Discrete(1), observe=nothing, reset=nothing, destroy=nothing)


def leave_out_wheel_nodes() -> AbstractContextManager[Any]:
    """Return a context in which new wheels get no node in Panda's scene graph, which costs as much as the physics."""
    add_wheel = BaseVehicle._add_wheel

    def add_headless_wheel(vehicle: Any, *args: Any) -> Any:
        system = vehicle.system
        vehicle.system = SimpleNamespace(createWheel=lambda: _HeadlessWheel(system.createWheel()))
        try:
            return add_wheel(vehicle, *args).wheel
        finally:
            vehicle.system = system

    return mock.patch.object(BaseVehicle, "_add_wheel", add_headless_wheel)


class _HeadlessWheel:
    """A proxy for a Bullet wheel that ignores `setNode`, since a wheel cannot give up a node once it has one."""

    def __init__(self, wheel: Any) -> None:
        self.wheel = wheel

    def __getattr__(self, name: str) -> Any:
        return (lambda node: None) if name == "setNode" else getattr(self.wheel, name)
