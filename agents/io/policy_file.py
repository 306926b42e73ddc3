"""The policy file: weights, and a description from which their networks can be built again."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from torch import Tensor

from parenv.agents.c51.model import QNetwork
from parenv.agents.config import AgentConfig, C51Config, GAILConfig, PPOConfig
from parenv.agents.io import space_json, tensor_file
from parenv.agents.io.errors import check_version
from parenv.agents.nets.ntuple import NTupleModel
from parenv.agents.nets.torsos import Network
from parenv.agents.ppo.model import ActorCritic, Model, Spaces

FILE_NAME, CHECKPOINT_NAME = "policy.safetensors", "latest.safetensors"
FORMAT_VERSION = 3
HEADER = "parenv"
STATE = "state"
"""Begins the names of a checkpoint's tensors that are not the policy's."""


class _Kind(NamedTuple):
    config: type[AgentConfig]
    model: Callable[[Spaces, Any, Network | None], Model | QNetwork]


def _actor_critic(spaces: Spaces, config: PPOConfig, network: Network | None) -> Model:
    if config.net == "afterstates" and network is None:
        return NTupleModel(spaces, config)
    return ActorCritic(spaces, config, network)


KINDS = {
    "ppo": _Kind(PPOConfig, _actor_critic),
    "c51": _Kind(C51Config, QNetwork),
    "gail": _Kind(GAILConfig, _actor_critic),
}


@dataclass(frozen=True)
class Description:
    config: AgentConfig
    groups: dict[str, Spaces]
    own_network: str | None

    def metadata(self) -> dict[str, str]:
        groups = {
            name: [space_json.to_json(space) for space in spaces if space is not None]
            for name, spaces in self.groups.items()
        }
        header = {"version": FORMAT_VERSION, "agent": self.config.AGENT.lower(), "config": asdict(self.config)}
        header |= {"groups": groups, "own_network": self.own_network}
        return {HEADER: json.dumps(header, default=lambda number: number.item())}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], path: Path) -> Self:
        header = json.loads(metadata[HEADER])
        check_version(path, header["version"], FORMAT_VERSION)
        groups = {name: Spaces(*map(space_json.from_json, parts)) for name, parts in header["groups"].items()}
        return cls(KINDS[header["agent"]].config(**header["config"]), groups, header["own_network"])

    def check_spaces(self, groups: Mapping[str, Spaces], source: object) -> None:
        trained, given = ([space for spaces in side.values() for space in spaces[:2]] for side in (self.groups, groups))
        if len(trained) != len(given) or not all(map(space_json.same, trained, given)):
            raise ValueError(
                f"{source} was trained on the spaces {trained}, but this env has {given}; "
                "use the env that it was trained on, with the same options"
            )


def write_policy(path: Path, description: Description, weights: Mapping[str, Tensor]) -> None:
    tensor_file.write(path, unshared(weights), description.metadata())


def unshared(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A network may use one tensor under two names, and a file cannot."""
    return {name: tensor.clone() for name, tensor in weights.items()}


def only_weights(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in tensors.items() if not name.startswith(STATE)}
