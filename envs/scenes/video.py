"""Videos of a scene's log, alone or beside a driver's attempt at it."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from parenv.envs.scenes.poses import bodies_of, path_to_goal
from parenv.envs.scenes.render import SceneRenderer
from parenv.envs.scenes.scene import Scene
from parenv.envs.traffic.canvas import RED, SIDE
from parenv.envs.traffic.records import STEP_SECONDS

CAMERA_FRAMES = 15
"""The view takes in where the cars are from this many frames before to as many after, so that it moves smoothly."""
MIN_HALF_VIEW = 20.0
FINAL_FRAMES = 15
"""The last frame is shown this many times."""
TRAIL, GOAL, ARRIVAL = (150, 205, 255), (255, 214, 10), (30, 200, 90)
FAILURES = {
    "crash": ("crash", RED),
    "out_of_road": ("off-road", (255, 130, 0)),
    "max_step": ("out of time", (190, 90, 255)),
}
"""The label and the colour of each kind of failure."""


class Drive(NamedTuple):
    """One car's bodies [steps + 1] from its first frame on, and the key of its failure, if it failed."""

    bodies: np.ndarray
    failure: str | None


def scene_frames(
    scene: Scene, cars: Mapping[int, tuple[np.ndarray, Mapping[str, Any]]] | None, follow: int | None
) -> Iterator[np.ndarray]:
    """Yield a picture of each frame. `cars` has each track's poses and results, and `follow` is a track to stay on."""
    panels = {"The log": {track: Drive(path_to_goal(scene, track), None) for track in scene.tracks.moving.tolist()}}
    if cars is not None:
        drives = {
            track: Drive(bodies_of(scene, track, poses), next((key for key in FAILURES if result[key]), None))
            for track, (poses, result) in cars.items()
        }
        panels = {"The policy": drives} | panels
    for frame, corners in enumerate(_camera(scene, list(panels.values()), follow)):
        renderer = SceneRenderer(scene, corners)
        picture = np.hstack([_panel(scene, renderer, frame, title, drives) for title, drives in panels.items()])
        yield picture
    yield from [picture] * (FINAL_FRAMES - 1)


def _camera(scene: Scene, panels: list[dict[int, Drive]], follow: int | None) -> np.ndarray:
    """Return two corners [frames, 2] of each frame's view, which holds the cars that are driving."""
    paths = [
        (scene.tracks.first[track], drive.bodies)
        for each in panels
        for track, drive in each.items()
        if follow in (None, track)
    ]
    frames = np.concatenate([first + np.arange(len(bodies)) for first, bodies in paths])
    points = np.concatenate([np.stack([bodies["x"], bodies["y"]], axis=1) for _, bodies in paths])
    boxes = []
    for frame in range(len(scene.lights)):
        apart = np.abs(frames - frame)
        near = points[apart <= apart.min() + CAMERA_FRAMES]
        middle = (near.min(axis=0) + near.max(axis=0)) / 2
        boxes.append(
            [np.minimum(near.min(axis=0), middle - MIN_HALF_VIEW), np.maximum(near.max(axis=0), middle + MIN_HALF_VIEW)]
        )
    padded = np.pad(boxes, ((CAMERA_FRAMES, CAMERA_FRAMES), (0, 0), (0, 0)), "edge")
    smooth = np.lib.stride_tricks.sliding_window_view(padded, 2 * CAMERA_FRAMES + 1, axis=0).mean(axis=-1)
    return np.rec.fromarrays([smooth[..., 0], smooth[..., 1]], [("x", float), ("y", float)])


def _panel(scene: Scene, renderer: SceneRenderer, frame: int, title: str, drives: dict[int, Drive]) -> np.ndarray:
    tracks = scene.tracks
    bodies, present = tracks.bodies[frame].copy(), tracks.present[frame].copy()
    ages = {track: frame - tracks.first[track] for track in drives}
    for track, drive in drives.items():
        present[track] = 0 <= ages[track] < len(drive.bodies)
        bodies[track] = drive.bodies[np.clip(ages[track], 0, len(drive.bodies) - 1)]
    image = Image.fromarray(renderer.render(frame, bodies, present, ~np.isin(np.arange(len(bodies)), list(drives))))
    draw, failures, arrivals = ImageDraw.Draw(image), [], 0
    for track, drive in ((track, drive) for track, drive in drives.items() if ages[track] >= 0):
        trail = renderer.roads.to_pixels(drive.bodies[: ages[track] + 1])
        (goal,) = renderer.roads.to_pixels(tracks.path(track)[-1:])
        has_ended = len(trail) == len(drive.bodies)
        draw.line(trail.ravel().tolist(), TRAIL, width=1)
        if has_ended and drive.failure is None:
            arrivals += 1
            draw.ellipse([*goal - 4, *goal + 4], ARRIVAL)
        else:
            draw.ellipse([*goal - 5, *goal + 5], outline=GOAL, width=2)
        if has_ended and drive.failure is not None:
            failures.append((trail[-1], *FAILURES[drive.failure]))
    for (x, y), label, colour in failures:
        draw.line([x - 7, y - 7, x + 7, y + 7, x, y, x - 7, y + 7, x + 7, y - 7], colour, width=3)
        draw.text((x + 11, y - 9), label, colour, ImageFont.load_default(15), stroke_width=2, stroke_fill="white")
    draw.rectangle([0, 0, SIDE, 30], "black")
    draw.line([0, 0, 0, SIDE], "black", width=3)
    caption = (
        f"{title}    {scene.info.name[-24:]}    {frame * STEP_SECONDS:4.1f} s    {arrivals} of {len(drives)} arrived"
    )
    draw.text((10, 5), caption + (f", {len(failures)} failed" if failures else ""), "white", ImageFont.load_default(18))
    return np.asarray(image)
