"""One scene, as arrays."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from parenv.envs.scenes.records import FARTHEST, STEP
from parenv.envs.scenes.roads import read_lanes, read_lights, read_lines
from parenv.envs.scenes.tracks import Tracks, read_tracks
from parenv.envs.scenes.unpickle import read_pickle
from parenv.envs.traffic.layout import Indexed


class Scene(NamedTuple):
    """It is moved to the origin, since Bullet's numbers are too coarse for a city's own coordinates."""

    tracks: Tracks
    lines: Indexed
    lanes: Indexed
    lights: np.ndarray
    """[frames, lights]: each one's colour."""
    features: dict[Any, dict[str, Any]]
    """Each line's and lane's "type" and "polyline", as MetaDrive takes them."""


def read_scene(folder: Path, name: str) -> Scene:
    data = read_pickle(path := folder / name)
    try:
        frames, times = int(data["length"]), np.asarray(data["metadata"]["ts"], float)
        if frames < 2:
            raise ValueError("it has fewer than two frames")
        if not abs(np.median(np.diff(times)) / STEP - 1) < 0.05:
            raise ValueError(f"its frames are not {STEP} s apart")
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
            if not (np.abs(points) < FARTHEST).all():
                raise ValueError(f"its map feature {name} has a NaN, or is over {FARTHEST:,.0f} m from the traffic")
            exits = [str(lane) for lane in np.ravel(feature.get("exit_lanes", ()))]
            found[str(name)] = {"type": str(feature.get("type")), "polyline": points, "exit_lanes": exits}
    return found
