"""A ScenarioNet data set: an index, and scenes that load when they are needed."""

import os
from functools import lru_cache, partial
from numbers import Integral
from pathlib import Path
from typing import Any

from parenv.envs.scenes.scene import Scene, read_scene
from parenv.envs.scenes.unpickle import read_pickle

SUMMARY, MAPPING = "dataset_summary.pkl", "dataset_mapping.pkl"


class SceneSet:
    """The scenes in order of file name, or those from the first to before the second of `scene_range`."""

    def __init__(
        self, folder: str | os.PathLike[str], scene_range: tuple[int, int] | None = None, cache_size: int = 1
    ) -> None:
        self.folder = folder = Path(folder)
        if not (folder / SUMMARY).is_file():
            raise FileNotFoundError(f"there is no {folder / SUMMARY}; {_where_to_look(folder)}")
        summary = read_pickle(folder / SUMMARY)
        places = read_pickle(folder / MAPPING) if (folder / MAPPING).exists() else {}
        if not all(isinstance(place, str) for place in places.values()):
            raise ValueError(f"{folder / MAPPING} does not give each scene a folder; copy it again")
        if not summary or not all(isinstance(name, str) for name in summary):
            raise ValueError(f"{folder / SUMMARY} lists no scene files; give a ScenarioNet data set that has some")
        names = sorted(summary)[_slice(scene_range, len(summary))]
        self._files = [os.path.join(places.get(name, ""), name) for name in names]
        counts = [_moving_vehicles(summary[name]) for name in names]
        self.most_movers = None if None in counts else max(filter(None, counts), default=1)
        """No scene has more moving vehicles, if the index says."""
        self._read = lru_cache(cache_size)(partial(read_scene, folder))

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> Scene:
        return self._read(self._files[index])


def _where_to_look(folder: Path) -> str:
    inner = sorted(path.parent for path in folder.glob(f"*/{SUMMARY}"))
    return f"give one data set's folder, such as {inner[0]}" if inner else "give the folder of a ScenarioNet data set"


def _slice(scene_range: Any, count: int) -> slice:
    match scene_range:
        case None:
            return slice(None)
        case range():  # which the next pattern would take apart as its members
            if scene_range.step == 1:
                return _slice((scene_range.start, scene_range.stop), count)
        case [Integral() as start, Integral() as stop] if 0 <= int(start) < int(stop) <= count:
            return slice(start, stop)
    raise ValueError(f"scene_range must be (start, stop) within the {count:,} scenes, not {scene_range!r}")


def _moving_vehicles(summary: Any) -> int | None:
    try:
        things = summary["object_summary"].values()
        count = sum(thing["type"] == "VEHICLE" and thing.get("moving_distance", 2) > 1 for thing in things)
    except (LookupError, TypeError, AttributeError):
        return None
    return count if things else None
