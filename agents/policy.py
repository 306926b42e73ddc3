"""A trained policy: acting with it, saving it and loading it."""

import os
from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from parenv.agents.config import AgentConfig
from parenv.agents.data.mapping import PolicyMapping
from parenv.agents.decision import Decision, decide, merge_decisions
from parenv.agents.device import pick_device
from parenv.agents.io import tensor_file
from parenv.agents.io.errors import reading
from parenv.agents.io.export import export_onnx
from parenv.agents.io.policy_file import CHECKPOINT_NAME, FILE_NAME, Description, only_weights
from parenv.agents.nets.model import ActorCriticModel, Model
from parenv.agents.nets.torsos import Network
from parenv.agents.registry import ALGORITHMS, Algorithm, model_owner
from parenv.agents.spaces import Spaces, batch_size
from parenv.options import check_choice


class Policy(nn.Module):
    """A model for each group of agents, with its normalisers. Get one from an agent's `policy`, or from `load`.

    Attributes:
        config: The settings that it was trained with.
        algorithm_name: The algorithm that trained it, in lower case.
        frozen: The policies that played beside it in training and did not learn, by the name of what they control.
    """

    def __init__(
        self,
        groups: Mapping[str, Spaces],
        config: AgentConfig,
        network: Network | None,
        algorithm: Algorithm | None = None,
        mapping: PolicyMapping | None = None,
        frozen: Mapping[str, "Policy"] | None = None,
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
        self.mapping = mapping
        self.frozen = dict(frozen or {})
        self.frozen_policies = nn.ModuleList(self.frozen.values()).requires_grad_(False)
        self.has_masks: bool | None = None
        """Whether the envs gave action masks in training. It is None if that is unknown."""
        self.eval()

    @property
    def description(self) -> Description:
        """All that a file needs, besides the weights, to build this policy again."""
        groups = {name: model.spaces for name, model in self.by_group().items()}
        frozen = {name: policy.description for name, policy in self.frozen.items()}
        own = self.algorithm_name, self._model_owner, self.config, groups, self._own_network
        return Description(*own, self.mapping, frozen, self.has_masks)

    @property
    def is_recurrent(self) -> bool:
        """True if any of its models has a memory."""
        return any(model.state_size for model in self.all_models().values())

    def by_group(self) -> dict[str, Any]:
        """Return each model that learns, by the name of its group or the one that `policy_mapping` gave it."""
        return dict(zip(self.names, self.models, strict=True))

    def all_models(self) -> dict[str, Any]:
        """Return the models of `by_group`, and then the frozen ones."""
        return self.by_group() | {name: policy.models[0] for name, policy in self.frozen.items()}

    def part(self, name: str) -> "Policy":
        """Return a copy of one named model as a policy of its own, which takes any batch of its agents."""
        check_choice("the policy's name", name, list(self.all_models()))
        if name in self.frozen:
            return deepcopy(self.frozen[name])
        part = deepcopy(self)
        part.models = nn.ModuleList([part.by_group()[name]])
        part.names, part.mapping = [name], None
        part.frozen, part.frozen_policies = {}, nn.ModuleList()
        return part

    def act(
        self, obs: Any, action_mask: Any = None, *, deterministic: bool = True, generator: torch.Generator | None = None
    ) -> Any:
        """Return NumPy actions for a batch of raw observations. With several groups, all are by group.

        They are greedy, or with `deterministic=False` sampled, from `generator` or else from torch's global one.
        """
        if self.is_recurrent:
            raise TypeError(
                "a recurrent policy needs each agent's state, which act does not keep; on a vector env use "
                "parenv.agents.Player(policy, envs), and elsewhere policy.decide(obs, state=...)"
            )
        return self._decide(obs, action_mask, None, deterministic, generator, actions_only=True).actions

    def decide(
        self,
        obs: Any,
        action_mask: Any = None,
        *,
        state: Any = None,
        deterministic: bool = True,
        generator: torch.Generator | None = None,
    ) -> Decision:
        """Do as `act` does, and also return the log probabilities, the values and a recurrent policy's next state.

        `state` is the last decision's, or None at the start of an episode. `Player` keeps it for a vector env's rows.
        """
        return self._decide(obs, action_mask, state, deterministic, generator, actions_only=False)

    def export(self, path: str | os.PathLike[str], *, action_mask: bool | None = None) -> Path:
        """Write an ONNX model from raw observations to greedy actions, for any batch size, and return its path.

        Its inputs are "obs", "action_mask" and a recurrent policy's "state". Its outputs are "action" and "next_state".
        A nested space has one for each array, such as "obs.image". With several models, export each `part`.

        Args:
            path: The .onnx file. One that is already there is replaced.
            action_mask: Whether the model takes masks. By default it does, unless training is known to have had none.
        """
        if len(names := list(self.all_models())) > 1:
            raise ValueError(f"an ONNX file holds one of {names}; use policy.part(name).export, or --policy NAME")
        takes_masks = self.has_masks is not False if action_mask is None else action_mask
        return export_onnx(self.all_models()[names[0]], Path(path), takes_masks)

    @property
    def _can_sample(self) -> bool:
        return all(isinstance(model, ActorCriticModel) for model in self.models)

    def _check_can_sample(self) -> None:
        if not self._can_sample:
            problem = f"a {self.algorithm_name.upper()} policy has no distribution over actions to sample from"
            raise ValueError(f"{problem}; let it play greedily")

    def _decide(
        self,
        obs: Any,
        masks: Any,
        state: Any,
        deterministic: bool,
        generator: torch.Generator | None,
        actions_only: bool,
    ) -> Decision:
        if not deterministic:
            self._check_can_sample()
        models = self.all_models()
        choose = partial(decide, deterministic=deterministic, generator=generator, actions_only=actions_only)
        if len(models) == 1:
            return choose(self.models[0], obs, masks, state)
        batches = self._split(obs, masks)
        each = {name: choose(models[name], *batch, (state or {}).get(name)) for name, batch in batches.items()}
        return merge_decisions(each, self.mapping.merge if self.mapping else dict)

    def _split(self, obs: Any, masks: Any) -> dict[str, tuple[Any, Any]]:
        models = self.all_models()
        if self.mapping is not None:
            return self.mapping.split({name: model.spaces for name, model in models.items()}, obs, masks)
        if not isinstance(obs, Mapping) or not obs.keys() <= models.keys():
            raise ValueError(f"this policy takes a dictionary with a batch of observations for any of {list(models)}")
        return {name: (batch, (masks or {}).get(name)) for name, batch in obs.items()}

    @torch.no_grad()
    def return_distributions(self, obs: Any) -> tuple[np.ndarray, Any]:
        """Return a C51 policy's support [atoms], and the probabilities of those returns [batch, actions, atoms]."""
        model: Any = self.models[0]
        if not hasattr(model, "support"):
            raise TypeError(f"only C51 predicts distributions of returns, and this is a {self.algorithm_name} policy")
        support, models = model.support.cpu().numpy().copy(), self.by_group()
        if len(self.all_models()) == 1:
            return support, _distributions(model, obs)
        batches = self._split(obs, None).items()
        return support, {name: _distributions(models[name], batch) for name, (batch, _) in batches if name in models}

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
    return _restore(*_read(run_dir), network).to(target)


def load_opponent(run_dir: str | os.PathLike[str], *, device: str = "cpu", network: Network | None = None) -> Policy:
    """Do as `load` does, but ignore `network` if this policy was trained without one."""
    target = pick_device(device)
    path, tensors, description = _read(run_dir)
    return _restore(path, tensors, description, network if description.any_own_network else None).to(target)


def _restore(path: Path, tensors: dict[str, torch.Tensor], description: Description, network: Network | None) -> Policy:
    own_network = description.any_own_network
    if (own_network is None) != (network is None):
        hint = (
            f"your own network; pass that {own_network} as network=, or give the command --network module:name"
            if own_network
            else "a built-in network; drop network="
        )
        raise ValueError(f"{path} was trained with {hint}")
    with torch.random.fork_rng([]):
        policy = _build(description, network, path)
    try:
        policy.load_state_dict(only_weights(tensors))
    except RuntimeError as error:
        hint = f"pass the {own_network} that it was trained with" if own_network else "the file is damaged"
        raise ValueError(f"the weights in {path} do not fit the network; {hint}. {error}") from None
    return policy


def _read(run_dir: str | os.PathLike[str]) -> tuple[Path, dict[str, torch.Tensor], Description]:
    path = Path(run_dir) if Path(run_dir).is_file() else Path(run_dir) / FILE_NAME
    if not path.is_file():
        raise FileNotFoundError(f"there is no {path}; give the folder that training saved its policy in")
    has_spare = path.name == FILE_NAME and path.with_name(CHECKPOINT_NAME).exists()
    with reading(
        path, "a parenv policy", f"copy {CHECKPOINT_NAME} over it" if has_spare else "restore it or train again"
    ):
        tensors, metadata = tensor_file.read(path)
        description = Description.from_metadata(metadata, path)
    return path, tensors, description


def _build(description: Description, network: Network | None, path: Path) -> Policy:
    """Make a policy with new weights. The user's `network` goes to each part of it that was trained with one."""
    algorithm = ALGORITHMS.get(description.algorithm) or ALGORITHMS.get(description.model_owner)
    if algorithm is None:
        raise ValueError(
            f"{path} was trained by {description.algorithm!r}, which has a model of its own; import the module that "
            "defines it before you load it, or give the command --agent module:Class"
        )
    frozen = {name: _build(each, network, path) for name, each in description.frozen.items()}
    own = None if not description.own_network else deepcopy(network) if isinstance(network, nn.Module) else network
    policy = Policy(description.groups, description.config, own, algorithm, description.mapping, frozen)
    policy.algorithm_name = description.algorithm
    policy.has_masks = description.has_masks
    return policy


def _distributions(model: Model, obs: Any) -> np.ndarray:
    batch_size(model.spaces.observation, obs)
    return model(model.inputs(obs)[0]).softmax(dim=2).cpu().numpy()
