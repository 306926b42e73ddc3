"""A trained policy: acting with it, saving it and loading it."""

import os
from collections.abc import Callable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from parenv.agents.c51.model import QNetwork
from parenv.agents.config import AgentConfig
from parenv.agents.data.masks import legal_actions
from parenv.agents.device import pick_device
from parenv.agents.io import tensor_file
from parenv.agents.io.errors import reading
from parenv.agents.io.policy_file import CHECKPOINT_NAME, FILE_NAME, KINDS, Description, only_weights, write_policy
from parenv.agents.nets.encoders import leaves, to_tensors
from parenv.agents.nets.torsos import Network
from parenv.agents.ppo.model import Model, Spaces


class Policy(nn.Module):
    """A network for each group of agents, with its normalisers. Get one from an agent's `policy`, or from `load`."""

    def __init__(self, groups: Mapping[str, Spaces], config: AgentConfig, network: Network | None) -> None:
        super().__init__()
        if isinstance(network, nn.Module) and len(groups) > 1:
            raise ValueError(f"{list(groups)} each need a network; pass a function that makes one from a space")
        self.config, self.names = config, list(groups)
        build = KINDS[config.AGENT.lower()].model
        self.models = nn.ModuleList(build(spaces, config, network) for spaces in groups.values())
        own_network = None if network is None else "module" if isinstance(network, nn.Module) else "function"
        self._description = Description(config, dict(groups), own_network)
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
        write_policy(path, self._description, self.state_dict())
        return path


def load(run_dir: str | os.PathLike[str], *, device: str = "cpu", network: Network | None = None) -> Policy:
    """Open the policy that was saved in `run_dir`, or that of a checkpoint file.

    No code is run from it: if you trained your own network, pass it.
    """
    target = pick_device(device)
    path = Path(run_dir) if Path(run_dir).is_file() else Path(run_dir) / FILE_NAME
    if not path.is_file():
        raise FileNotFoundError(f"there is no {path}; give the folder that training saved its policy in")
    has_spare = path.name == FILE_NAME and path.with_name(CHECKPOINT_NAME).exists()
    with reading(
        path, "a parenv policy", f"copy {CHECKPOINT_NAME} over it" if has_spare else "restore it or train again"
    ):
        tensors, metadata = tensor_file.read(path)
        description = Description.from_metadata(metadata, path)
    config, groups, own_network = description.config, description.groups, description.own_network
    if (own_network is None) != (network is None):
        hint = (
            f"your own network; pass that {own_network} as network="
            if own_network
            else "a built-in network; drop network="
        )
        raise ValueError(f"{path} was trained with {hint}")
    with torch.random.fork_rng([]):
        policy = Policy(groups, config, deepcopy(network) if isinstance(network, nn.Module) else network)
    try:
        policy.load_state_dict(only_weights(tensors))
    except RuntimeError as error:
        hint = f"pass the {own_network} that it was trained with" if own_network else "the file is damaged"
        raise ValueError(f"the weights in {path} do not fit the network; {hint}. {error}") from None
    return policy.to(target)


def _act(model: Model | QNetwork, observations: Any, masks: Any) -> np.ndarray:
    inputs = _inputs(model, observations)
    if not (count := len(inputs[0])):
        return model.head.to_env(np.zeros((0, model.head.action_size), np.int64))
    legal = torch.from_numpy(legal_actions(masks, observations, count, model.mask_width)).to(inputs[0].device)
    return model.head.to_env(model.greedy(inputs, legal).cpu().numpy())


def _distributions(model: QNetwork, observations: Any, masks: None) -> np.ndarray:
    return model(_inputs(model, observations)).softmax(dim=2).cpu().numpy()


def _inputs(model: Model | QNetwork, observations: Any) -> list[torch.Tensor]:
    space = model.spaces.observation
    try:
        shapes = [(leaf.shape, np.shape(part)) for leaf, part in leaves(space, observations)]
    except (LookupError, TypeError):
        raise ValueError(f"act takes a batch of observations from {space}") from None
    for wanted, given in shapes:
        if not given or given != (*shapes[0][1][:1], *(wanted or ())):
            hint = "for one observation, add a first axis"
            raise ValueError(f"act takes a batch of observations of shape {wanted}, but got the shape {given}; {hint}")
    return to_tensors(space, observations, next(model.parameters()).device)
