"""How cars' episodes ended."""

from collections.abc import Mapping

import numpy as np

CRASHES = ("crash_vehicle", "crash_building", "crash_object")
"""The info keys for each kind of crash. Maps have the first two, and logged scenes the first and the last."""
METRICS = {"arrive_dest": "success {mean:.1%}", "crash": "crash {mean:.1%}", "out_of_road": "out of road {mean:.1%}"}
"""The infos that a training run shows, as templates for `metadata["figures"]`."""


def ending_rates(infos: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Return the shares of episodes that ended in "success", "crash", "out of road" and "time-out".

    An episode counts once, under the first of those that applies to it.

    Args:
        infos: The episodes' final infos, each [episodes], such as `evaluate(...).infos`. It needs "arrive_dest",
            "out_of_road", "max_step" and those of `CRASHES` that the env has.
    """
    endings = {
        "success": infos["arrive_dest"] > 0,
        "crash": np.any([infos[key] > 0 for key in CRASHES if key in infos], axis=0),
        "out of road": infos["out_of_road"] > 0,
        "time-out": infos["max_step"] > 0,
    }
    first = np.argmax(list(endings.values()), axis=0)
    return {name: float(np.mean(mask & (first == index))) for index, (name, mask) in enumerate(endings.items())}
