"""Recorded traffic in the ScenarioNet format (Li et al. 2023): reading it, sensing in it and scoring drives through it.

None of this needs MetaDrive, which only moves the cars.
"""

from parenv.envs.scenes.crossroads import write_crossroads
from parenv.envs.scenes.drives import recorded_drives

__all__ = ["recorded_drives", "write_crossroads"]
