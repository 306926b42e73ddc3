"""A trained policy: acting with it, saving it and loading it."""

import os
from collections.abc import Callable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from parenv.agents.config import AgentConfig
from parenv.agents.device import pick_device
from parenv.agents.io import tensor_file
from parenv.agents.io.errors import reading
from parenv.agents.io.policy_file import CHECKPOINT_NAME, FILE_NAME, Description, only_weights
from parenv.agents.nets.model import Model
from parenv.agents.nets.torsos import Network
from parenv.agents.registry import ALGORITHMS, Algorithm, model_owner
from parenv.agents.spaces import Spaces, leaves


class Policy(nn.Module):
    """A model for each group of agents, with its normalisers. Get one from an agent's `policy`, or from `load`.

    Attributes:
        config: The settings that it was trained with.
        algorithm_name: The algorithm that trained it, in lower case.
    """

    def __init__(
        self,
        groups: Mapping[str, Spaces],
        config: AgentConfig,
        network: Network | None,
        algorithm: Algorithm | None = None,
    ) -> None:
        super().__init__()
        if isinstance(network, nn.Module) and len(groups) > 1:
            raise ValueError(f"{list(groups)} each need a network; pass a function that makes one from a space")
        algorithm = algorithm or ALGORITHMS[config.AGENT.lower()]
        self.config = config
        self.names = list(groups)
        self.algorithm_name = algorithm.algorithm_name.lower()
        self.models = nn.ModuleList(algorithm.build_model(spaces, config, network) for spaces in groups.values())
        self._model_owner = model_owner(algorithm)
        self._own_network = None if network is None else "module" if isinstance(network, nn.Module) else "function"
        self.eval()

    @property
    def description(self) -> Description:
        """All that a file needs, besides the weights, to build this policy again."""
        groups = {name: model.spaces for name, model in self.by_group().items()}
        return Description(self.algorithm_name, self._model_owner, self.config, groups, self._own_network)

    def by_group(self) -> dict[str, Any]:
        """Return each group's model, by the group's name."""
        return dict(zip(self.names, self.models, strict=True))

    @torch.no_grad()
    def act(self, obs: Any, action_mask: Any = None) -> Any:
        """Return greedy NumPy actions for a batch of raw observations. With several groups, all are by group."""
        return self._for_each_group(_act, obs, action_mask)

    @torch.no_grad()
    def return_distributions(self, obs: Any) -> tuple[np.ndarray, Any]:
        """Return a C51 policy's support [atoms], and the probabilities of those returns [batch, actions, atoms]."""
        model: Any = self.models[0]
        if not hasattr(model, "support"):
            raise TypeError(f"only C51 predicts distributions of returns, and this is a {self.algorithm_name} policy")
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
        tensor_file.write(path, self.state_dict(), self.description.metadata())
        return path


def load(run_dir: str | os.PathLike[str], *, device: str = "cpu", network: Network | None = None) -> Policy:
    """Open the policy that was saved in `run_dir`, or that of a checkpoint file.

    No code is run or imported from it. If you trained your own network, pass it. If your algorithm has a model of its
    own, define or import its class first.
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
    algorithm = ALGORITHMS.get(description.algorithm) or ALGORITHMS.get(description.model_owner)
    if algorithm is None:
        raise ValueError(
            f"{path} was trained by {description.algorithm!r}, which has a model of its own; import the module that "
            "defines it before you load it, or give the command --agent module:Class"
        )
    own_network = description.own_network
    if (own_network is None) != (network is None):
        hint = (
            f"your own network; pass that {own_network} as network="
            if own_network
            else "a built-in network; drop network="
        )
        raise ValueError(f"{path} was trained with {hint}")
    with torch.random.fork_rng([]):
        network = deepcopy(network) if isinstance(network, nn.Module) else network
        policy = Policy(description.groups, description.config, network, algorithm)
    policy.algorithm_name = description.algorithm
    try:
        policy.load_state_dict(only_weights(tensors))
    except RuntimeError as error:
        hint = f"pass the {own_network} that it was trained with" if own_network else "the file is damaged"
        raise ValueError(f"the weights in {path} do not fit the network; {hint}. {error}") from None
    return policy.to(target)


def _act(model: Model, obs: Any, action_mask: Any) -> np.ndarray:
    if not _batch_size(model, obs):
        return model.head.to_env(np.zeros((0, model.head.action_size), np.int64))
    return model.head.to_env(model.greedy(*model.inputs(obs, action_mask)).cpu().numpy())


def _distributions(model: Model, obs: Any, action_mask: None) -> np.ndarray:
    _batch_size(model, obs)
    return model(model.inputs(obs)[0]).softmax(dim=2).cpu().numpy()


def _batch_size(model: Model, observations: Any) -> int:
    """Return the number of observations, or raise `ValueError` unless they are a batch from the model's space."""
    space = model.spaces.observation
    try:
        shapes = [(leaf.shape, np.shape(part)) for leaf, part in leaves(space, observations)]
    except (LookupError, TypeError):
        raise ValueError(f"act takes a batch of observations from {space}") from None
    for wanted, given in shapes:
        if not given or given != (*shapes[0][1][:1], *(wanted or ())):
            hint = "for one observation, add a first axis"
            raise ValueError(f"act takes a batch of observations of shape {wanted}, but got the shape {given}; {hint}")
    return shapes[0][1][0]
