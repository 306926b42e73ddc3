"""A ScenarioNet data set: an index, and scenes that load when they are needed."""

import os
from collections.abc import Iterator
from functools import lru_cache, partial
from numbers import Integral
from pathlib import Path
from typing import Any

from parenv.envs.scenes.scene import Scene, read_scene
from parenv.envs.scenes.unpickle import read_pickle

SUMMARY, MAPPING = "dataset_summary.pkl", "dataset_mapping.pkl"


class SceneSet:
    """The scenes of a ScenarioNet data set, in order of file name.

    Opening it reads only the index. Indexing or iterating reads a scene, and raises `ValueError` if it is not usable.

    Args:
        folder: The folder that holds `dataset_summary.pkl`.
        scene_range: Take only the scenes from the first index up to the second.
        cache_size: The number of scenes to keep in memory.

    Attributes:
        most_movers: No scene has more moving vehicles than this. It is None if the index does not count them.

    Raises:
        FileNotFoundError: The folder has no index.
        ValueError: The index is damaged, or `scene_range` is outside it.
    """

    def __init__(
        self, folder: str | os.PathLike[str], scene_range: tuple[int, int] | None = None, cache_size: int = 1
    ) -> None:
        self.folder = folder = Path(folder)
        if not (folder / SUMMARY).is_file():
            raise FileNotFoundError(f"there is no {folder / SUMMARY}; {_folder_hint(folder)}")
        summary = read_pickle(folder / SUMMARY)
        folders = read_pickle(folder / MAPPING) if (folder / MAPPING).exists() else {}
        if not all(isinstance(each, str) for each in folders.values()):
            raise ValueError(f"{folder / MAPPING} does not give each scene a folder; copy it again")
        if not summary or not all(isinstance(name, str) for name in summary):
            raise ValueError(f"{folder / SUMMARY} lists no scene files; give a ScenarioNet data set that has some")
        names = sorted(summary)[_slice(scene_range, len(summary))]
        self._files = [os.path.join(folders.get(name, ""), name) for name in names]
        counts = [_moving_vehicles(summary[name]) for name in names]
        self.most_movers = None if None in counts else max(filter(None, counts), default=1)
        self._read = lru_cache(cache_size)(partial(read_scene, folder.absolute()))

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> Scene:
        return self._read(self._files[index])

    def __iter__(self) -> Iterator[Scene]:
        return map(self._read, self._files)


def _folder_hint(folder: Path) -> str:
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
        objects = summary["object_summary"].values()
        count = sum(each["type"] == "VEHICLE" and each.get("moving_distance", 2) > 1 for each in objects)
    except (LookupError, TypeError, AttributeError):
        return None
    return count if objects else None
