"""The bundled envs' short names, and what suits each. They are named, not imported: agents know no env."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from parenv.agents.config import C51Config
from parenv.agents.runs.job import Job
from parenv.backends import cluster_room
from parenv.limits import usable_cores
from parenv.tools.target import SHORT_NAMES

USUAL_ENVS, USUAL_GREEDY_ENVS, USUAL_EPISODES = 32, 10, 100
PENALTY = 15.0
"""In training on a MetaDrive map, for a crash or for leaving the road."""
DRIVE_TRAINING = {"vary": 0.1}
DRIVE_TRAINING_ON_MAPS = DRIVE_TRAINING | {
    "horizon": 400,  # so that few samples come from a jam
    "driving_reward": 0.5,
    "speed_reward": 0.0,
    "use_lateral_reward": False,
    "success_reward": 20.0,
    "crash_vehicle_penalty": PENALTY,
    "out_of_road_penalty": PENALTY,
    "idle_penalty": 0.25,  # so that standing for ever is worse than a crash, or two cars will block a junction
    "reward_sharing": 0.3,
}


def in_both_simulators(arguments: dict[str, Any]) -> dict[str, Any]:
    """Those that MetaDrive and the batched simulator both take."""
    return {
        key: value for key, value in arguments.items() if key not in ("vary", "idle_penalty", "fast", "sensor_every")
    }


def _2048(job: Job) -> dict[str, Any]:
    shaped = job.agent == "c51" and (job.env_args | job.train_args).get("shaped_reward")
    return {"num_envs": 512, "changes": {"v_min": -0.5, "v_max": 0.5} if shaped else {}}


def _flappy(job: Job) -> dict[str, Any]:
    skip, pixels = job.env_args.get("frame_skip", 1), job.env_args.get("obs_type") == "pixels"
    # A step of several frames earns more, so a shorter horizon keeps the returns within the support.
    changes = {"gamma": C51Config.gamma**skip} if job.agent == "c51" and isinstance(skip, int) else {}
    return {"num_envs": 128 if pixels else 256, "changes": changes}


def _cores(job: Job) -> int:
    return cluster_room(job.vector_options) if job.backend == "ray" else usable_cores()


def _metadrive(job: Job) -> dict[str, Any]:
    found: dict[str, Any] = {
        "num_envs": job.num_envs or _cores(job),
        "greedy_envs": 0,
        "changes": {"first_ready": True},
    }
    if job.env_args.get("scenes") is not None:
        return found | {"changes": {}} if job.agent == "c51" else found
    shaping = {"crash_vehicle_penalty": PENALTY, "out_of_road_penalty": PENALTY, "use_lateral_reward": True}
    found["train_args"] = {key: value for key, value in shaping.items() if key not in job.env_args}
    if job.agent == "c51":
        found |= {"env_args": {"discrete_action": True}, "changes": {"v_min": -PENALTY - 5}}
    return found


def _drive(job: Job) -> dict[str, Any]:
    training = DRIVE_TRAINING if job.env_args.get("scenes") is not None else DRIVE_TRAINING_ON_MAPS
    found: dict[str, Any] = {"num_envs": 32, "greedy_envs": 0}
    found["train_args"] = {key: value for key, value in training.items() if key not in job.env_args}
    return found | ({"env_args": {"discrete_action": True}} if job.agent == "c51" else {})


class Bundled(NamedTuple):
    target: str
    tuned_as: str
    episodes: int
    """To score a policy on."""
    defaults: Callable[[Job], dict[str, Any]]


BUNDLED = {
    "2048": Bundled(SHORT_NAMES["2048"], "parenv/2048-v0", 1000, _2048),
    "flappy": Bundled(SHORT_NAMES["flappy"], "parenv/FlappyBird-v0", 100, _flappy),
    "drive": Bundled(SHORT_NAMES["drive"], "drive_v0", 4, _drive),
    "metadrive": Bundled(SHORT_NAMES["metadrive"], "metadrive_v0", 4, _metadrive),
}


def find(env: str) -> Bundled | None:
    return next((each for name, each in BUNDLED.items() if env in (name, each.target)), None)


def filled(job: Job) -> Job:
    """With a value for everything that was left to the env."""
    defaults: dict[str, Any] = {"num_envs": USUAL_ENVS, "greedy_envs": USUAL_GREEDY_ENVS}
    if bundled := find(job.env):
        defaults |= bundled.defaults(job)
    for name, default in defaults.items():
        if (given := getattr(job, name)) is not None:
            defaults[name] = default | given if isinstance(default, dict) else given
    return replace(job, **defaults)
