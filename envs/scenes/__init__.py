"""Recorded traffic in the ScenarioNet format (Li et al. 2023): reading it, sensing in it and scoring drives through it.

None of this needs MetaDrive, which only moves the cars.
"""

from parenv.envs.scenes.benchmark import ConstantVelocity, evaluate_logs, evaluate_scenes
from parenv.envs.scenes.crossroads import write_crossroads
from parenv.envs.scenes.dataset import SceneSet
from parenv.envs.scenes.demonstrations import recorded_drives
from parenv.envs.scenes.dynamics import COAST
from parenv.envs.scenes.extras import Cars
from parenv.envs.scenes.results import SceneResults, format_table, write_log_video
from parenv.envs.scenes.scene import SceneInfo

__all__ = [
    "COAST",
    "Cars",
    "ConstantVelocity",
    "SceneInfo",
    "SceneResults",
    "SceneSet",
    "evaluate_logs",
    "evaluate_scenes",
    "format_table",
    "recorded_drives",
    "write_crossroads",
    "write_log_video",
]
