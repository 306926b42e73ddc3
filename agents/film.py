"""Films a policy at play."""

import os
from pathlib import Path

from PIL import Image

from parenv.agents.evaluation import UNSEEN_SEED, Actor
from parenv.agents.rows import RowView
from parenv.vector import VecEnv


def save_gif(policy: Actor, envs: VecEnv, path: str | os.PathLike[str], steps: int, every: int = 1) -> Path:
    """Write the first world's first episode, up to `steps` long, with a frame for `every` so many steps.

    `envs` must have been made with `render_mode="rgb_array"`.
    """
    view = RowView(envs)
    observations, info = envs.reset(seed=UNSEEN_SEED)
    frames = [_frame(envs)]
    for step in range(1, steps + 1):
        observations, _, terminated, truncated, info = envs.step(policy.act(observations, info.get("action_mask")))
        over = not view.active(terminated, truncated, info)[: view.seats].any()
        if over or step % every == 0:
            frames.append(_frame(envs))
        if over:
            break
    milliseconds = 1000 * every / envs.metadata["render_fps"]
    frames[0].save(path, "GIF", save_all=True, append_images=frames[1:], duration=milliseconds, loop=0)
    return Path(path)


def _frame(envs: VecEnv) -> Image.Image:
    return Image.fromarray(envs.render()[0]).quantize(method=Image.Quantize.FASTOCTREE)
