"""How many lidar, side and lane-line beams a car has."""

from numbers import Integral

BEAM_PRESETS = {52: (40, 6, 6), 100: (80, 10, 10)}

Beams = int | tuple[int, int, int]


def beam_counts(beams: Beams) -> list[int]:
    counts = BEAM_PRESETS.get(int(beams), ()) if isinstance(beams, Integral) else beams
    if not (
        isinstance(counts, tuple | list)
        and len(counts) == 3
        and all(isinstance(count, Integral) and count >= 0 for count in counts)
    ):
        raise ValueError(f"beams must be 52, 100, or three counts (lidar, side, lane-line), not {beams!r}")
    return [int(count) for count in counts]
