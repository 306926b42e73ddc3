"""Writes frames to a video file."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from parenv.files import replacing

SUFFIXES = (".gif", ".mp4")
DEFAULT_FPS = 30
"""The frame rate of an env whose metadata has no "render_fps"."""


def check_frame(frame: object) -> np.ndarray:
    """Return what an env rendered, or raise `ValueError` unless it is an array [height, width, channels]."""
    if not (isinstance(frame, np.ndarray) and frame.ndim == 3):
        raise ValueError('the env gave no picture; its render() must give an array when render_mode is "rgb_array"')
    return frame


def save_video(pictures: Iterable[np.ndarray], path: Path, fps: float) -> Path:
    """Write frames as a GIF or an MP4, according to the suffix of `path`, and return the path."""
    with replacing(path) as draft:
        if path.suffix.lower() == ".gif":
            from PIL import Image

            first, *rest = (Image.fromarray(each).quantize(method=Image.Quantize.FASTOCTREE) for each in pictures)
            first.save(draft, save_all=True, append_images=rest, duration=1000 / fps, loop=0)
        else:
            import imageio.v2 as imageio

            with imageio.get_writer(draft, fps=fps, macro_block_size=1) as writer:
                for each in pictures:  # H.264 needs an even height and width.
                    writer.append_data(np.pad(each, [(0, each.shape[0] % 2), (0, each.shape[1] % 2), (0, 0)], "edge"))
    return path
