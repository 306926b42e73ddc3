"""Checks the settings for one of MetaDrive's maps, starts it and draws it."""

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
from parenv.envs.metadrive.internals.determinism import Deterministic
from parenv.envs.metadrive.internals.lock import EngineLock
from parenv.envs.metadrive.internals.shortcuts import NoObservation
from parenv.envs.metadrive.settings import PROCEDURAL
from parenv.envs.traffic.options import with_sensor_layout
from parenv.options import check_choice, suggestion


class ParkingLot(metadrive.MultiAgentParkingLotEnv):
    """MetaDrive's parking lot, in which cars respawn as on the other maps.

    Its own method chooses a clear place and a destination, and then loses both. Every new car so appears at the map's
    origin, even on top of another.
    """

    _respawn_single_vehicle = metadrive.MultiAgentMetaDrive._respawn_single_vehicle


CLASSES = {
    "roundabout": metadrive.MultiAgentRoundaboutEnv,
    "intersection": metadrive.MultiAgentIntersectionEnv,
    "tollgate": metadrive.MultiAgentTollgateEnv,
    "bottleneck": metadrive.MultiAgentBottleneckEnv,
    "parking_lot": ParkingLot,
    PROCEDURAL: metadrive.MultiAgentMetaDrive,
}
IMAGE_SIDE = 800
PARENV_OPTIONS = ("fast", "beams", "sensor_every", "reward_sharing", "sharing_radius", "render_mode")
OPEN_ENDED = ("agent_configs", "sensors")
"""The settings whose keys are the user's to choose."""


class Setup(NamedTuple):
    """Settings that have been checked, the spaces that they give, and those of them that the fast path lacks."""

    kind: str
    settings: dict[str, Any]
    observation_space: Space
    action_space: Space
    uncovered: list[str]


def check_settings(kind: str, settings: dict[str, Any]) -> Setup:
    """Try the settings on an env with one car, which starts no engine."""
    EngineLock.check_free()
    defaults = CLASSES[kind].default_config().get_dict()
    _check_names(settings, defaults)
    try:
        probe = CLASSES[kind](settings | {"num_agents": 1})
        config, road = probe.config, probe.config["map_config"]
        capacity = SpawnManager.max_capacity(config["spawn_roads"], road["exit_length"], road["lane_num"])
    except (AssertionError, TypeError, KeyError) as error:
        raise ValueError(f"MetaDrive refused a setting ({error}); correct it, or leave it out") from None
    if (cars := settings.get("num_agents", defaults["num_agents"])) > capacity:
        hint = _capacity_hint(cars, kind, config)
        raise ValueError(f"this {kind} map holds {capacity} cars, not {cars}; lower num_agents{hint}")
    models = [name for name in vehicle_type if name != "varying_dynamics" or not config["allow_respawn"]]
    check_choice("vehicle_config.vehicle_model", config["vehicle_config"]["vehicle_model"], models)
    if kind == "tollgate" and not config["vehicle_config"]["lidar"]["num_lasers"]:
        raise ValueError("MetaDrive's tollgate does not work without lidar; give it at least one beam")
    if config["_render_mode"] != "none":
        check_3d(config["use_render"], "or use render_mode='rgb_array', the view from above")
    spaces = label_sensors(probe.observation_space["agent0"], config["vehicle_config"]), probe.action_space["agent0"]
    return Setup(kind, settings, *spaces, uncovered(kind, settings, defaults, config))


def label_sensors(space: Any, car: Any) -> Space:
    """Label an observation space with the sensors of a `vehicle_config`."""
    lidar, side, line = (car[sensor]["num_lasers"] for sensor in ("lidar", "side_detector", "lane_line_detector"))
    return with_sensor_layout(space, lidar, side, line, car["lidar"]["num_others"])


class Engine(EngineLock):
    """One of MetaDrive's multi-agent envs, holding the engine. With `fast`, it computes no observations."""

    def __init__(self, setup: Setup, fast: bool) -> None:
        self.setup = setup
        self._started = False
        bases = (NoObservation, Deterministic) if fast else (Deterministic,)
        super().__init__(type(CLASSES[setup.kind].__name__, (*bases, CLASSES[setup.kind]), {})(setup.settings), fast)
        self.config = self.env.config

    def start(self) -> None:
        """Start MetaDrive's engine, unless it is running."""
        if not engine_initialized():
            self.env.lazy_init()
            if self.setup.kind != PROCEDURAL and self.config["store_map"]:
                maps = self.env.engine.map_manager
                maps.spawn_object = _cached(maps.spawn_object, maps.maps, self.config["start_seed"])

    def reset(self, scenario: int, rng: np.random.Generator) -> dict[str, Any]:
        """Start an episode whose randomness comes from `rng`, and return MetaDrive's observations."""
        self.start()
        self.env.rng = rng
        self._started = False
        observations = self.env.reset(scenario)[0]
        self._started = True
        return observations

    def render_top_down(self) -> np.ndarray:
        """Return an image of the whole map from above."""
        self._check_started()
        left, right, bottom, top = self.env.current_map.road_network.get_bounding_box()
        scale = IMAGE_SIDE / (max(right - left, top - bottom) + 10)
        size = [2 * round(scale * (side + 10) / 2) for side in (right - left, top - bottom)]
        if self.setup.kind == PROCEDURAL:  # every episode's frames must be alike in shape
            size = [IMAGE_SIDE, IMAGE_SIDE]
        return self.env.render(
            mode="topdown",
            window=False,
            film_size=(2 * IMAGE_SIDE, 2 * IMAGE_SIDE),
            screen_size=tuple(size),
            scaling=scale,
            camera_position=((left + right) / 2, (bottom + top) / 2),
            num_stack=1,
            draw_contour=False,
        ).copy()

    def render_3d(self) -> None:
        """Update MetaDrive's 3-D window."""
        self._check_started()
        self.env.render()

    def _check_started(self) -> None:
        if not self._started:
            raise ResetNeeded("call reset() before render()")


def _capacity_hint(cars: int, kind: str, config: Any) -> str:
    if kind == "parking_lot":
        return ", or raise parking_space_num"
    for length in range(20, 1000, 10):
        if SpawnManager.max_capacity(config["spawn_roads"], length, config["map_config"]["lane_num"]) >= cars:
            return f", or set map_config={{'exit_length': {length}}}"
    return ""


def _cached(build: Callable[..., Any], store: dict[int, Any], key: int) -> Callable[..., Any]:
    """Make `build` run only once. A fixed map's manager would otherwise build and leak its map on every reset."""

    def stored(*args: Any, **kwargs: Any) -> Any:
        if store[key] is None:
            store[key] = build(*args, **kwargs)
        return store[key]

    return stored


def _check_names(settings: Mapping[str, Any], defaults: Mapping[str, Any], prefix: str = "") -> None:
    for name, value in settings.items():
        if name not in defaults:
            known = [*defaults, *(() if prefix else PARENV_OPTIONS)]
            raise TypeError(f"this map has no setting {prefix + name!r}{suggestion(name, known)}")
        if isinstance(value, Mapping) and isinstance(defaults[name], Mapping) and name not in OPEN_ENDED:
            _check_names(value, defaults[name], f"{prefix}{name}.")


def check_3d(window: bool, instead: str) -> None:
    """Raise if MetaDrive cannot draw in 3-D here, or cannot open a `window`. The message ends with `instead`."""
    if window and sys.platform == "linux" and not os.environ.get("DISPLAY"):
        raise OSError(f"a 3-D window needs a display, and DISPLAY is not set; run on a desktop, {instead}")
    if not os.path.exists(AssetLoader.file_path("version.txt", unix_style=False)):
        raise FileNotFoundError(f"3-D views need MetaDrive's assets; run `python -m metadrive.pull_asset`, {instead}")
