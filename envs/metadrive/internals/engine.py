"""One of MetaDrive's maps: checking settings for it, starting it and drawing it."""

import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import metadrive
import numpy as np
from gymnasium import Space
from gymnasium.error import ResetNeeded
from metadrive.component.vehicle.vehicle_type import vehicle_type
from metadrive.engine.asset_loader import AssetLoader
from metadrive.engine.engine_utils import engine_initialized
from metadrive.manager.spawn_manager import SpawnManager

from parenv.envs.metadrive.coverage import uncovered
from parenv.envs.metadrive.internals.determinism import Repeatable
from parenv.envs.metadrive.internals.lock import Claim
from parenv.envs.metadrive.internals.shortcuts import Unobserved
from parenv.envs.metadrive.settings import PROCEDURAL
from parenv.options import check_choice, suggestion

CLASSES = {
    "roundabout": metadrive.MultiAgentRoundaboutEnv,
    "intersection": metadrive.MultiAgentIntersectionEnv,
    "tollgate": metadrive.MultiAgentTollgateEnv,
    "bottleneck": metadrive.MultiAgentBottleneckEnv,
    "parking_lot": metadrive.MultiAgentParkingLotEnv,
    PROCEDURAL: metadrive.MultiAgentMetaDrive,
}
PICTURE_SIDE = 800
OPEN_ENDED = ("agent_configs", "sensors")
"""The settings whose keys are the user's to choose."""


class Plan(NamedTuple):
    """Settings that have been checked."""

    kind: str
    settings: dict[str, Any]
    observation_space: Space
    action_space: Space
    uncovered: list[str]


def inspect(kind: str, settings: dict[str, Any]) -> Plan:
    """Try the settings on an env with one car, which starts no engine."""
    Claim.check_free()
    defaults = CLASSES[kind].default_config().get_dict()
    _check_names(settings, defaults)
    try:
        probe = CLASSES[kind](settings | {"num_agents": 1})
        config, road = probe.config, probe.config["map_config"]
        most = SpawnManager.max_capacity(config["spawn_roads"], road["exit_length"], road["lane_num"])
    except (AssertionError, TypeError, KeyError) as error:
        raise ValueError(f"MetaDrive refused a setting ({error}); correct it, or leave it out") from None
    if (cars := settings.get("num_agents", defaults["num_agents"])) > most:
        raise ValueError(
            f"this {kind} map holds {most} cars, not {cars}; lower num_agents{_room_for(cars, kind, config)}"
        )
    models = [name for name in vehicle_type if name != "varying_dynamics" or not config["allow_respawn"]]
    check_choice("vehicle_config.vehicle_model", config["vehicle_config"]["vehicle_model"], models)
    if kind == "tollgate" and not config["vehicle_config"]["lidar"]["num_lasers"]:
        raise ValueError("MetaDrive's tollgate does not work without lidar; give it at least one beam")
    if config["_render_mode"] != "none":
        _check_3d(config["use_render"])
    spaces = probe.observation_space["agent0"], probe.action_space["agent0"]
    return Plan(kind, settings, *spaces, uncovered(kind, settings, defaults, config))


class Engine(Claim):
    """One of MetaDrive's envs."""

    def __init__(self, plan: Plan, bare: bool) -> None:
        """A `bare` env leaves observing to the fast path."""
        self.plan, self._started = plan, False
        bases = (Unobserved, Repeatable) if bare else (Repeatable,)
        super().__init__(type(CLASSES[plan.kind].__name__, (*bases, CLASSES[plan.kind]), {})(plan.settings), bare)
        self.config = self.env.config

    def start(self) -> None:
        if not engine_initialized():
            self.env.lazy_init()
            if self.plan.kind != PROCEDURAL and self.config["store_map"]:
                maps = self.env.engine.map_manager
                maps.spawn_object = _once(maps.spawn_object, maps.maps, self.config["start_seed"])

    def reset(self, scenario: int, random: np.random.Generator) -> dict[str, Any]:
        self.start()
        self.env.random, self._started = random, False
        observations = self.env.reset(scenario)[0]
        self._started = True
        return observations

    def draw_from_above(self) -> np.ndarray:
        self._check_started()
        left, right, bottom, top = self.env.current_map.road_network.get_bounding_box()
        scale = PICTURE_SIDE / (max(right - left, top - bottom) + 10)
        size = [2 * round(scale * (side + 10) / 2) for side in (right - left, top - bottom)]
        if self.plan.kind == PROCEDURAL:  # every episode's frames must be alike in shape
            size = [PICTURE_SIDE, PICTURE_SIDE]
        return self.env.render(
            mode="topdown",
            window=False,
            film_size=(2 * PICTURE_SIDE, 2 * PICTURE_SIDE),
            screen_size=tuple(size),
            scaling=scale,
            camera_position=((left + right) / 2, (bottom + top) / 2),
            num_stack=1,
            draw_contour=False,
        ).copy()

    def draw_in_3d(self) -> None:
        self._check_started()
        self.env.render()

    def _check_started(self) -> None:
        if not self._started:
            raise ResetNeeded("call reset() before render()")


def _room_for(cars: int, kind: str, config: Any) -> str:
    if kind == "parking_lot":
        return ", or raise parking_space_num"
    for length in range(20, 1000, 10):
        if SpawnManager.max_capacity(config["spawn_roads"], length, config["map_config"]["lane_num"]) >= cars:
            return f", or set map_config={{'exit_length': {length}}}"
    return ""


def _once(build: Callable[..., Any], store: dict[int, Any], key: int) -> Callable[..., Any]:
    """The fixed maps' managers mean to build theirs once, but build and leak it on every reset."""

    def stored(*args: Any, **kwargs: Any) -> Any:
        if store[key] is None:
            store[key] = build(*args, **kwargs)
        return store[key]

    return stored


def _check_names(settings: Mapping[str, Any], defaults: Mapping[str, Any], prefix: str = "") -> None:
    for name, value in settings.items():
        if name not in defaults:
            ours = (
                [] if prefix else ["fast", "beams", "sensor_every", "reward_sharing", "sharing_radius", "render_mode"]
            )
            raise TypeError(f"this map has no setting {prefix + name!r}{suggestion(name, [*defaults, *ours])}")
        if isinstance(value, Mapping) and isinstance(defaults[name], Mapping) and name not in OPEN_ENDED:
            _check_names(value, defaults[name], f"{prefix}{name}.")


def _check_3d(window: bool) -> None:
    instead = "or use render_mode='rgb_array', the view from above"
    if window and sys.platform == "linux" and not os.environ.get("DISPLAY"):
        raise OSError(f"a 3-D window needs a display, and DISPLAY is not set; run on a desktop, {instead}")
    if not os.path.exists(AssetLoader.file_path("version.txt", unix_style=False)):
        raise FileNotFoundError(f"3-D views need MetaDrive's assets; run `python -m metadrive.pull_asset`, {instead}")
