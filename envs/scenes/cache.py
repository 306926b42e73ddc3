"""Keeps each converted scene on disk, so that it is converted once. The files hold only arrays and JSON.

A scene has two: NAME.npz with its arrays, and NAME.json with its `SceneInfo`. NAME is a hash of its file's real path,
so links to one file share them. Each holds a *stamp* of the format's version and of that file's size and time. One that
is missing, damaged or has another stamp is made again.
"""

import hashlib
import json
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from parenv.envs.scenes.records import LANE_PIECE
from parenv.envs.scenes.scene import Scene, SceneInfo, Vehicle, read_scene
from parenv.envs.scenes.tracks import Tracks
from parenv.envs.traffic.grid import Grid, IndexedShapes
from parenv.envs.traffic.records import BODY, RECTANGLE
from parenv.files import replacing, write_atomically

FORMAT_VERSION = 1
"""Raise this whenever a scene would be converted differently."""


def cache_folder() -> Path:
    """Return the folder of converted scenes, which is under `PARENV_CACHE` if that is set."""
    return Path(os.environ.get("PARENV_CACHE") or user_cache_path("parenv", appauthor=False)) / "scenes"


def load_info(path: Path) -> SceneInfo:
    """Return what is known of the scene at `path`, which is converted if it has not been."""
    return _stored_info(path) or _convert(path, *_locate(path)).info


def is_converted(path: Path) -> bool:
    """Tell whether the cache has the scene at `path` as it is now."""
    return _stored_info(path) is not None


def load_scene(path: Path, with_features: bool = True) -> Scene:
    """Return the scene at `path`, which is converted if it has not been. Its `features` take half of the time."""
    stem, stamp = _locate(path)
    try:
        with stem.with_suffix(".npz").open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            info = _info(json.loads(arrays["info"].tobytes()), stamp, path)
            tracks = Tracks(*(arrays[f"tracks/{field}"] for field in Tracks._fields))
            tracks = tracks._replace(bodies=tracks.bodies.view(BODY))  # A file does not say that records are aligned.
            features = _features(arrays) if with_features else {}
            shapes = _shapes(arrays, "lines", RECTANGLE), _shapes(arrays, "lanes", LANE_PIECE)
            return Scene(tracks, *shapes, arrays["lights"], features, arrays["origin"], info)
    except MemoryError:
        raise
    except Exception:  # Damaged bytes can raise anything.
        return _convert(path, stem, stamp)


def _stored_info(path: Path) -> SceneInfo | None:
    try:
        stem, stamp = _locate(path)
        return _info(json.loads(stem.with_suffix(".json").read_bytes()), stamp, path)
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _locate(path: Path) -> tuple[Path, list[int]]:
    try:
        status = path.stat()
    except FileNotFoundError:
        raise FileNotFoundError(f"{path} is missing; copy the whole data set again") from None
    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:32]
    return cache_folder() / name, [FORMAT_VERSION, status.st_size, status.st_mtime_ns]


def _info(stored: dict[str, Any], stamp: list[int], path: Path) -> SceneInfo:
    if stored["stamp"] != stamp:
        raise ValueError("the scene's file has changed")
    info = SceneInfo(*stored["info"])
    return info._replace(name=path.name, id=info.id or path.name, vehicles=tuple(Vehicle(*v) for v in info.vehicles))


def _convert(path: Path, stem: Path, stamp: list[int]) -> Scene:
    scene = read_scene(path)
    stored = {"stamp": stamp, "info": scene.info}
    text = json.dumps(stored).encode()
    arrays = {f"tracks/{field}": array for field, array in scene.tracks._asdict().items()}
    for name, (pieces, grid) in (("lines", scene.lines), ("lanes", scene.lanes)):
        arrays |= {name: pieces, f"{name}/box": np.array(grid[:4]), f"{name}/starts": grid.starts}
        arrays[f"{name}/items"] = grid.items
    listed = [(name, each["type"], each["exit_lanes"], len(each["polyline"])) for name, each in scene.features.items()]
    arrays["points"] = np.vstack([np.zeros((0, 2)), *(each["polyline"] for each in scene.features.values())])
    arrays["features"], arrays["info"] = (np.frombuffer(each, np.uint8) for each in (json.dumps(listed).encode(), text))
    try:
        with replacing(stem.with_suffix(".npz")) as temporary:
            np.savez(temporary, lights=scene.lights, origin=scene.origin, **arrays)
        write_atomically(stem.with_suffix(".json"), text)
    except OSError:
        hint = "free some space there, or set PARENV_CACHE to a folder that you can write to"
        warnings.warn(f"{stem.parent} cannot be written, so scenes are converted at every use; {hint}", stacklevel=1)
    return scene._replace(info=_info(stored, stamp, path))


def _shapes(arrays: Any, name: str, dtype: np.dtype) -> IndexedShapes:
    x, y, columns, rows = arrays[f"{name}/box"].tolist()
    grid = Grid(float(x), float(y), int(columns), int(rows), arrays[f"{name}/starts"], arrays[f"{name}/items"])
    return IndexedShapes(arrays[name].view(dtype), grid)


def _features(arrays: Any) -> dict[str, dict[str, Any]]:
    listed = json.loads(arrays["features"].tobytes())
    polylines = np.split(arrays["points"], np.cumsum([length for *_, length in listed], dtype=int))
    return {
        name: {"type": kind, "polyline": points, "exit_lanes": exits}
        for (name, kind, exits, _), points in zip(listed, polylines, strict=False)
    }
