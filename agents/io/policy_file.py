"""The policy file: weights, and a description from which their networks can be built again."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from parenv.agents.config import AgentConfig
from parenv.agents.data.mapping import PolicyMapping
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
    mapping: PolicyMapping | None = None
    frozen: dict[str, "Description"] = field(default_factory=dict)
    """The policies that played beside it and did not learn. Each has one model."""
    has_masks: bool | None = None

    @property
    def any_own_network(self) -> str | None:
        """The `own_network` of this policy, or else of one of its frozen ones."""
        return next((each.own_network for each in (self, *self.frozen.values()) if each.own_network), None)

    @property
    def env_groups(self) -> dict[str, Spaces]:
        """The spaces of the env's own groups, which a mapping may have divided among several policies."""
        frozen = {name: next(iter(each.groups.values()))._replace(state=None) for name, each in self.frozen.items()}
        if self.mapping is None:
            return self.groups | frozen
        return {self.mapping.places[name].group: spaces for name, spaces in (frozen | self.groups).items()}

    def metadata(self) -> dict[str, str]:
        """Return the file's metadata."""
        return {HEADER: json.dumps({"version": FORMAT_VERSION} | self._to_json())}

    def _to_json(self) -> dict[str, Any]:
        groups = {
            name: [space_json.to_json(space) for space in spaces if space is not None]
            for name, spaces in self.groups.items()
        }
        return {
            "agent": self.algorithm,
            "model": self.model_owner,
            "config": self.config.to_dict(),
            "groups": groups,
            "own_network": self.own_network,
            "mapping": self.mapping and self.mapping.by_group,
            "frozen": {name: each._to_json() for name, each in self.frozen.items()},
            "has_masks": self.has_masks,
        }

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], path: Path) -> Self:
        """Read the metadata of a file of any version. An algorithm that is not imported gets a generic config."""
        header = json.loads(metadata[HEADER])
        check_version(path, header["version"], FORMAT_VERSION)
        check_has_checksum(metadata, required=header["version"] >= 4)
        return cls._from_json(header)

    @classmethod
    def _from_json(cls, header: dict[str, Any]) -> Self:
        groups = {name: Spaces(*map(space_json.from_json, parts)) for name, parts in header["groups"].items()}
        name = header["agent"]
        config = (ALGORITHMS[name].config_class if name in ALGORITHMS else AgentConfig).from_dict(header["config"])
        mapping = PolicyMapping(header["mapping"]) if header.get("mapping") else None
        frozen: dict[str, Description] = {key: cls._from_json(each) for key, each in header.get("frozen", {}).items()}
        own = name, header.get("model", name), config, groups, header["own_network"]
        return cls(*own, mapping, frozen, header.get("has_masks"))

    def check_spaces(self, groups: Mapping[str, Spaces], source: object, ordered: bool = False) -> None:
        """Raise `ValueError` unless the policy suits an env with these groups.

        With `ordered`, its weights must also suit a model that is built for that env's order of keys.
        """
        hint = "use the env that it was trained on, with the same options"
        own = self.env_groups
        if len(groups) == len(own) == 1:
            own = dict(zip(groups, own.values(), strict=True))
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
