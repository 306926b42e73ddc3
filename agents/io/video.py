"""Films a policy at play."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from parenv.agents.evaluation import Actor, play
from parenv.files import replacing
from parenv.vector import VecEnv

SUFFIXES = (".gif", ".mp4")


def frames(policy: Actor, envs: VecEnv, seed: int, steps: int | None, every: int = 1) -> Iterator[np.ndarray]:
    """Of one episode of one world, which renders as "rgb_array": a frame for `every` so many steps, and the last."""
    for step, now in enumerate(play(policy, envs, 1, seed, steps)):
        if step % every == 0 or not now.active.any():
            yield picture(envs)


def picture(envs: VecEnv) -> np.ndarray:
    frame = envs.render()[0]
    if not (isinstance(frame, np.ndarray) and frame.ndim == 3):
        raise ValueError('the env gave no picture; its render() must give an array when render_mode is "rgb_array"')
    return frame


def save_video(pictures: Iterable[np.ndarray], path: Path, per_second: float) -> Path:
    """A GIF or an MP4, by the suffix."""
    with replacing(path) as draft:
        if path.suffix.lower() == ".gif":
            first, *rest = (Image.fromarray(each).quantize(method=Image.Quantize.FASTOCTREE) for each in pictures)
            first.save(draft, save_all=True, append_images=rest, duration=1000 / per_second, loop=0)
        else:
            import imageio.v2 as imageio

            with imageio.get_writer(draft, fps=per_second, macro_block_size=1) as writer:
                for each in pictures:  # H.264 needs even sides
                    writer.append_data(np.pad(each, [(0, each.shape[0] % 2), (0, each.shape[1] % 2), (0, 0)], "edge"))
    return path
