"""A data set of scenes, which are converted and read when they are needed."""

import os
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from parenv.envs.scenes.cache import load_info, load_scene
from parenv.envs.scenes.scene import Scene, SceneInfo
from parenv.envs.scenes.selection import Selection
from parenv.envs.scenes.unpickle import read_pickle
from parenv.envs.traffic.options import check_names, field_names
from parenv.options import suggestion

SUMMARY, MAPPING = "dataset_summary.pkl", "dataset_mapping.pkl"


class SceneSet:
    """The scenes of a data set in ScenarioNet's format, in order of file name.

    Indexing or iterating reads a scene, and raises `ValueError` if it is not usable. Opening a set reads no scene,
    unless its options depend on what the scenes hold.

    Args:
        folder: The folder that holds `dataset_summary.pkl`, or else the scenes' own .pkl files.
        scene_range: Take only the scenes from the first index up to the second.
        cache_size: The number of scenes to keep in memory.
        **options: The other options that choose scenes and drivers, which the driving envs take too.

    Attributes:
        paths: Each scene's file.

    Raises:
        FileNotFoundError: The folder has no scenes.
        ValueError: The index is damaged, or the options leave no scene.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        scene_range: tuple[int, int] | None = None,
        cache_size: int = 1,
        **options: Any,
    ) -> None:
        check_names(options, field_names(Selection), "a SceneSet has")
        self.folder = Path(folder)
        self._selection = selection = Selection(scene_range=scene_range, **options)
        self._cache_size = cache_size
        self._recent: dict[int, Scene] = {}
        counts = _index(self.folder)
        self.paths = list(counts)[_slice(scene_range, len(counts))]
        listed = selection.listed()
        if listed is not None and set(listed) <= {path.name for path in self.paths}:
            wanted, listed = set(listed), None
            self.paths = [path for path in self.paths if path.name in wanted]
        if listed is not None or selection.split or selection.scene_filter or selection.skip_damaged:
            self._choose_by_content(listed)
        if not self.paths:
            raise ValueError(f"the options leave none of the {len(counts):,} scenes of {folder}; widen them")
        self._counts = [counts[path] for path in self.paths]
        self._selection = replace(selection, scene_filter=None)  # It need not be picklable.

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Scene:
        scene = self._recent.pop(index, None) or self.read(index)
        self._recent = dict([*self._recent.items(), (index, scene)][-self._cache_size :]) if self._cache_size else {}
        return scene

    def __iter__(self) -> Iterator[Scene]:
        return map(self.__getitem__, range(len(self)))

    def read(self, index: int, with_features: bool = True) -> Scene:
        """Read a scene, and do not keep it. Only MetaDrive's own sensors need its `features`."""
        scene = load_scene(self.paths[index], with_features)
        info = self._with_drivers(scene.info)
        drivers = np.array([vehicle.track for vehicle in info.vehicles], np.int64)
        return scene._replace(tracks=scene.tracks._replace(moving=drivers), info=info)

    def find(self, scene: int | str) -> int:
        """Return the number of a scene, given that or its file's name."""
        names = [path.name for path in self.paths]
        if scene in names:
            return names.index(str(scene))
        if str(scene).isdecimal() and int(scene) < len(names):
            return int(scene)
        raise ValueError(
            f"{scene!r} is neither a file's name nor a number below {len(names):,}; `parenv scenes` lists them"
        )

    @cached_property
    def infos(self) -> list[SceneInfo]:
        """What is known of each scene. This converts those that have not been, with a progress bar in a terminal."""
        return list(self._read_infos().values())

    @property
    def most_movers(self) -> int:
        """No scene has more drivers than this. It comes from the summary where it can, or else from `infos`."""
        if None in self._counts or not self._selection.takes_all_movers:
            return max(1, *(len(info.vehicles) for info in self.infos))
        return max(filter(None, self._counts), default=1)

    def _usable(self) -> list[int]:
        """Return the numbers of the scenes that have a driver, or raise `ValueError` if none has."""
        if numbers := [number for number, info in enumerate(self.infos) if info.vehicles]:
            return numbers
        raise ValueError(
            f"no vehicle moves in these scenes of {self.folder}, or none is among the drivers; give others"
        )

    def _choose_by_content(self, listed: list[str] | None) -> None:
        infos = self._read_infos()
        if listed is not None:
            known, wanted = {key for info in infos.values() for key in (info.name, info.id)}, set(listed)
            known |= {path.name for path in self.paths}  # A damaged one has had its warning.
            for name in (name for name in listed if name not in known):
                hint = suggestion(name, known) or "; `parenv scenes` lists them"
                raise ValueError(
                    f"scene_list has {name!r}, which is no name or id in these scenes of {self.folder}{hint}"
                )
            infos = {path: info for path, info in infos.items() if wanted & {info.name, info.id}}
        kept = {path: info for path, info in infos.items() if self._selection.keeps(info)}
        self.paths, self.infos = list(kept), list(kept.values())

    def _read_infos(self) -> dict[Path, SceneInfo]:
        infos, damaged = {}, []
        with tqdm(self.paths, "Converting scenes", unit="scene", delay=1, leave=False, disable=None) as paths:
            for path in paths:
                try:
                    infos[path] = self._with_drivers(load_info(path))
                except (ValueError, OSError) as error:
                    if not self._selection.skip_damaged:
                        raise type(error)(f"{error}, or leave it out with skip_damaged=True") from None
                    damaged.append(str(error))
        if damaged:
            warnings.warn("\n".join([f"{len(damaged):,} of the scenes are left out:", *damaged]), stacklevel=1)
        return infos

    def _with_drivers(self, info: SceneInfo) -> SceneInfo:
        return info._replace(vehicles=tuple(filter(self._selection.drives, info.vehicles)))


def _index(folder: Path) -> dict[Path, int | None]:
    """Return each scene's file in order of name, with an upper bound on its moving vehicles if the summary has one."""
    if not (folder / SUMMARY).is_file():
        # A name that starts with a dot is the system's own, as macOS leaves on other file systems.
        names = sorted(path.name for path in folder.glob("[!.]*.pkl") if path.name != MAPPING)
        if not names:
            raise FileNotFoundError(f"there is no .pkl scene in {folder}, and no {SUMMARY}; {_folder_hint(folder)}")
        return {folder.absolute() / name: None for name in names}
    summary = read_pickle(folder / SUMMARY)
    folders = read_pickle(folder / MAPPING) if (folder / MAPPING).exists() else {}
    if not all(isinstance(each, str) for each in folders.values()):
        raise ValueError(f"{folder / MAPPING} does not give each scene a folder; copy it again")
    if not summary or not all(isinstance(name, str) for name in summary):
        raise ValueError(f"{folder / SUMMARY} lists no scene files; give a ScenarioNet data set that has some")
    root = folder.absolute()
    return {root.joinpath(folders.get(name, ""), name): _moving_vehicles(summary[name]) for name in sorted(summary)}


def _folder_hint(folder: Path) -> str:
    inner = sorted(path.parent for path in folder.glob("*/*.pkl"))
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
