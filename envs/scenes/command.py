"""`parenv scenes`."""

import contextlib
import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm
from tyro.conf import Positional

from parenv import flags
from parenv.envs.scenes.cache import cache_folder, is_converted, load_info
from parenv.envs.scenes.dataset import SceneSet
from parenv.envs.scenes.results import write_log_video
from parenv.envs.traffic.records import STEP_SECONDS
from parenv.flags import Pairs
from parenv.limits import usable_cores
from parenv.tools.target import keywords

SCENES_PER_PROCESS = 20
"""Fewer scenes than this are converted in about the time that it takes to start a process."""


@dataclass(frozen=True, kw_only=True)
class Scenes:
    """List a data set of logged scenes. Those that have not been converted yet are, on every core."""

    folder: Positional[Path]
    """The folder that holds dataset_summary.pkl, or else the scenes' own .pkl files."""
    env_arg: Pairs = field(default_factory=list)
    """An option that chooses scenes or drivers, as the envs take it: split=test, drivers=ego, skip_damaged=True."""
    names: bool = False
    """Print only the files' names, as the option scene_list takes them."""
    video: Path | None = None
    """Write a .gif or .mp4 of one scene's log, in place of the list."""
    scene: str = "0"
    """For --video: the scene's number or its file's name."""
    follow: str | None = None
    """For --video: the id of a track to stay on."""


def main(argv: Sequence[str]) -> None:
    """Run the command."""
    given = flags.parse(Scenes, "scenes", argv)
    options = keywords(given.env_arg)
    if given.video is not None:
        print("Wrote", write_log_video(SceneSet(given.folder, **options), given.scene, given.video, given.follow))
        return
    if (given.scene, given.follow) != (Scenes.scene, None):
        raise ValueError("--scene and --follow choose what a video shows; add --video FILE")
    _convert_all(SceneSet(given.folder, options.get("scene_range")).paths)
    infos = SceneSet(given.folder, **options).infos
    if given.names:
        print(*(info.name for info in infos), sep="\n")
        return
    rows = [("", "file", "scenario", "seconds", "tracks", "drivers", "lights")]
    for number, info in enumerate(infos):
        counts = f"{(info.frames - 1) * STEP_SECONDS:.1f}", str(info.tracks), str(len(info.vehicles)), str(info.lights)
        rows.append((str(number), info.name, info.id, *counts))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "><<>>>>", widths, strict=True)))
    scenarios, drivers = len({info.id for info in infos}), sum(len(info.vehicles) for info in infos)
    print(f"Scenes: {len(infos):,}. Distinct scenarios: {scenarios:,}. Drivers: {drivers:,}.")
    print(f"Their converted copies are in {cache_folder()}.")


def _convert_all(paths: Sequence[Path]) -> None:
    waiting = list({path.resolve(): path for path in paths if not is_converted(path)}.values())
    if (count := min(usable_cores(), len(waiting) // SCENES_PER_PROCESS)) < 2:
        return
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))
    try:
        for _ in tqdm(
            pool.map(_convert, waiting), "Converting scenes", len(waiting), False, unit="scene", disable=None
        ):
            pass
    finally:
        pool.shutdown(cancel_futures=True)


def _convert(path: Path) -> None:
    with contextlib.suppress(ValueError, OSError):  # The data set names a damaged scene when it is opened.
        load_info(path)
