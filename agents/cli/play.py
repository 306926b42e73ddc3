"""`parenv play`."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from parenv import flags
from parenv.agents.cli.envs import make_envs
from parenv.agents.cli.saved import Saved
from parenv.agents.data.recording import gather
from parenv.agents.evaluation import UNSEEN_SEED
from parenv.agents.io import video
from parenv.agents.io.errors import check_unused
from parenv.agents.runs.job import Job
from parenv.errors import require_extra
from parenv.files import FixedPath, writing
from parenv.options import check_choice, check_count
from parenv.tools.target import keywords
from parenv.video import DEFAULT_FPS, SUFFIXES, save_video

VIDEO_STEPS = 1000


@dataclass(frozen=True, kw_only=True)
class Play(Saved):
    """Watch a run's policy play an episode: in a window, or as a video where there is no display."""

    run: Positional[Path]
    """A run's folder; or with --keyboard, 2048 or flappy."""
    keyboard: bool = False
    """Play yourself, with the arrows or the space bar, until you press Escape. The games are kept for GAIL."""
    out: Path | None = None
    """Write this .gif or .mp4, and open no window. With --keyboard, the file for the games."""
    steps: int | None = None
    """Stop after this many steps. A video stops after 1,000 by default."""
    every: int = 1
    """Show one step in this many."""
    fps: float | None = None
    """Show this many frames a second. The default is the env's own rate."""
    seed: int | None = None
    """The default is one that training never uses. At the keyboard, it is a new game each time."""
    sample: bool = False
    """Sample the actions, as in training. By default they are greedy."""


def main(argv: Sequence[str]) -> None:
    """Run the command."""
    given = flags.parse(Play, "play", argv)
    require_extra("train", "pygame", "imageio", "imageio_ffmpeg")
    if given.keyboard:
        at_keyboard(given)
    elif not given.run.exists() and str(given.run) in ("2048", "flappy"):
        raise FileNotFoundError(f"there is no run at {given.run}; to play the game yourself, add --keyboard")
    else:
        watch(given)


def watch(given: Play) -> None:
    """Show the policy playing in a window, or write a video of it."""
    from parenv.agents.cli.window import Window, has_display

    check_count("--every", given.every)
    if given.fps is not None and not 0 < given.fps <= 1000:
        raise ValueError(f"--fps must be above 0 and at most 1,000, not {given.fps}")
    out = given.out
    if not has_display():
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # Otherwise an env that draws with pygame complains.
        out = out or (given.run.parent if given.run.is_file() else given.run) / "play.gif"
    if out is not None:
        check_choice("the suffix of --out", out.suffix.lower(), SUFFIXES)
    fixed_out = FixedPath(out or os.curdir)
    with given.open(1, render_mode="rgb_array") as (policy, envs):
        fps = given.fps or envs.metadata.get("render_fps", DEFAULT_FPS) / given.every
        steps = VIDEO_STEPS if given.steps is None and out is not None else given.steps
        seed = UNSEEN_SEED if given.seed is None else given.seed
        frames = video.frames(policy, envs, seed, steps, given.every, deterministic=not given.sample)
        if out is not None:
            print("Wrote", save_video(frames, fixed_out.current, fps))
            return
        with Window(str(given.run)) as window:
            for frame in frames:
                window.show(frame)
                window.keys(fps)
                if window.closed:
                    break


def at_keyboard(given: Play) -> None:
    """Let the user play, and save their episodes as demonstrations."""
    from parenv.agents.cli.keyboard import KeyboardPlayer
    from parenv.agents.cli.window import Window, has_display

    env = given.run.as_posix()
    out = given.out or Path("runs") / f"{given.run.name}-games-{time.strftime('%Y%m%d-%H%M%S')}.safetensors"
    check_unused(out)
    fixed_out = FixedPath(out)
    with make_envs(Job(env=env, env_args=keywords(given.env_arg)), 1, render_mode="rgb_array") as envs:
        if "keys" not in envs.metadata:
            raise ValueError(f'{env} has no metadata["keys"] to play it by; try 2048 or flappy')
        if not has_display():
            raise OSError("there is no display to open a window on; play on a desktop, or over `ssh -X`")
        with writing(out):  # Fail now, so that a bad folder does not lose the games.
            fixed_out.current.parent.mkdir(parents=True, exist_ok=True)
        with Window(f"{env}: {', '.join(envs.metadata['keys'])}; Escape leaves") as window:
            games = gather(KeyboardPlayer(window, envs).games(given.seed), envs)
    print(
        f"Wrote {games} to {games.save(fixed_out.current)}"
        if games.groups
        else "No action was taken, so nothing was kept."
    )
