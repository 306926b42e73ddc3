"""All that an agent needs to go on training, and the file that keeps it. The file opens as a policy too."""

import json
import warnings
from copy import deepcopy
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import Tensor

from parenv import snapshots
from parenv.agents.agent import Agent
from parenv.agents.io import tensor_file
from parenv.agents.io.errors import check_version, reading
from parenv.agents.io.policy_file import STATE, Description, only_weights, unshared
from parenv.agents.io.tree import flatten, unflatten

FORMAT_VERSION = 2
HEADER = "parenv.checkpoint"
FRESH_SEEDS = 10**8
"""Episodes that start afresh take a seed below this, apart from those of recording and evaluation."""
FIXED = (
    *("net", "hidden", "activation", "normalize_observations", "nearness", "share_trunk", "central_critic"),
    "tuple_cells",
    *("atoms", "v_min", "v_max", "dueling", "replay_size", "stacked_frames"),
    *("discriminator_hidden", "spectral_norm", "use_actions"),
)
"""The settings that shape the networks or the replay."""


@dataclass(frozen=True, eq=False)
class Checkpoint:
    description: Description
    weights: dict[str, Tensor]
    state: dict[str, Any]

    @classmethod
    def take(cls, agent: Agent, run: dict[str, Any], start: dict[str, Any], replay: bool) -> Self:
        """`run` is the run's own state, and `start` is from `bookmark` or `afresh`. The replay alone is no copy."""
        own = agent.state_dict()
        weights = own.pop("policy")
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise FloatingPointError("training has diverged, and some weights are NaN; lower learning_rate")
        state = {"agent": own, "run": run, "start": start, "replay": agent._replay_state() if replay else None}
        return cls(agent.policy._description, weights, state)

    def write(self, path: Path) -> None:
        tensors = unshared(self.weights)
        header = json.dumps({"version": FORMAT_VERSION, "state": flatten(self.state, STATE, tensors)})
        tensor_file.write(path, tensors, self.description.metadata() | {HEADER: header})

    @classmethod
    def read(cls, path: Path, hint: str) -> Self:
        with reading(path, "a parenv checkpoint", hint):
            tensors, metadata = tensor_file.read(path)
            header = json.loads(metadata[HEADER])
            check_version(path, header["version"], FORMAT_VERSION)
            if not metadata.get(tensor_file.CHECKSUM):
                raise ValueError("it has no checksum")
            state = unflatten(header["state"], tensors)
            return cls(Description.from_metadata(metadata, path), only_weights(tensors), state)

    def put_into(self, agent: Agent, path: Path) -> None:
        self._check_fits(agent.policy._description, path)
        try:
            agent.load_state_dict(self.state["agent"] | {"policy": self.weights})
        except RuntimeError as error:
            raise ValueError(
                f"the weights in {path} do not fit the network; pass the one that it had. {error}"
            ) from None
        if self.state["replay"] is not None:
            agent._load_replay(self.state["replay"])

    def _check_fits(self, ours: Description, path: Path) -> None:
        theirs = self.description
        if (kind := theirs.config.AGENT) != ours.config.AGENT:
            raise ValueError(f"{path} is {kind}'s, and this agent is {ours.config.AGENT}; go on with {kind}")
        theirs.check_spaces(ours.groups, path)
        if list(theirs.groups) != list(ours.groups):
            raise ValueError(f"{path} has the groups {list(theirs.groups)}, not {list(ours.groups)}; use its own env")
        for name, new in asdict(ours.config).items():
            if (old := getattr(theirs.config, name)) != new and name in FIXED:
                raise ValueError(
                    f"{path} has {name}={old!r}, which cannot change to {new!r}; keep it, or start a new run"
                )
            if old != new:
                warnings.warn(f"the run goes on with {name}={new!r}, in place of {old!r}", stacklevel=1)


def afresh(agent: Agent, steps: int) -> dict[str, Any]:
    """A start with new episodes, which do not repeat the run's first ones."""
    entropy = np.random.SeedSequence([agent._sampling_seed, steps])
    return {"seed": int(entropy.generate_state(1)[0]) % FRESH_SEEDS if steps else agent._seed, "worlds": {}}


def bookmark(agent: Agent, steps: int) -> dict[str, Any]:
    """A start in the midst of the episodes that are under way, where the envs are a compiled game of one rank's."""
    if agent._ranks.is_distributed or not (worlds := snapshots.snapshot(agent._envs)):
        return afresh(agent, steps)
    return (
        afresh(agent, steps)
        | {"worlds": worlds}
        | deepcopy({"agent": agent._in_play(), "lives": vars(agent._tally.lives)})
    )


def begin(agent: Agent, start: dict[str, Any]) -> None:
    if start["worlds"] and not agent._ranks.is_distributed and snapshots.restore(agent._envs, start["worlds"]):
        agent._rejoin(deepcopy(start["agent"]))
        vars(agent._tally.lives).update(deepcopy(start["lives"]))
    else:
        agent._begin(start["seed"])
    agent._seed = None
