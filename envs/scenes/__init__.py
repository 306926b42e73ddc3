"""Recorded traffic in the ScenarioNet format (Li et al. 2023): reading it, sensing in it and scoring drives through it.

None of this needs MetaDrive, which only moves the cars.
"""

from parenv.envs.scenes.crossroads import write_crossroads
from parenv.envs.scenes.dataset import SceneSet
from parenv.envs.scenes.demonstrations import recorded_drives
from parenv.envs.scenes.dynamics import COAST

__all__ = ["COAST", "SceneSet", "recorded_drives", "write_crossroads"]
