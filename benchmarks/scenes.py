"""Logged scenes: the fast sensors' speed against MetaDrive's own, and how well recovered actions retrace the log."""

import argparse
import os
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Contender, Stepper, hardware, race, report
from parenv.envs.metadrive import parallel_env
from parenv.envs.scenes import COAST, SceneSet, recorded_drives

REPLAY_STEPS = 20


class Script:
    """Gives each car of one scene the actions that were recovered from its log, and then lets it coast."""

    def __init__(self, folder: Path, scene: int) -> None:
        drives = recorded_drives(folder, scene_range=(scene, scene + 1)).iterate_episodes()
        self.drives = {f"agent{index}": drive for index, drive in enumerate(drives)}

    def __call__(self, agents: list[str], infos: dict[str, dict]) -> dict[str, np.ndarray]:
        moves = ((agent, self.drives[agent].actions, infos[agent]["episode_length"]) for agent in agents)
        return {agent: actions[age] if age < len(actions) else np.array([0, COAST]) for agent, actions, age in moves}


def contender(folder: Path, scene: int, fast: bool) -> Contender:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    env, script = parallel_env(scenes=folder, scene_range=(scene, scene + 1), fast=fast), Script(folder, scene)

    def episode() -> int:
        infos, steps = env.reset(seed=0)[1], 0
        while env.agents:
            steps += len(env.agents)
            infos = env.step(script(env.agents, infos))[4]
        return steps

    episode()
    return Stepper(episode, env.close)


def replay_errors(folder: Path) -> np.ndarray:
    """Metres from the log, for each car that has one for so long, after 2 s of its recovered actions.

    Each drives alone, so that no crash can cut a bad replay short.
    """
    from parenv.envs.metadrive.internals.vehicle_pool import VehiclePool

    scenes, pool, errors = SceneSet(folder), VehiclePool(), []
    try:
        for index in range(len(scenes)):
            tracks = scenes[index].tracks
            for track, drive in zip(tracks.moving, Script(folder, index).drives.values(), strict=True):
                if len(drive.actions) >= REPLAY_STEPS:
                    body, end = (tracks.bodies[[tracks.first[track] + age], track] for age in (0, REPLAY_STEPS))
                    travel = _apart(body, end)
                    pool.add(body[0])
                    for action in drive.actions[:REPLAY_STEPS]:
                        pool.drive(action[None], body)
                    pool.keep(np.zeros(0, int))
                    errors.append((_apart(body, end), travel))
    finally:
        pool.close()
    return np.array(errors)


def _apart(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.hypot(one["x"] - other["x"], one["y"] - other["y"])[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a ScenarioNet data set")
    parser.add_argument("--timed", type=int, nargs="*", default=[0], help="the scenes to time, in order of file name")
    args = parser.parse_args()
    print(hardware())
    for scene in args.timed:
        shapes = {"stock sensors": False, "fast": True}
        rates = race({name: partial(contender, args.folder, scene, fast) for name, fast in shapes.items()}, 5, 1.0)
        report(f"Scene {scene}, agent steps a second on one core", rates, "stock sensors")
    errors, travels = replay_errors(args.folder).T
    for name, own in (("cars", errors), ("that go over 5 m in that time", errors[travels > 5])):
        median, tail = np.percentile(own, [50, 90])
        print(f"After 2 s, {len(own)} {name} are a median {median:.2f} m from their logs; 90% within {tail:.2f} m")


if __name__ == "__main__":
    main()
