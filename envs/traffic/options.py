"""Checks of the options that the driving envs have in common."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import fields
from numbers import Integral, Real

from gymnasium.spaces import Box

from parenv.options import suggestion

BEAM_PRESETS = {52: (40, 6, 6), 100: (80, 10, 10)}

Beams = int | tuple[int, int, int]


def beam_counts(beams: Beams) -> list[int]:
    """Return the numbers of lidar, side and lane-line beams, from three counts or from a key of `BEAM_PRESETS`."""
    counts = BEAM_PRESETS.get(int(beams)) if isinstance(beams, Integral) else beams
    if isinstance(counts, tuple | list) and [isinstance(n, Integral) and int(n) >= 0 for n in counts] == [True] * 3:
        return [int(count) for count in counts]
    raise ValueError(f"beams must be 52, 100, or three counts (lidar, side, lane-line), not {beams!r}")


def max_agent_ids(num_cars: int, respawns: bool, horizon: int | None) -> int | None:
    """Return the most agents in an episode on a map, if that is bounded. One may spawn on each step to the horizon."""
    return num_cars if not respawns else num_cars + int(horizon) - 1 if horizon else None


def field_names(*classes: type) -> list[str]:
    """Return the names of some dataclasses' fields, each once."""
    return list({field.name: None for each in classes for field in fields(each)})


def check_names(given: Iterable[str], known: Sequence[str], subject: str) -> None:
    """Raise `TypeError` for an option that is not `known`. The message starts with `subject`, and its verb."""
    for name in given:
        if name not in known:
            raise TypeError(f"{subject} no option {name!r}{suggestion(name, known) or ', only ' + ', '.join(known)}")


def check_number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> None:
    """Raise `ValueError` unless an option is a finite number from `low` to `high`."""
    if not (isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high):
        wanted = f"a number from {low} to {high}" if math.isfinite(low) else "a finite number"
        if math.isfinite(low) and math.isinf(high):
            wanted = f"a finite number of {low} or more"
        raise ValueError(f"{name} must be {wanted}, not {value!r}")


def with_sensor_layout(space: Box, lidar: int, side: int, line: int, nearest: int = 0, more: str = "") -> Box:
    """Label an observation space with its sensors, so that data from other sensors of the same width is refused."""
    space.layout = f"beams=({lidar}, {side}, {line}) and {nearest} nearest vehicles{more}"  # type: ignore[attr-defined]
    return space
