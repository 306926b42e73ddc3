"""The options of a logged scene."""

import os
from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, Self

from parenv.envs.scenes.collision_times import DRIFTS, SPEEDS
from parenv.envs.scenes.dataset import SceneSet
from parenv.envs.scenes.extras import ExtraObservation, ExtraReward, count_extra_values
from parenv.envs.scenes.records import Rules, Sensors
from parenv.envs.scenes.selection import Selection
from parenv.envs.scenes.sensing import CLOCK
from parenv.envs.traffic.options import Beams, beam_counts, check_names, check_number, field_names
from parenv.envs.traffic.rays import beam_directions
from parenv.options import check_choice, check_count

MAP_OPTIONS_TOO = frozenset({"driving_reward", "success_reward", "out_of_road_penalty", "crash_done"})


@dataclass(frozen=True, kw_only=True)
class SceneOptions(Selection):
    """The options that both simulators and the demonstrations take for logged scenes, besides a `Selection`'s.

    Attributes:
        beams: The numbers of lidar, side and lane-line beams. The default is 100, or (80, 10, 10).
        nearest_vehicles: The number of other vehicles that a car observes.
        edge_beams: The number of beams, over the front half of a car, that see only the roads' edges.
        collision_times: Observe the time to collision, at the present velocity and at some velocities near it.
        time_left: Observe the time until the scene ends, and what it takes to reach the goal by then. Running out
            of time is then part of the task, so it also terminates (Pardo et al. 2018).
        extra_observation: A function of `Cars` that returns more values [cars, values] to observe.
        extra_reward: A function of `Cars` and the actions that they have just taken, that returns [cars] to add.
        replay_share: The share of the drivers that follow the log, and are not agents.
        cache_size: The number of scenes that are kept in memory. By default, MetaDrive keeps 32 and the simulator 512.
        poses: Add each car's pose and identity to its infos.
        driving_reward: The reward for each metre gained towards the goal.
        success_reward, crash_penalty, out_of_road_penalty: These take its place on a step with such an event.
        crash_done: Whether a crash ends a car's episode. If not, the car drives on through what it hit.
    """

    beams: Beams | None = None
    nearest_vehicles: int = 0
    edge_beams: int = 0
    collision_times: bool = False
    time_left: bool = False
    extra_observation: ExtraObservation | None = None
    extra_reward: ExtraReward | None = None
    replay_share: float = 0.0
    cache_size: int | None = None
    poses: bool = False
    driving_reward: float = 1.0
    success_reward: float = 10.0
    crash_penalty: float = 10.0
    out_of_road_penalty: float = 10.0
    crash_done: bool = True

    @classmethod
    def parse(cls, given: dict[str, Any]) -> Self:
        """Make the options from a user's keyword arguments. An unknown name is a `TypeError`."""
        check_names(given, field_names(cls), "logged scenes have")
        return cls(**given)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cache_size is not None:
            check_count("cache_size", self.cache_size)
        for name in ("poses", "crash_done", "collision_times", "time_left"):
            check_choice(name, getattr(self, name), [False, True])
        for name in ("driving_reward", "success_reward", "crash_penalty", "out_of_road_penalty"):
            check_number(name, getattr(self, name))
        for name in ("nearest_vehicles", "edge_beams"):
            if isinstance(count := getattr(self, name), bool) or not (isinstance(count, Integral) and int(count) >= 0):
                raise ValueError(f"{name} must be how many to observe, such as 10, not {count!r}")
        for name in ("extra_observation", "extra_reward"):
            if not ((function := getattr(self, name)) is None or callable(function)):
                raise TypeError(f"{name} is a function of some Cars, not {function!r:.80}; give it from Python")
        check_number("replay_share", self.replay_share, 0, 1)

    def open(self, folder: str | os.PathLike[str], cache_size: int = 1) -> SceneSet:
        """Open the scenes that these options choose."""
        return SceneSet(folder, cache_size=cache_size, **{name: getattr(self, name) for name in field_names(Selection)})

    @property
    def rules(self) -> Rules:
        """The rewards and endings that these options give."""
        return Rules(*(float(getattr(self, name)) for name in Rules._fields))

    @cached_property
    def sensors(self) -> Sensors:
        """The sensors that these options give a car."""
        lidar, side, line = beam_counts(100 if self.beams is None else self.beams)
        more = int(self.edge_beams), SPEEDS * DRIFTS * self.collision_times, CLOCK * self.time_left
        sensors = Sensors(lidar, side, line, *more, 0, int(self.nearest_vehicles), beam_directions(lidar))
        if self.extra_observation is None:
            return sensors
        return sensors._replace(extra=count_extra_values(self.extra_observation, sensors))


def refuse_scene_options(given: Set[str]) -> None:
    """Raise `TypeError` if an option for logged scenes is among those given for a map."""
    for name in given & (set(field_names(SceneOptions)) - MAP_OPTIONS_TOO):
        raise TypeError(f"{name} is for logged scenes; give scenes=DIR, or leave it out")
