"""Driving through every scene of a data set exactly once, and the baselines to compare with."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from parenv.batch.autoreset import RESTARTED
from parenv.envs.scenes.demonstrations import ENV_ONLY_OPTIONS
from parenv.envs.scenes.dynamics import COAST
from parenv.envs.scenes.options import SceneOptions
from parenv.envs.scenes.poses import pose_infos
from parenv.envs.scenes.records import Rules
from parenv.envs.scenes.results import ENDINGS, SceneResults
from parenv.envs.scenes.scene import Scene
from parenv.envs.scenes.scoring import initial_outcomes, score_cars
from parenv.envs.traffic.options import check_names, field_names
from parenv.limits import usable_cores
from parenv.make import make_vec
from parenv.options import check_count
from parenv.vector import VecEnv

SIMULATOR = "parenv/Drive-v0"
POSE = ("x", "y", "heading", "speed")
Drives = dict[int, tuple[np.ndarray, Mapping[str, Any]]]
"""Each car's poses and its last info, by its track."""


class ConstantVelocity:
    """This baseline drives straight on, at the speed with which each car appeared."""

    def act(self, obs: np.ndarray, action_mask: None = None) -> np.ndarray:
        """Return the steering and throttle [batch, 2]."""
        return np.tile(np.array([0, COAST], np.float32), (len(obs), 1))


def evaluate_scenes(
    driver: Any,
    scenes: str | os.PathLike[str],
    env: str | Callable[..., Any] = SIMULATOR,
    num_worlds: int | None = None,
    *,
    player: Callable[[Any, VecEnv], Any] | None = None,
    **options: Any,
) -> SceneResults:
    """Have `driver` drive every scene once, and score each car. The result does not depend on the number of worlds.

    Args:
        driver: A policy, or anything with `act(obs)`.
        scenes: The data set's folder.
        env: The driving simulator's id, or `parenv.envs.metadrive.parallel_env`.
        num_worlds: The scenes that are driven at once. By default, 32 in the simulator, or else one for each core.
        player: For a recurrent policy, give `parenv.agents.Player`. It is called with the driver and the envs.
        **options: The env's options and `make_vec`'s, such as `split="test"` and the sensors that the policy has.
    """
    scene_set = _parse(options).open(scenes)
    numbers = scene_set._usable()
    if num_worlds is not None:
        check_count("num_worlds", num_worlds)
    count = min(len(numbers), num_worlds or (32 if env == SIMULATOR else usable_cores()))
    results = SceneResults(scene_set)
    bar = tqdm(desc="Driving", total=len(numbers), unit="scene", delay=2, leave=False, disable=None)
    options["poses"] = True
    with bar, make_vec(env, count, scenes=scenes, **options) as envs:
        if (description := getattr(getattr(driver, "policy", driver), "description", None)) is not None:
            spaces = envs.single_observation_space, envs.single_action_space
            description.check_spaces(dict.fromkeys(envs.groups, (*spaces, None)), "the policy")
        playing = _Acting(driver, envs) if player is None else player(driver, envs)
        for start in range(0, len(numbers), count):
            batch = numbers[start : start + count]
            for number, drives in zip(batch, _drive(playing, envs, batch), strict=True):
                results.add(scene_set.read(number, with_features=False), drives)
            bar.update(len(batch))
    return results


def evaluate_logs(scenes: str | os.PathLike[str], **options: Any) -> SceneResults:
    """Score the logged drivers themselves, by the envs' rules. It takes the options of `evaluate_scenes`.

    Their collisions and red lights show how much of a policy's are the data's noise, or lawful turns on red.
    """
    check_names(options, [*field_names(SceneOptions), *ENV_ONLY_OPTIONS, "discrete_action"], "logged scenes have")
    parsed = _parse(options)
    results = SceneResults(scene_set := parsed.open(scenes))
    for number in scene_set._usable():
        scene = scene_set.read(number, with_features=False)
        results.add(scene, _replay(scene, parsed.rules))
    return results


def _parse(options: Mapping[str, Any]) -> SceneOptions:
    for name in (name for name in ("num_agents", "replay_share") if options.get(name)):
        raise ValueError(f"{name} would leave a random part of the cars unscored; drop it, or choose them by drivers=")
    return SceneOptions(**{name: options[name] for name in field_names(SceneOptions) if name in options})


def _drive(player: Any, envs: VecEnv, numbers: Sequence[int]) -> list[Drives]:
    """Drive one scene in each of the first worlds. A seed picks its scene, and a world's later episodes are ignored."""
    obs, info = envs.reset(seed=[*numbers, *[numbers[0]] * (envs.num_worlds - len(numbers))])
    decision, done = player.reset(obs, info), np.zeros(envs.num_envs, bool)
    width, is_driving = envs.num_envs // envs.num_worlds, np.arange(envs.num_worlds) < len(numbers)
    drives: list[Drives] = [{} for _ in numbers]
    running: dict[int, list[np.ndarray]] = defaultdict(list)
    while True:
        if RESTARTED in info:
            raise RuntimeError("a worker was restarted in mid-scene, so its cars cannot be scored; evaluate again")
        rows = np.flatnonzero((info["active"] | done) & is_driving.repeat(width))
        for row, pose in zip(rows.tolist(), np.stack([info[key][rows] for key in POSE], axis=1), strict=True):
            running[row].append(pose)
            if done[row]:
                last_info = {key: info[key][row] for key in ENDINGS}
                drives[row // width][int(info["track"][row])] = np.array(running.pop(row)), last_info
        is_driving &= info["active"].reshape(-1, width).any(axis=1)
        if not is_driving.any():
            return drives
        obs, rewards, terminated, truncated, info = envs.step(decision.actions)
        decision = player.step(obs, rewards, terminated, truncated, info)
        done = terminated | truncated


class _Acting:
    """This stands in for a `Player`, for a driver with no memory. Each call returns itself, with the next `actions`."""

    def __init__(self, driver: Any, envs: VecEnv) -> None:
        if not hasattr(driver, "act"):
            raise TypeError(f"a driver has act(obs), and {driver!r:.80} has none; for a run, pass load(RUN)")
        if isinstance(driver, ConstantVelocity) and not envs.single_action_space.shape:
            raise ValueError("ConstantVelocity needs continuous actions; leave out discrete_action")
        self._driver = driver
        self.actions = np.zeros(envs.action_space.shape or (), envs.action_space.dtype)

    def reset(self, obs: np.ndarray, info: dict[str, Any]) -> "_Acting":
        if (active := info["active"]).any():
            self.actions[active] = self._driver.act(obs[active])
        return self

    def step(self, obs: np.ndarray, *rest: Any) -> "_Acting":
        return self.reset(obs, rest[-1])


def _replay(scene: Scene, rules: Rules) -> Drives:
    """Score a scene's drivers along their logs. As in the envs, one that has ended is taken away."""
    tracks, outcomes = scene.tracks, initial_outcomes(scene)
    present, drives = tracks.present.copy(), {}
    for frame in range(1, len(present)):
        staying = present[frame - 1] & present[frame]
        cars = tracks.moving[staying[tracks.moving]]
        bodies = tracks.bodies[frame - 1], tracks.bodies[frame], staying
        score_cars(rules, scene.lines, bodies, tracks.bodies[frame], present[frame], cars, outcomes)
        for track in cars[outcomes["terminated"][cars] | (tracks.last[cars] == frame)].tolist():
            present[frame + 1 :, track] = False
            outcomes["max_step"][track] = not outcomes["terminated"][track]
            poses = pose_infos(tracks.bodies[tracks.first[track] : frame + 1, track], scene.origin, 0, 0, track)
            drives[track] = np.stack([poses[key] for key in POSE], axis=1), outcomes[track]
    return drives
