"""One scene, as arrays."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from parenv.envs.scenes.roads import read_lanes, read_lights, read_lines
from parenv.envs.scenes.tracks import Tracks, read_tracks
from parenv.envs.scenes.unpickle import read_pickle
from parenv.envs.traffic.grid import IndexedShapes
from parenv.envs.traffic.records import MAX_COORDINATE, STEP_SECONDS


class Scene(NamedTuple):
    """One logged scene. It is moved to the origin, since Bullet's numbers are too coarse for a city's coordinates.

    Attributes:
        lights: [frames, lights], each light's colour.
        features: Each line's and lane's "type" and "polyline", as MetaDrive takes them.
    """

    tracks: Tracks
    lines: IndexedShapes
    lanes: IndexedShapes
    lights: np.ndarray
    features: dict[Any, dict[str, Any]]


def read_scene(folder: Path, name: str) -> Scene:
    """Read one scene's file, or raise `ValueError` with the reason that it is not usable."""
    data = read_pickle(path := folder / name)
    try:
        frames, times = int(data["length"]), np.asarray(data["metadata"]["ts"], float)
        if frames < 2:
            raise ValueError("it has fewer than two frames")
        if not abs(np.median(np.diff(times)) / STEP_SECONDS - 1) < 0.05:
            raise ValueError(f"its frames are not {STEP_SECONDS} s apart")
        tracks, origin = read_tracks(data["tracks"], frames)
        features = _polylines(data["map_features"], origin)
        lights, stops = read_lights(data["dynamic_map_states"], frames, origin)
        return Scene(tracks, read_lines(features), read_lanes(features, stops), lights, features)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not a usable scene: {cause}; convert it again with ScenarioNet") from None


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
    return found
