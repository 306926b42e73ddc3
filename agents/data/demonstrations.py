"""An expert's recorded episodes, and the file that stores them."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import torch

from parenv.agents.data.trajectories import Trajectories
from parenv.agents.io import tensor_file
from parenv.agents.io.errors import check_unused, check_version, reading
from parenv.agents.io.space_json import difference, from_json, to_json
from parenv.selection import Group

FORMAT_VERSION = 2
HEADER = "parenv.demonstrations"


class Demonstrations:
    """Demonstrations hold an expert's episodes for each group of agents.

    Get them from `record`, `from_dataset`, `from_minari` or `Demonstrations.load`.
    """

    def __init__(self, groups: Mapping[str, Trajectories], source: str) -> None:
        self.groups = dict(groups)
        self._source = source
        self._file: Path | None = None

    def __repr__(self) -> str:
        returns = np.concatenate([group.returns for group in self.groups.values()])
        transitions = sum(len(group.rewards) for group in self.groups.values())
        counts = f"{len(returns):,} episodes, {transitions:,} transitions"
        return f"<Demonstrations: {counts}, mean return {returns.mean():,.2f}>"

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write one safetensors file, whole or not at all, and return its path."""
        path = Path(path)
        if not overwrite:
            check_unused(path)
        spaces = [
            [name, to_json(group.observation_space), to_json(group.action_space)] for name, group in self.groups.items()
        ]
        arrays = {
            f"{index}/{name}": torch.from_numpy(np.require(array, requirements=["C", "W"]))
            for index, group in enumerate(self.groups.values())
            for name, array in group.arrays().items()
        }
        header = json.dumps({"version": FORMAT_VERSION, "groups": spaces})
        tensor_file.write(path, arrays, {HEADER: header})
        return path

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote. No code is run from it."""
        if not Path(path).is_file():
            raise FileNotFoundError(f"{path} is not a file; give one that `parenv record` or Demonstrations.save wrote")
        with reading(Path(path), "parenv's demonstrations", "restore it or record again"):
            tensors, metadata = tensor_file.read(Path(path))
            header = json.loads(metadata[HEADER])
            check_version(Path(path), header["version"], FORMAT_VERSION)
            tensor_file.check_has_checksum(metadata, required=header["version"] >= 2)
            arrays = {name: tensor.numpy().copy() for name, tensor in tensors.items()}  # The copies let go of the file.
            groups = {
                name: Trajectories.from_arrays(from_json(obs_space), from_json(action_space), _of_group(arrays, index))
                for index, (name, obs_space, action_space) in enumerate(header["groups"])
            }
        loaded = cls(groups, str(path))
        loaded._file = Path(path).resolve()
        return loaded

    def for_groups(self, groups: Mapping[str, Group]) -> dict[str, Trajectories]:
        """Return the trajectories for each of an env's groups, or raise `ValueError` if their spaces differ.

        If the env and the demonstrations each have only one group, its name need not match.
        """
        own = self.groups
        if len(own) == len(groups) == 1:
            own = dict(zip(groups, own.values(), strict=True))
        hint = "record them in this env, with the same options"
        for name, group in groups.items():
            if name not in own:
                raise ValueError(f"{self._source} has the groups {list(own)}, and the env {list(groups)}; {hint}")
            for kind in ("observation", "action"):
                theirs, ours = (getattr(side, f"{kind}_space") for side in (own[name], group))
                if found := difference(theirs, ours):
                    raise ValueError(f"{self._source} has the {kind} {found[0]}, but the env has {found[1]}; {hint}")
        # The env's own space puts the parts of a Dict in the env's order.
        return {
            name: replace(own[name], observation_space=group.observation_space, action_space=group.action_space)
            for name, group in groups.items()
        }


def _of_group(arrays: Mapping[str, np.ndarray], index: int) -> dict[str, np.ndarray]:
    return {name.partition("/")[2]: array for name, array in arrays.items() if name.startswith(f"{index}/")}
