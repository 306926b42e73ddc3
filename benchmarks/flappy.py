"""Flappy Bird's steps a second on one core, against flappy-bird-gymnasium; and the best that a blind player can do."""

import itertools
import os
from functools import partial

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv

import parenv
from benchmarks.harness import Contender, Stepper, hardware, race, report

ENV = "parenv/FlappyBird-v0"
FLAP_PROB = 0.06
"""About as often as a player flaps."""


def peer_env(obs_type: str) -> gymnasium.Env:
    import flappy_bird_gymnasium

    if obs_type == "state":
        return flappy_bird_gymnasium.FlappyBirdEnv(use_lidar=False)
    import cv2

    def shrunk(image: np.ndarray) -> np.ndarray:
        grey = cv2.cvtColor(cv2.resize(image[:404], (36, 52)), cv2.COLOR_RGB2GRAY)
        return cv2.threshold(grey, 190, 255, cv2.THRESH_BINARY_INV)[1]

    env = flappy_bird_gymnasium.FlappyBirdEnv(use_lidar=False, render_mode="rgb_array", background=None)
    space = gymnasium.spaces.Box(0, 255, (52, 36), np.uint8)
    obs = gymnasium.wrappers.TransformObservation(env, lambda _: shrunk(env.render()), space)
    return gymnasium.wrappers.FrameStackObservation(obs, 4)


def contender(ours: bool, obs_type: str, count: int) -> Contender:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    envs: VectorEnv = (
        parenv.make_vec(ENV, count, obs_type=obs_type) if ours else SyncVectorEnv([partial(peer_env, obs_type)] * count)
    )
    envs.reset(seed=0)
    actions = itertools.cycle((np.random.default_rng(0).random((101, count)) < FLAP_PROB).astype(np.int64))

    def step() -> int:
        _, _, terminated, _, _ = envs.step(next(actions))
        return count - np.count_nonzero(terminated)  # the call that each reset will take is not counted

    return Stepper(step, envs.close)


def blind_pipes(period: int, games: int = 100) -> float:
    """The mean score of flapping on every `period`th frame, starting from the best frame."""
    with parenv.make_vec(ENV, period * games) as envs:
        envs.reset(seed=[10**9 + game for game in range(games)] * period)
        starts, scores = np.arange(period).repeat(games), np.full(period * games, -1)
        for frame in itertools.count():
            _, _, terminated, truncated, info = envs.step((frame % period == starts).astype(np.int64))
            first_end = (terminated | truncated) & (scores < 0)
            scores[first_end] = info["score"][first_end]
            if scores.min() >= 0:
                break
    return float(scores.reshape(period, games).mean(axis=1).max())


def main() -> None:
    print(hardware())
    for obs_type, counts in (("state", (256, 4096)), ("pixels", (32, 256))):
        contenders = {"flappy-bird-gymnasium, 32": partial(contender, False, obs_type, 32)}
        contenders |= {f"parenv, {count}": partial(contender, True, obs_type, count) for count in counts}
        report(obs_type, race(contenders, 15, 0.3), "flappy-bird-gymnasium, 32")
    pipes, period = max((blind_pipes(period), period) for period in range(1, 61))
    print(f"\nThe best blind player flaps every {period} frames, and passes {pipes:.2f} pipes")


if __name__ == "__main__":
    main()
