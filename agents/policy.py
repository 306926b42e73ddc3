"""A trained policy: acting with it, saving it and loading it."""

import json
import os
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from parenv.agents import space_json
from parenv.agents.config import C51Config, Config, GAILConfig, PPOConfig
from parenv.agents.device import pick_device
from parenv.agents.encoding import leaves, to_tensors
from parenv.agents.files import write_whole
from parenv.agents.masks import legal_actions
from parenv.agents.model import ActorCritic, Spaces
from parenv.agents.networks import Network
from parenv.agents.qnetwork import QNetwork

FILE_NAME = "policy.safetensors"
FORMAT_VERSION = 2


class _Kind(NamedTuple):
    config: type[Config]
    model: Callable[[Spaces, Any, Network | None], ActorCritic | QNetwork]


KINDS = {
    "ppo": _Kind(PPOConfig, ActorCritic),
    "c51": _Kind(C51Config, QNetwork),
    "gail": _Kind(GAILConfig, ActorCritic),
}


class Policy(nn.Module):
    """A network for each group of agents, with its normalisers. Get one from an agent's `policy`, or from `load`."""

    def __init__(self, groups: Mapping[str, Spaces], config: Config, network: Network | None) -> None:
        super().__init__()
        if isinstance(network, nn.Module) and len(groups) > 1:
            raise ValueError(f"{list(groups)} each need a network; pass a function that makes one from a space")
        self.config, self.names = config, list(groups)
        self._agent = config.AGENT.lower()
        self.models = nn.ModuleList(KINDS[self._agent].model(spaces, config, network) for spaces in groups.values())
        self._own_network = None if network is None else "module" if isinstance(network, nn.Module) else "function"
        self.eval()

    def by_group(self) -> dict[str, Any]:
        return dict(zip(self.names, self.models, strict=True))

    @torch.no_grad()
    def act(self, obs: Any, action_mask: Any = None) -> Any:
        """Greedy NumPy actions for a batch of raw observations. With several groups, all three are by group."""
        return self._for_each_group(_act, obs, action_mask)

    @torch.no_grad()
    def return_distributions(self, obs: Any) -> tuple[np.ndarray, Any]:
        """A C51 policy's support [atoms], and the probabilities that it gives those returns [batch, actions, atoms]."""
        if not isinstance(model := self.models[0], QNetwork):
            raise TypeError(f"only C51 predicts distributions of returns, and this policy is {self.config.AGENT}'s")
        return model.support.cpu().numpy().copy(), self._for_each_group(_distributions, obs, None)

    def _for_each_group(self, function: Callable[[Any, Any, Any], np.ndarray], obs: Any, masks: Any) -> Any:
        models = self.by_group()
        if len(models) == 1:
            return function(models[self.names[0]], obs, masks)
        if not isinstance(obs, Mapping) or not obs.keys() <= models.keys():
            raise ValueError(f"this policy takes a dictionary with a batch of observations for any of {self.names}")
        return {name: function(models[name], batch, (masks or {}).get(name)) for name, batch in obs.items()}

    def save(self, run_dir: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write `policy.safetensors` in `run_dir`, whole or not at all, and return its path."""
        path = Path(run_dir) / FILE_NAME
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists; choose another folder, or pass overwrite=True")
        groups = {
            name: [space_json.to_json(space) for space in model.spaces if space is not None]
            for name, model in self.by_group().items()
        }
        header = {"version": FORMAT_VERSION, "agent": self._agent, "config": asdict(self.config), "groups": groups}
        text = json.dumps(header | {"own_network": self._own_network}, default=lambda number: number.item())
        tensors = {name: tensor.cpu().clone().contiguous() for name, tensor in self.state_dict().items()}
        write_whole(path, safetensors.torch.save(tensors, {"parenv": text}))
        return path


def load(run_dir: str | os.PathLike[str], *, device: str = "cpu", network: Network | None = None) -> Policy:
    """Open the policy that was saved in `run_dir`. No code is run from it: if you trained your own network, pass it."""
    target = pick_device(device)
    path = Path(run_dir) if Path(run_dir).is_file() else Path(run_dir) / FILE_NAME
    if not path.is_file():
        raise FileNotFoundError(f"there is no {path}; give the folder that training saved its policy in")
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["parenv"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        newer = header["version"] > FORMAT_VERSION
        if not newer:
            config, own_network = KINDS[header["agent"]].config(**header["config"]), header["own_network"]
            groups = {name: Spaces(*map(space_json.from_json, parts)) for name, parts in header["groups"].items()}
    except (SafetensorError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(
            f"{path} is damaged, or is not a parenv policy ({error!r}); restore it or train again"
        ) from None
    if newer:
        raise ValueError(f"{path} has format version {header['version']}, which is newer than this parenv; upgrade it")
    if (own_network is None) != (network is None):
        cure = (
            f"your own network; pass that {own_network} as network="
            if own_network
            else "a built-in network; drop network="
        )
        raise ValueError(f"{path} was trained with {cure}")
    with torch.random.fork_rng([]):
        policy = Policy(groups, config, deepcopy(network) if isinstance(network, nn.Module) else network)
    try:
        policy.load_state_dict(tensors)
    except RuntimeError as error:
        cure = f"pass the {own_network} that it was trained with" if own_network else "the file is damaged"
        raise ValueError(f"the weights in {path} do not fit the network; {cure}. {error}") from None
    return policy.to(target)


def _act(model: ActorCritic | QNetwork, observations: Any, masks: Any) -> np.ndarray:
    inputs = _inputs(model, observations)
    if not (count := len(inputs[0])):
        return model.head.to_env(np.zeros((0, model.head.choice_size), np.int64))
    legal = torch.from_numpy(legal_actions(masks, observations, count, model.mask_width)).to(inputs[0].device)
    return model.head.to_env(model.greedy(inputs, legal).cpu().numpy())


def _distributions(model: QNetwork, observations: Any, masks: None) -> np.ndarray:
    return model(_inputs(model, observations)).softmax(dim=2).cpu().numpy()


def _inputs(model: ActorCritic | QNetwork, observations: Any) -> list[torch.Tensor]:
    space = model.spaces.observation
    try:
        shapes = [(leaf.shape, np.shape(part)) for leaf, part in leaves(space, observations)]
    except (LookupError, TypeError):
        raise ValueError(f"act takes a batch of observations from {space}") from None
    for wanted, given in shapes:
        if not given or given != (*shapes[0][1][:1], *(wanted or ())):
            cure = "for one observation, add a first axis"
            raise ValueError(f"act takes a batch of observations of shape {wanted}, but got the shape {given}; {cure}")
    return to_tensors(space, observations, next(model.parameters()).device)
