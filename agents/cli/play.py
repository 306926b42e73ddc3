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
from parenv.files import writing
from parenv.options import check_choice, check_count
from parenv.tools.target import keywords

FILM_STEPS, USUAL_RATE = 1000, 30


@dataclass(frozen=True, kw_only=True)
class Play(Saved):
    """Watch a run's policy play an episode: in a window, or as a film where there is no display."""

    run: Positional[Path]
    """A run's folder; or with --keyboard, 2048 or flappy."""
    keyboard: bool = False
    """Play yourself, with the arrows or the space bar, until you press Escape. The games are kept for GAIL."""
    out: Path | None = None
    """Write this .gif or .mp4, and open no window. With --keyboard, the file for the games."""
    steps: int | None = None
    """Stop after so many. A film stops after 1,000 by default."""
    every: int = 1
    """Show one step in so many."""
    fps: float | None = None
    """Frames a second. By default, the env's own pace."""
    seed: int | None = None
    """By default, one that training never uses; at the keyboard, a new game each time."""


def main(argv: Sequence[str]) -> None:
    """Run the command."""
    given = flags.parse(Play, "play", argv)
    require_extra("train", "pygame", "imageio", "imageio_ffmpeg")
    if given.keyboard:
        at_keyboard(given)
    elif not given.run.exists() and str(given.run) in ("2048", "flappy"):
        raise FileNotFoundError(f"there is no run at {given.run}; to play the game yourself, add --keyboard")
    elif shown := watch(given):
        print("Wrote", shown)


def watch(given: Play) -> Path | None:
    """Returns the film, if it made one."""
    from parenv.agents.cli.window import Window, has_display

    check_count("--every", given.every)
    if given.fps is not None and not 0 < given.fps <= 1000:
        raise ValueError(f"--fps must be above 0 and at most 1,000, not {given.fps}")
    out = given.out
    if not has_display():
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # or an env that draws with pygame complains of the lack
        out = out or (given.run.parent if given.run.is_file() else given.run) / "play.gif"
    if out is not None:
        check_choice("the suffix of --out", out.suffix.lower(), video.SUFFIXES)
    with given.open(1, render_mode="rgb_array") as (policy, envs):
        rate = given.fps or envs.metadata.get("render_fps", USUAL_RATE) / given.every
        steps = FILM_STEPS if given.steps is None and out is not None else given.steps
        pictures = video.frames(policy, envs, UNSEEN_SEED if given.seed is None else given.seed, steps, given.every)
        if out is not None:
            return video.save_video(pictures, out, rate)
        with Window(str(given.run)) as window:
            for picture in pictures:
                window.show(picture)
                window.keys(rate)
                if window.closed:
                    break
    return None


def at_keyboard(given: Play) -> None:
    from parenv.agents.cli.keyboard import Person
    from parenv.agents.cli.window import Window, has_display

    env = given.run.as_posix()
    out = given.out or Path("runs") / f"{given.run.name}-games-{time.strftime('%Y%m%d-%H%M%S')}.safetensors"
    check_unused(out)
    with make_envs(Job(env=env, env_args=keywords(given.env_arg)), 1, render_mode="rgb_array") as envs:
        if "keys" not in envs.metadata:
            raise ValueError(f'{env} has no metadata["keys"] to play it by; try 2048 or flappy')
        if not has_display():
            raise OSError("there is no display to open a window on; play on a desktop, or over `ssh -X`")
        with writing(out):  # now, so that a bad folder does not cost the games
            out.parent.mkdir(parents=True, exist_ok=True)
        with Window(f"{env}: {', '.join(envs.metadata['keys'])}; Escape leaves") as window:
            games = gather(Person(window, envs).games(given.seed), envs)
    print(f"Wrote {games} to {games.save(out)}" if games.groups else "No move was made, so nothing was kept.")
