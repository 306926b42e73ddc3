"""The options that choose a data set's scenes, and the vehicles that drive in them."""

import hashlib
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Literal, get_args

from parenv.envs.scenes.scene import SceneInfo, Vehicle
from parenv.envs.traffic.options import check_number
from parenv.options import check_choice

Drivers = Literal["moving", "ego", "tracks_to_predict"]
Split = Literal["train", "test"]


@dataclass(frozen=True, kw_only=True)
class Selection:
    """A scene is used if it passes all the options that are given, and so is a vehicle.

    Attributes:
        scene_range: The scenes from the first index up to the second, in order of file name.
        scene_list: Names of files or ids of scenarios, or the path of a text file with one on each line.
        scene_filter: A function that tells from a scene's `SceneInfo` whether to use it.
        split: "train" or "test". A scenario's side depends only on its id and on `split_seed`, so none is on both.
        test_fraction: The probability that a scenario is on the test side.
        split_seed: The seed of that split.
        skip_damaged: Leave out the scenes that cannot be read, with a warning that names them.
        drivers: The moving vehicles that are agents: all, the ego car alone, or those in `tracks_to_predict`.
        min_distance: The fewest metres that a driver's log travels.
        min_seconds: The shortest time that a driver's log lasts.
    """

    scene_range: tuple[int, int] | None = None
    scene_list: Sequence[str] | str | os.PathLike[str] | None = None
    scene_filter: Callable[[SceneInfo], bool] | None = None
    split: Split | None = None
    test_fraction: float = 0.2
    split_seed: int = 0
    skip_damaged: bool = False
    drivers: Drivers = "moving"
    min_distance: float = 0.0
    min_seconds: float = 0.0

    def __post_init__(self) -> None:
        check_choice("split", self.split, [None, *get_args(Split)])
        check_choice("drivers", self.drivers, get_args(Drivers))
        check_choice("skip_damaged", self.skip_damaged, [False, True])
        check_number("test_fraction", self.test_fraction, 0, 1)
        check_number("min_distance", self.min_distance, 0, math.inf)
        check_number("min_seconds", self.min_seconds, 0, math.inf)
        if not isinstance(self.split_seed, Integral):
            raise ValueError(f"split_seed must be a whole number, not {self.split_seed!r}")
        if not (self.scene_filter is None or callable(self.scene_filter)):
            raise TypeError(f"scene_filter is a function of a scene's SceneInfo, not {self.scene_filter!r:.80}")

    @property
    def takes_all_movers(self) -> bool:
        """Whether every moving vehicle is a driver."""
        return (self.drivers, self.min_distance, self.min_seconds) == ("moving", 0, 0)

    def listed(self) -> list[str] | None:
        """Return the names or ids of `scene_list`, if there is one."""
        if self.scene_list is None:
            return None
        if not isinstance(self.scene_list, str | os.PathLike):
            return [str(each) for each in self.scene_list]
        try:
            lines = Path(self.scene_list).read_text("utf-8-sig").splitlines()
        except FileNotFoundError:
            hint = "give a list of names, or a text file with one on each line"
            raise FileNotFoundError(f"there is no scene_list file {self.scene_list}; {hint}") from None
        except UnicodeDecodeError:
            raise ValueError(f"{self.scene_list} is not UTF-8 text; save it as that") from None
        return [line.strip() for line in lines if line.strip()]

    def keeps(self, info: SceneInfo) -> bool:
        """Tell whether a scene is on the wanted side of the split, and passes the filter."""
        digest = hashlib.sha256(f"{int(self.split_seed)}/{info.id}".encode(errors="surrogatepass")).digest()
        side = "test" if int.from_bytes(digest[:4]) < self.test_fraction * 2**32 else "train"
        return self.split in (None, side) and (self.scene_filter is None or bool(self.scene_filter(info)))

    def drives(self, vehicle: Vehicle) -> bool:
        """Tell whether a moving vehicle is a driver."""
        has_role = {"moving": True, "ego": vehicle.is_ego, "tracks_to_predict": vehicle.to_predict}[self.drivers]
        return has_role and vehicle.distance >= self.min_distance and vehicle.seconds >= self.min_seconds
