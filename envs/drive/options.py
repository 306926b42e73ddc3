"""The simulator's options."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Self

from parenv.envs.traffic.beams import Beams, beam_counts
from parenv.options import check_choice, check_count, suggestion

AMOUNTS = (
    *("driving_reward", "speed_reward", "success_reward", "out_of_road_cost", "crash_vehicle_cost"),
    *("out_of_road_penalty", "crash_vehicle_penalty", "crash_sidewalk_penalty", "overspeed_penalty"),
)
SWITCHES = ("use_lateral_reward", "truncate_as_terminate")
"""These and the `AMOUNTS` are MetaDrive's settings, by its names."""
LEFT_OUT = ("crash_done", "out_of_road_done", "traffic_density", "accident_prob", "sensor_every", "fast")


@dataclass(frozen=True, kw_only=True)
class Options:
    """On a map and in scenes."""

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
        check_choice("render_mode", self.render_mode, [None, "rgb_array"])
        for name, most in (("vary", 0.5), ("idle_penalty", math.inf), ("reward_sharing", 1), ("sharing_radius", 1000)):
            _check_number(name, getattr(self, name), 0, most)


@dataclass(frozen=True, kw_only=True)
class MapOptions(Options):
    horizon: int | None = 1000
    allow_respawn: bool = True
    delay_done: int | None = None
    scoring: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        own, scored = [each.name for each in fields(cls) if each.name != "scoring"], (*AMOUNTS, *SWITCHES)
        for name in given.keys() - {*own, *scored}:
            cure = suggestion(name, [*own, *scored]) or f"; it has {', '.join([*own, *scored])}"
            cure = "; for that, use parenv.envs.metadrive" if name in LEFT_OUT else cure
            raise TypeError(f"on a map, the driving simulator has no option {name!r}{cure}")
        scoring = {name: value for name, value in given.items() if name in scored}
        return cls(scoring=scoring, **{name: value for name, value in given.items() if name in own})

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.horizon is not None:
            check_count("horizon", self.horizon)
        check_choice("allow_respawn", self.allow_respawn, [False, True])
        if self.delay_done is not None and not (isinstance(self.delay_done, Integral) and 0 <= self.delay_done < 2**62):
            raise ValueError(f"delay_done must be the steps that a wreck stays, such as 25, not {self.delay_done!r}")
        for name, value in self.scoring.items():
            if name in SWITCHES:
                check_choice(name, value, [False, True])
            else:
                _check_number(name, value, -math.inf, math.inf)


def _check_number(name: str, value: object, least: float, most: float) -> None:
    if not (isinstance(value, Real) and math.isfinite(value) and least <= float(value) <= most):
        wanted = f"a number from {least} to {most}" if math.isfinite(least) else "a finite number"
        raise ValueError(f"{name} must be {wanted}, not {value!r}")
