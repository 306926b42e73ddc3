"""The policy file: weights, and a description from which their networks can be built again."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from torch import Tensor

from parenv.agents.config import AgentConfig
from parenv.agents.io import space_json
from parenv.agents.io.errors import check_version
from parenv.agents.io.tensor_file import check_has_checksum
from parenv.agents.registry import ALGORITHMS
from parenv.agents.spaces import Spaces

FILE_NAME, CHECKPOINT_NAME = "policy.safetensors", "latest.safetensors"
FORMAT_VERSION = 4
HEADER = "parenv"
STATE = "state"
"""In a checkpoint, the names of the tensors that are not the policy's begin with this."""


@dataclass(frozen=True)
class Description:
    """The header of a policy file, from which its models can be built again."""

    algorithm: str
    model_owner: str
    """The algorithm whose `build_model` it uses. If that is one of parenv's, the file opens without the user's code."""
    config: AgentConfig
    groups: dict[str, Spaces]
    own_network: str | None
    """How the user's own network was given, if there was one: as a "module" or a "function"."""

    def metadata(self) -> dict[str, str]:
        """Return the file's metadata."""
        groups = {
            name: [space_json.to_json(space) for space in spaces if space is not None]
            for name, spaces in self.groups.items()
        }
        header = {"version": FORMAT_VERSION, "agent": self.algorithm, "model": self.model_owner}
        return {
            HEADER: json.dumps(
                header | {"config": self.config.to_dict(), "groups": groups, "own_network": self.own_network}
            )
        }

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], path: Path) -> Self:
        """Read the metadata of a file of any version. An algorithm that is not imported gets a generic config."""
        header = json.loads(metadata[HEADER])
        check_version(path, header["version"], FORMAT_VERSION)
        check_has_checksum(metadata, required=header["version"] >= 4)
        groups = {name: Spaces(*map(space_json.from_json, parts)) for name, parts in header["groups"].items()}
        name = header["agent"]
        config = (ALGORITHMS[name].config_class if name in ALGORITHMS else AgentConfig).from_dict(header["config"])
        return cls(name, header.get("model", name), config, groups, header["own_network"])

    def check_spaces(self, groups: Mapping[str, Spaces], source: object, ordered: bool = False) -> None:
        """Raise `ValueError` unless the policy suits an env with these groups.

        With `ordered`, its weights must also suit a model that is built for that env's order of keys.
        """
        hint = "use the env that it was trained on, with the same options"
        own = (
            dict(zip(groups, self.groups.values(), strict=True))
            if len(groups) == len(self.groups) == 1
            else self.groups
        )
        if own.keys() != groups.keys():
            raise ValueError(f"{source} has the groups {list(own)}, but this env has {list(groups)}; {hint}")
        for name, given in groups.items():
            for kind, trained, ours in zip(Spaces._fields, own[name], given, strict=True):
                if (
                    trained is not None
                    and ours is not None
                    and (found := space_json.difference(trained, ours, ordered))
                ):
                    raise ValueError(
                        f"{source} was trained on the {kind} {found[0]}, but this env has {found[1]}; {hint}"
                    )


def only_weights(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in tensors.items() if not name.startswith(STATE)}
