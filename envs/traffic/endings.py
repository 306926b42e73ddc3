"""How cars' lives ended."""

from collections.abc import Mapping

import numpy as np

CRASHES = ("crash_vehicle", "crash_building", "crash_object")
"""Maps have the first two, and logged scenes the first and the last."""
FIGURES = {"arrive_dest": "success {mean:.1%}", "crash": "crash {mean:.1%}", "out_of_road": "out of road {mean:.1%}"}
"""What a training run shows."""


def ending_rates(infos: Mapping[str, np.ndarray]) -> dict[str, float]:
    """From each life's last info. A life counts once, under the first of these that fits it."""
    endings = {
        "success": infos["arrive_dest"] > 0,
        "crash": np.any([infos[key] > 0 for key in CRASHES if key in infos], axis=0),
        "out of road": infos["out_of_road"] > 0,
        "time-out": infos["max_step"] > 0,
    }
    first = np.argmax(list(endings.values()), axis=0)
    return {name: float(np.mean(fits & (first == index))) for index, (name, fits) in enumerate(endings.items())}
