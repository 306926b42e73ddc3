"""The driving simulator's options. docs/drive.md says what each does."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Self

from parenv.envs.traffic.options import Beams, beam_counts, check_names, check_number, field_names
from parenv.options import check_choice, check_count

SCORING_NUMBERS = (
    *("driving_reward", "speed_reward", "success_reward", "out_of_road_cost", "crash_vehicle_cost"),
    *("out_of_road_penalty", "crash_vehicle_penalty", "crash_sidewalk_penalty", "overspeed_penalty"),
)
SCORING_FLAGS = ("use_lateral_reward", "truncate_as_terminate")
"""These and the `SCORING_NUMBERS` are MetaDrive's settings, under its own names."""
METADRIVE_ONLY = ("crash_done", "out_of_road_done", "traffic_density", "accident_prob", "sensor_every", "fast")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options that apply both on a map and in scenes."""

    num_agents: int | None = None
    beams: Beams | None = None
    discrete_action: bool = False
    vary: float = 0.0
    idle_penalty: float = 0.0
    reward_sharing: float = 0.0
    sharing_radius: float = 10.0
    render_mode: str | None = None

    def __post_init__(self) -> None:
        if self.num_agents is not None:
            check_count("num_agents", self.num_agents)
        if self.beams is not None:
            beam_counts(self.beams)
        check_choice("discrete_action", self.discrete_action, [False, True])
        check_choice("render_mode", self.render_mode, [None, "rgb_array"])  # now, since scenes are slow to load
        for name, high in (("vary", 0.5), ("idle_penalty", math.inf), ("reward_sharing", 1), ("sharing_radius", 1000)):
            check_number(name, getattr(self, name), 0, high)


@dataclass(frozen=True, kw_only=True)
class MapOptions(Options):
    """The options on a map. `scoring` holds those of MetaDrive's rewards and costs that the user has changed."""

    horizon: int | None = 1000
    allow_respawn: bool = True
    delay_done: int | None = None
    speed_limit: float = 10.0
    speeding_penalty: float = 0.0
    toll_penalty: float = 0.0
    wrong_way_done: bool = False
    scoring: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """Make the options from a user's keyword arguments. An unknown name is a `TypeError`."""
        names = [name for name in field_names(cls) if name != "scoring"]
        for name in given.keys() & METADRIVE_ONLY:
            raise TypeError(f"the driving simulator has no option {name!r}; for that, use parenv.envs.metadrive")
        check_names(given, [*names, *SCORING_NUMBERS, *SCORING_FLAGS], "on a map, the driving simulator has")
        scoring = {name: value for name, value in given.items() if name not in names}
        return cls(scoring=scoring, **{name: value for name, value in given.items() if name in names})

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.horizon is not None:
            check_count("horizon", self.horizon)
        for name in ("speed_limit", "speeding_penalty", "toll_penalty"):
            check_number(name, getattr(self, name), 0)
        for name in ("allow_respawn", "wrong_way_done"):
            check_choice(name, getattr(self, name), [False, True])
        if self.delay_done is not None and not (isinstance(self.delay_done, Integral) and 0 <= self.delay_done < 2**62):
            raise ValueError(f"delay_done must be the steps that a wreck stays, such as 25, not {self.delay_done!r}")
        for name, value in self.scoring.items():
            if name in SCORING_FLAGS:
                check_choice(name, value, [False, True])
            else:
                check_number(name, value)
