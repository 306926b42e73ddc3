"""One scene, as arrays."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from parenv.envs.scenes import converters
from parenv.envs.scenes.roads import read_lanes, read_lights, read_lines
from parenv.envs.scenes.tracks import Tracks, read_tracks
from parenv.envs.scenes.unpickle import read_pickle
from parenv.envs.traffic.grid import IndexedShapes
from parenv.envs.traffic.records import MAX_COORDINATE, STEP_SECONDS


class Vehicle(NamedTuple):
    """A moving vehicle of a scene.

    Attributes:
        track: Its index among the scene's tracks.
        id: Its id in the file.
        distance: The metres that it travels along its path.
        seconds: The time from its first frame to its last.
        is_ego: Whether it is the car that made the recording.
        to_predict: Whether it is among the file's `tracks_to_predict`.
    """

    track: int
    id: str
    distance: float
    seconds: float
    is_ego: bool
    to_predict: bool


class SceneInfo(NamedTuple):
    """What is known of a scene without reading it.

    Attributes:
        name: Its file's name.
        id: Its scenario's id, or else that name. Two files may hold one scenario.
        frames, tracks, lights: The number of each.
        max_radius: The farthest that any body reaches from its centre.
        vehicles: Its moving vehicles, in the order in which they appear. A `SceneSet` leaves only the drivers.
    """

    name: str
    id: str
    frames: int
    tracks: int
    lights: int
    max_radius: float
    vehicles: tuple[Vehicle, ...]


class Scene(NamedTuple):
    """One logged scene. It is moved to the origin, since Bullet's numbers are too coarse for a city's coordinates.

    Attributes:
        lights: [frames, lights], each light's colour.
        features: Each line's and lane's "type" and "polyline", as MetaDrive takes them.
        origin: Add this [2] to a position to get it in the file's coordinates.
    """

    tracks: Tracks
    lines: IndexedShapes
    lanes: IndexedShapes
    lights: np.ndarray
    features: dict[Any, dict[str, Any]]
    origin: np.ndarray
    info: SceneInfo


def read_scene(path: Path) -> Scene:
    """Convert one scene's file, or raise `ValueError` with the reason that it is not usable."""
    data = read_pickle(path)
    try:
        frames, metadata = int(data["length"]), data["metadata"]
        if frames < 2:
            raise ValueError("it has fewer than two frames")
        if not abs(np.median(np.diff(np.asarray(metadata["ts"], float))) / STEP_SECONDS - 1) < 0.05:
            raise ValueError(f"its frames are not {STEP_SECONDS} s apart")
        dataset = str(metadata.get("dataset"))
        tracks, origin, ids = read_tracks(data["tracks"], frames)
        if (ego := str(metadata.get("sdc_id"))) in ids:
            converters.fix_ego_size(dataset, tracks.bodies[:, ids.index(ego)])
        features = _polylines(converters.join_edges(dataset, data["map_features"]), origin)
        lights, stops = read_lights(data["dynamic_map_states"], frames, origin)
        lines, lanes = read_lines(features), read_lanes(features, converters.fix_stops(dataset, features, stops))
        converters.mark_edges(dataset, lines, lanes)
        to_predict = set(map(str, metadata.get("tracks_to_predict") or ()))
        vehicles = tuple(_vehicle(tracks, track, ids[track], ego, to_predict) for track in tracks.moving.tolist())
        radius = float(np.hypot(tracks.bodies["half_length"], tracks.bodies["half_width"]).max(initial=0))
        scenario = str(metadata.get("scenario_id") or data.get("id") or "")
        info = SceneInfo(path.name, scenario, frames, len(ids), lights.shape[1], radius, vehicles)
        return Scene(tracks, lines, lanes, lights, features, origin, info)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not a usable scene: {cause}; convert it again with ScenarioNet") from None


def _vehicle(tracks: Tracks, track: int, name: str, ego: str, to_predict: set[str]) -> Vehicle:
    path = tracks.path(track)
    distance = float(np.hypot(np.diff(path["x"]), np.diff(path["y"])).sum())
    return Vehicle(track, name, distance, round((len(path) - 1) * STEP_SECONDS, 1), name == ego, name in to_predict)


def _polylines(features: dict[Any, Any], origin: np.ndarray) -> dict[str, dict[str, Any]]:
    found = {}
    for name, feature in features.items():
        points = np.asarray(feature.get("polyline", ()), float)
        if points.ndim == 2 and len(points) > 1:
            points = points[:, :2] - origin
            if not (np.abs(points) < MAX_COORDINATE).all():
                raise ValueError(
                    f"its map feature {name} has a NaN, or is over {MAX_COORDINATE:,.0f} m from the traffic"
                )
            exits = [str(lane) for lane in np.ravel(feature.get("exit_lanes", ()))]
            found[str(name)] = {"type": str(feature.get("type")), "polyline": points, "exit_lanes": exits}
            if feature.get("is_block"):
                found[str(name)]["is_block"] = True
    return found
