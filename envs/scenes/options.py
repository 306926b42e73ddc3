"""The options of a logged scene."""

from collections.abc import Set
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

from parenv.envs.scenes.records import Sensors
from parenv.envs.traffic.options import Beams, beam_counts, check_names, check_number, field_names
from parenv.envs.traffic.rays import beam_directions
from parenv.options import check_count


@dataclass(frozen=True, kw_only=True)
class SceneOptions:
    """The options that both simulators and the demonstrations take for logged scenes.

    Attributes:
        scene_range: Use the scenes from the first index up to the second, in order of file name.
        beams: The numbers of lidar, side and lane-line beams. The default is 100, or (80, 10, 10).
        nearest_vehicles: The number of other vehicles that a car observes.
        replay_share: The share of the moving vehicles that follow the log, and are not agents.
        cache_size: The number of scenes that are kept in memory.
    """

    scene_range: tuple[int, int] | None = None
    beams: Beams | None = None
    nearest_vehicles: int = 0
    replay_share: float = 0.0
    cache_size: int = 32

    @classmethod
    def parse(cls, given: dict[str, Any]) -> Self:
        """Make the options from a user's keyword arguments. An unknown name is a `TypeError`."""
        check_names(given, field_names(cls), "logged scenes have")
        return cls(**given)

    def __post_init__(self) -> None:
        check_count("cache_size", self.cache_size)
        count = self.nearest_vehicles
        if isinstance(count, bool) or not (isinstance(count, Integral) and count >= 0):
            raise ValueError(f"nearest_vehicles must be how many to observe, such as 10, not {count!r}")
        check_number("replay_share", self.replay_share, 0, 1)

    @property
    def sensors(self) -> Sensors:
        """The sensors that these options give a car."""
        lidar, side, line = beam_counts(100 if self.beams is None else self.beams)
        return Sensors(lidar, side, line, int(self.nearest_vehicles), beam_directions(lidar))


def refuse_scene_options(given: Set[str]) -> None:
    """Raise `TypeError` if an option for logged scenes is among those given for a map."""
    for name in given & set(field_names(SceneOptions)):
        raise TypeError(f"{name} is for logged scenes; give scenes=DIR, or leave it out")
