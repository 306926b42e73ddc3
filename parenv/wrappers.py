"""Vector wrappers that take the arguments of Gymnasium's, and that also understand multi-agent rows."""

import math
import os
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from parenv.batch.autoreset import RESTARTED
from parenv.errors import require_extra
from parenv.video import DEFAULT_FPS, check_frame, save_video

__all__ = ["RecordEpisodeStatistics", "RecordVideo"]


class _MultiAgentAwareWrapper(VectorWrapper):
    """This base class tells which rows are active, and which worlds a reset reaches."""

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self._multi_agent = getattr(env.unwrapped, "multi_agent", False)
        self._num_worlds = getattr(env.unwrapped, "num_worlds", env.num_envs)
        self._rows_per_world = env.num_envs // self._num_worlds

    @property
    def _same_step(self) -> bool:
        return self.env.metadata.get("autoreset_mode") is AutoresetMode.SAME_STEP

    def _active_rows(self, done: np.ndarray, info: dict[str, Any]) -> np.ndarray:
        return info["active"].copy() if self._multi_agent else ~done | self._same_step

    def _reset_mask(self, options: dict[str, Any] | None) -> np.ndarray:
        return (options or {}).get("reset_mask", np.ones(self._num_worlds, bool))


class RecordEpisodeStatistics(_MultiAgentAwareWrapper):
    """This wrapper reports each agent's episode on the step that ends it.

    `info[stats_key]` then has the arrays "r", "l" and "t" [rows]: the return, the number of the agent's actions,
    and the seconds since its first turn. `info["_" + stats_key]` says which rows ended.

    Args:
        env: Any vector env that gives NumPy arrays.
        buffer_length: The number of episodes that `return_queue`, `length_queue` and `time_queue` keep.
        stats_key: The key in the info.
    """

    def __init__(self, env: VectorEnv, buffer_length: int = 100, stats_key: str = "episode") -> None:
        super().__init__(env)
        self._stats_key = stats_key
        self.episode_count = 0
        self.episode_returns = np.zeros(self.num_envs)
        self.episode_lengths = np.zeros(self.num_envs, int)
        self.episode_start_times = np.zeros(self.num_envs)
        self.return_queue: deque[float] = deque(maxlen=buffer_length)
        self.length_queue: deque[int] = deque(maxlen=buffer_length)
        self.time_queue: deque[float] = deque(maxlen=buffer_length)
        self._active = np.zeros(self.num_envs, bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Reset the worlds, and forget their unfinished episodes."""
        worlds = self._reset_mask(options)
        obs, info = self.env.reset(seed=seed, options=options)
        rows = worlds.repeat(self._rows_per_world)
        self.episode_returns[rows] = self.episode_lengths[rows] = 0
        self.episode_start_times[rows] = time.perf_counter()
        self._active[rows] = self._active_rows(~rows, info)[rows]
        return obs, info

    def step(self, actions: Any) -> Any:
        """Step the worlds, and add the episodes that ended to the info."""
        obs, rewards, terminated, truncated, info = self.env.step(actions)
        now = time.perf_counter()
        done = terminated | truncated
        self.episode_returns += rewards
        self.episode_lengths += self._active & ~info.get(RESTARTED, np.False_)  # A restart's step never happened.
        self._active = self._active_rows(done, info)
        self.episode_start_times[self.episode_lengths == 0] = now
        if done.any():
            if self._stats_key in info:
                raise ValueError(f"the env's info already has the key {self._stats_key!r}; pass another stats_key")
            seconds = np.round(now - self.episode_start_times, 6)
            totals = {"r": self.episode_returns, "l": self.episode_lengths, "t": seconds}
            info[self._stats_key] = {key: np.where(done, values, 0) for key, values in totals.items()}
            info[f"_{self._stats_key}"] = done
            self.episode_count += int(done.sum())
            self.return_queue.extend(self.episode_returns[done].tolist())
            self.length_queue.extend(self.episode_lengths[done].tolist())
            self.time_queue.extend(seconds[done].tolist())
            self.episode_returns[done] = self.episode_lengths[done] = 0
            self.episode_start_times[done] = now
        return obs, rewards, terminated, truncated, info


class RecordVideo(_MultiAgentAwareWrapper):
    """This wrapper writes MP4 videos of the worlds side by side. Episodes are those of the first world.

    With no trigger, it records the episodes 0, 1, 8, 27 and so on, and then every thousandth.

    Args:
        env: A vector env that was made with `render_mode="rgb_array"`.
        video_folder: Where to write `<name_prefix>-episode-<number>.mp4` or `<name_prefix>-step-<number>.mp4`.
        video_aspect_ratio: The width and height that the grid of worlds should be nearest to in shape.
        record_first_only: Show only the first world.
        episode_trigger: Says whether to start a video at the episode with this number.
        step_trigger: Says whether to start a video at the step with this number.
        video_length: The number of steps in a video. With 0, it ends with the episode.
        name_prefix: The start of each file's name.
        fps: The frame rate. By default, it is the env's `metadata["render_fps"]`, or 30.
        disable_logger: This has no effect. It is for MoviePy, which only Gymnasium's wrapper uses.
        gc_trigger: This has no effect either.
    """

    def __init__(
        self,
        env: VectorEnv,
        video_folder: str | os.PathLike[str],
        video_aspect_ratio: tuple[int, int] = (1, 1),
        record_first_only: bool = False,
        episode_trigger: Callable[[int], bool] | None = None,
        step_trigger: Callable[[int], bool] | None = None,
        video_length: int = 0,
        name_prefix: str = "rl-video",
        fps: float | None = None,
        disable_logger: bool = True,
        gc_trigger: Callable[[int], bool] | None = None,
    ) -> None:
        super().__init__(env)
        require_extra("train", "imageio", "imageio_ffmpeg")
        if env.render_mode != "rgb_array":
            raise ValueError(f'a video needs envs that were made with render_mode="rgb_array", not {env.render_mode!r}')
        self.video_folder = Path(video_folder).absolute()
        self.video_folder.mkdir(parents=True, exist_ok=True)
        self.video_aspect_ratio = video_aspect_ratio
        self.record_first_only = record_first_only
        self.episode_trigger = episode_trigger or (None if step_trigger else _is_cube_or_thousandth)
        self.step_trigger = step_trigger
        self.video_length = video_length or math.inf
        self.name_prefix = name_prefix
        self.frames_per_sec = fps or env.metadata.get("render_fps", DEFAULT_FPS)
        self.episode_id = self.step_id = -1
        self.recording = False
        self.recorded_frames: list[np.ndarray] = []
        self._video_name = ""
        self._has_ended = False

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Reset the worlds. If the first is among them, this begins an episode."""
        worlds = self._reset_mask(options)
        result = self.env.reset(seed=seed, options=options)
        if worlds[0]:
            self._begin_episode()
            self._capture()
        return result

    def step(self, actions: Any) -> Any:
        """Step the worlds, and add a frame to any video that is being recorded."""
        _, _, terminated, truncated, info = result = self.env.step(actions)
        self.step_id += 1
        done = terminated | truncated
        if self._has_ended or (self._same_step and done[0]):
            self._begin_episode()
        self._has_ended = not self._active_rows(done, info)[: self._rows_per_world].any()
        if self.step_trigger and self.step_trigger(self.step_id):
            self.start_recording(f"{self.name_prefix}-step-{self.step_id}")
        self._capture()
        return result

    def start_recording(self, video_name: str) -> None:
        """Finish any video that is being recorded, and start one with this name."""
        self.stop_recording()
        self.recording = True
        self._video_name = video_name

    def stop_recording(self) -> None:
        """Write the video that is being recorded, if there is one."""
        frames, self.recorded_frames = self.recorded_frames, []
        self.recording = False
        if frames:
            save_video(frames, self.video_folder / f"{self._video_name}.mp4", self.frames_per_sec)

    def close(self, **kwargs: Any) -> None:
        """Write any unfinished video, and close the envs."""
        try:
            self.stop_recording()
        finally:
            super().close(**kwargs)

    def _begin_episode(self) -> None:
        self.episode_id += 1
        self._has_ended = False
        if self.video_length == math.inf:
            self.stop_recording()
        if self.episode_trigger and self.episode_trigger(self.episode_id):
            self.start_recording(f"{self.name_prefix}-episode-{self.episode_id}")

    def _capture(self) -> None:
        if self.recording:
            frames = list(map(check_frame, self.env.render()[: 1 if self.record_first_only else None]))  # type: ignore[index]
            self.recorded_frames.append(_grid(frames, self.video_aspect_ratio[0] / self.video_aspect_ratio[1]))
            if len(self.recorded_frames) > self.video_length:
                self.stop_recording()


def _is_cube_or_thousandth(episode: int) -> bool:
    return episode % 1000 == 0 or episode in {root**3 for root in range(10)}


def _grid(frames: list[np.ndarray], aspect: float) -> np.ndarray:
    """Tile frames, row by row, in the full grid whose ratio of width to height is nearest to `aspect`."""
    count = len(frames)
    height, width = np.max([frame.shape[:2] for frame in frames], axis=0).tolist()
    divisors = (each for each in range(count, 0, -1) if count % each == 0)
    columns = min(divisors, key=lambda each: abs(math.log(each * width / (count // each * height) / aspect)))
    grid = np.zeros((count // columns * height, columns * width, frames[0].shape[2]), frames[0].dtype)
    for index, frame in enumerate(frames):
        top, left = index // columns * height, index % columns * width
        grid[top : top + frame.shape[0], left : left + frame.shape[1]] = frame
    return grid
