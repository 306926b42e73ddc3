"""The results of driving through a data set, with a line for each car."""

import csv
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from parenv.envs.scenes.dataset import SceneSet
from parenv.envs.scenes.metrics import HORIZONS, car_metrics, logged_speeds, wasserstein_distance
from parenv.envs.scenes.scene import Scene
from parenv.envs.traffic.records import STEP_SECONDS
from parenv.errors import require_extra
from parenv.files import replacing
from parenv.options import check_choice
from parenv.video import SUFFIXES, save_video

ENDINGS = ("arrive_dest", "crash", "out_of_road", "max_step")
RATES = {"goals": "arrive_dest", "collisions": "crash", "off-road": "out_of_road", "red lights": "red_light"}
ERRORS = ["ade", "fde", *(f"{kind}_{seconds}s" for seconds in HORIZONS for kind in ("ade", "fde"))]


@dataclass(repr=False)
class SceneResults:
    """How each car of a data set drove. Printing it gives one line of `summary`.

    Attributes:
        scenes: The scenes that were driven.
        cars: A dictionary for each car, in the order of the scenes and then of the vehicles. These are the CSV's lines.
        trajectories: For each car, its x, y, heading and speed [steps + 1, 4], from its `first_frame` on.
    """

    scenes: SceneSet
    cars: list[dict[str, Any]] = field(default_factory=list)
    trajectories: list[np.ndarray] = field(default_factory=list)
    _logged_speeds: list[np.ndarray] = field(default_factory=list)

    def add(self, scene: Scene, drives: Mapping[int, tuple[np.ndarray, Mapping[str, Any]]]) -> Self:
        """Add the cars of a scene. `drives` has each one's poses and its last info, by its track."""
        for vehicle in (each for each in scene.info.vehicles if each.track in drives):
            poses, info = drives[vehicle.track]
            identity = {"scene": scene.info.name, "scenario": scene.info.id, "track": vehicle.id}
            endings = {key: bool(info[key]) for key in ENDINGS}
            start = {"first_frame": int(scene.tracks.first[vehicle.track])}
            self.cars.append(identity | start | endings | car_metrics(scene, vehicle.track, poses))
            self.trajectories.append(poses)
            self._logged_speeds.append(logged_speeds(scene, vehicle.track))
        return self

    def summary(self) -> dict[str, float]:
        """Return the number of cars, the rates of their events, their mean errors, and two distances from people.

        Those are the Wasserstein distances between the cars' and the logs' speeds, in m/s, and accelerations, in m/s².
        """
        summary = {"cars": len(self.cars)} | {name: self._mean(key) for name, key in RATES.items()}
        summary |= {key: self._mean(key) for key in ERRORS}
        speeds = [poses[:, 3] for poses in self.trajectories], self._logged_speeds
        summary["speed distance"] = wasserstein_distance(*map(np.concatenate, speeds))
        changes = (np.concatenate([np.diff(each) / STEP_SECONDS for each in side]) for side in speeds)
        return summary | {"acceleration distance": wasserstein_distance(*changes)}

    def __repr__(self) -> str:
        summary = self.summary()
        rates = ", ".join(f"{name} {summary[name]:.1%}" for name in RATES)
        return f"{len(self.cars):,} cars, {rates}, {summary['ade']:.1f} m from the log"

    def write_csv(self, path: str | os.PathLike[str]) -> None:
        """Write a line for each car. Events are 0 or 1, and an error is empty where the log is too short for it."""
        with replacing(Path(path)) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(self.cars[0]))
            writer.writeheader()
            writer.writerows({key: _cell(value) for key, value in car.items()} for car in self.cars)

    def write_trajectories(self, path: str | os.PathLike[str]) -> None:
        """Write a NumPy archive of "scene", "track" and "poses" [cars, frames, 4], which are NaN outside each drive."""
        ends = [car["first_frame"] + len(poses) for car, poses in zip(self.cars, self.trajectories, strict=True)]
        padded = np.full((len(self.cars), max(ends), 4), np.nan)
        for row, end, poses in zip(padded, ends, self.trajectories, strict=True):
            row[end - len(poses) : end] = poses
        scene, track = (np.array([car[key] for car in self.cars]) for key in ("scene", "track"))
        with replacing(Path(path)) as temporary, temporary.open("wb") as file:
            np.savez_compressed(file, scene=scene, track=track, poses=padded)

    def write_video(
        self, path: str | os.PathLike[str], scene: int | str | None = None, follow: str | None = None
    ) -> Path:
        """Write a .gif or .mp4 of one scene, with these drives beside the log, and return its path.

        Args:
            path: The file to write.
            scene: A scene's number, or its file's name. By default, it is the one in which the most cars failed.
            follow: The id of a track to stay on. By default, the view holds all the cars that are driving.
        """
        if scene is None:
            failures = Counter({car["scene"]: 0 for car in self.cars})
            failures.update(car["scene"] for car in self.cars if car["crash"] or not car["arrive_dest"])
            scene = failures.most_common(1)[0][0]
        name = self.scenes.paths[self.scenes.find(scene)].name
        own = {
            car["track"]: (poses, car)
            for car, poses in zip(self.cars, self.trajectories, strict=True)
            if car["scene"] == name
        }
        return _write_video(self.scenes, scene, path, own, follow)

    def _mean(self, key: str) -> float:
        values = np.array([car[key] for car in self.cars], float)
        return float(np.nanmean(values)) if not np.isnan(values).all() else np.nan


def write_log_video(
    scenes: SceneSet, scene: int | str, path: str | os.PathLike[str], follow: str | None = None
) -> Path:
    """Write a .gif or .mp4 of one scene's log, and return its path. `SceneResults.write_video` has the arguments."""
    return _write_video(scenes, scene, path, None, follow)


def _write_video(
    scenes: SceneSet,
    wanted: int | str,
    path: str | os.PathLike[str],
    cars: Mapping[str, Any] | None,
    follow: str | None,
) -> Path:
    check_choice("the suffix of a video", Path(path).suffix.lower(), SUFFIXES)
    require_extra("train", "PIL", "imageio")
    from parenv.envs.scenes.video import scene_frames

    scene = scenes.read(scenes.find(wanted), with_features=False)
    tracks = {vehicle.id: vehicle.track for vehicle in scene.info.vehicles}
    if not tracks:
        raise ValueError(f"no vehicle drives in {scene.info.name}; choose another scene")
    if follow is not None:
        check_choice("the track to follow", str(follow), list(tracks))
    drives = None if cars is None else {tracks[name]: drive for name, drive in cars.items()}
    return save_video(
        scene_frames(scene, drives, None if follow is None else tracks[str(follow)]), Path(path), 1 / STEP_SECONDS
    )


def format_table(results: Mapping[str, SceneResults]) -> str:
    """Return the summaries of some drivers as a Markdown table, with a column for each."""
    summaries = [each.summary() for each in results.values()]
    rows = [["", *results]]
    for key in summaries[0]:
        form = "{:,}" if key == "cars" else "{:.1%}" if key in RATES else "{:.2f}"
        label = f"{key.upper().replace('_', ' at ').replace('S', ' s')}, m" if key in ERRORS else key
        rows.append([label, *("" if np.isnan(each[key]) else form.format(each[key]) for each in summaries)])
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return "" if np.isnan(value) else f"{value:.4f}"
    return int(value) if isinstance(value, bool | np.bool_) else value
