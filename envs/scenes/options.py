"""The options of a logged scene."""

from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from parenv.envs.scenes.records import SENSORS
from parenv.envs.traffic.beams import Beams, beam_counts
from parenv.options import check_count, suggestion


@dataclass(frozen=True, kw_only=True)
class SceneOptions:
    scene_range: tuple[int, int] | None = None
    """Use the scenes from the first number up to the second, in order of file name."""
    beams: Beams | None = None
    nearest_vehicles: int = 0
    """Also observe this many."""
    replay_share: float = 0.0
    """The share of the moving vehicles that follow the log, and are not agents."""
    cache_size: int = 32
    """Scenes that are kept in memory."""

    @classmethod
    def parse(cls, given: dict[str, Any]) -> Self:
        names = [field.name for field in fields(cls)]
        for name in given:
            if name not in names:
                raise TypeError(f"logged scenes have no option {name!r}{suggestion(name, names) or f', only {names}'}")
        return cls(**given)

    def __post_init__(self) -> None:
        check_count("cache_size", self.cache_size)
        count = self.nearest_vehicles
        if isinstance(count, bool) or not (isinstance(count, Integral) and count >= 0):
            raise ValueError(f"nearest_vehicles must be how many to observe, such as 10, not {count!r}")
        if not (isinstance(self.replay_share, Real) and 0 <= self.replay_share <= 1):
            raise ValueError(f"replay_share must be a number from 0 to 1, not {self.replay_share!r}")

    @property
    def sensors(self) -> np.ndarray:
        return np.array([(*beam_counts(100 if self.beams is None else self.beams), self.nearest_vehicles)], SENSORS)
