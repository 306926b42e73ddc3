"""Videos of a policy at play."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from parenv.agents.evaluation import UNSEEN_SEED, Actor, play
from parenv.options import check_choice, check_count
from parenv.vector import VecEnv
from parenv.video import DEFAULT_FPS, SUFFIXES, check_frame, save_video


def record_video(
    policy: Actor,
    envs: VecEnv,
    path: str | os.PathLike[str],
    *,
    max_steps: int | None = 1000,
    every: int = 1,
    seed: int = UNSEEN_SEED,
    deterministic: bool = True,
) -> Path:
    """Reset `envs`, write a video of the first world's episode at the env's own pace, and return its path.

    Args:
        policy: A policy, an agent, or anything else with `act(obs, action_mask)`.
        envs: A vector env that was made with `render_mode="rgb_array"`. One world is enough.
        path: The .gif or .mp4 file to write. A file that is already there is replaced.
        max_steps: The video ends after this many steps, if the episode has not ended by then.
        every: The video has one frame for this many steps.
        seed: The seed of the episode.
        deterministic: Whether the actions are greedy, or else sampled.
    """
    check_choice("the suffix of path", Path(path).suffix.lower(), SUFFIXES)
    check_count("every", every)
    fps = envs.metadata.get("render_fps", DEFAULT_FPS) / every
    return save_video(frames(policy, envs, seed, max_steps, every, deterministic), Path(path), fps)


def frames(
    policy: Actor, envs: VecEnv, seed: int, steps: int | None, every: int = 1, deterministic: bool = True
) -> Iterator[np.ndarray]:
    """Play one episode in the first world, and yield a frame for each `every` steps and one for the last step."""
    for step, now in enumerate(play(policy, envs, 1, seed, steps, deterministic)):
        if step % every == 0 or not now.active.any():
            yield picture(envs)


def picture(envs: VecEnv) -> np.ndarray:
    """Return the first world's current frame, as [height, width, 3]."""
    return check_frame(envs.render()[0])
