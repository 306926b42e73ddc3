"""All that an agent needs to go on training, and the file that keeps it. The file opens as a policy too."""

import json
import warnings
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import Tensor

from parenv import snapshots
from parenv.agents.agent import Agent
from parenv.agents.evaluator import FRESH_SEEDS
from parenv.agents.io import tensor_file
from parenv.agents.io.errors import check_version, reading
from parenv.agents.io.policy_file import STATE, Description, only_weights
from parenv.agents.io.tree import flatten, unflatten

FORMAT_VERSION = 3
HEADER = "parenv.checkpoint"


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A checkpoint is a policy, together with the state of its agent, its run and its envs."""

    description: Description
    weights: dict[str, Tensor]
    state: dict[str, Any]

    @classmethod
    def take(cls, agent: Agent, run: dict[str, Any], start: dict[str, Any], replay: bool) -> Self:
        """Copy an agent's state. The replay buffer, included if `replay` is true, is not copied.

        `run` is the run's own state, and `start` comes from `new_episodes` or `current_episodes`.
        """
        own = agent.state_dict()
        weights = own.pop("policy")
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise FloatingPointError("training has diverged, and some weights are NaN; lower learning_rate")
        state = {"agent": own, "run": run, "start": start, "replay": agent.replay_state() if replay else None}
        return cls(agent.policy.description, weights, state)

    def write(self, path: Path) -> None:
        """Write the checkpoint to `path`, whole or not at all."""
        tensors = dict(self.weights)
        header = json.dumps({"version": FORMAT_VERSION, "state": flatten(self.state, STATE, tensors)})
        tensor_file.write(path, tensors, self.description.metadata() | {HEADER: header})

    @classmethod
    def read(cls, path: Path, hint: str) -> Self:
        """Read a checkpoint. If the file is damaged, raise a `ValueError` that ends with `hint`."""
        with reading(path, "a parenv checkpoint", hint):
            tensors, metadata = tensor_file.read(path)
            header = json.loads(metadata[HEADER])
            check_version(path, header["version"], FORMAT_VERSION)
            tensor_file.check_has_checksum(metadata)
            state = unflatten(header["state"], tensors)
            return cls(Description.from_metadata(metadata, path), only_weights(tensors), state)

    def put_into(self, agent: Agent, path: Path) -> None:
        """Restore `agent` from the checkpoint, or raise a `ValueError` that names `path` if they do not match."""
        self._check_fits(agent.policy.description, path)
        try:
            agent.load_state_dict(self.state["agent"] | {"policy": self.weights})
        except RuntimeError as error:
            hint = "pass the one that it had"
            raise ValueError(f"the weights in {path} do not fit the network; {hint}. {error}") from None
        if self.state["replay"] is not None:
            agent.load_replay(self.state["replay"])

    def _check_fits(self, ours: Description, path: Path) -> None:
        theirs = self.description
        if theirs.algorithm != ours.algorithm:
            kind = theirs.algorithm.upper()
            raise ValueError(f"{path} is {kind}'s, and this agent is {ours.algorithm.upper()}; go on with {kind}")
        theirs.check_spaces(ours.env_groups, path, ordered=True)
        if theirs.mapping != ours.mapping or list(theirs.frozen) != list(ours.frozen):
            had = f"the policies {theirs.mapping.by_group}" if theirs.mapping else "no policy_mapping"
            raise ValueError(f"{path} has {had}, with {list(theirs.frozen) or 'none'} frozen; give this agent the same")
        if list(theirs.groups) != list(ours.groups):
            raise ValueError(f"{path} has the groups {list(theirs.groups)}, not {list(ours.groups)}; use its own env")
        saved, current = theirs.config.to_dict(), ours.config.to_dict()
        for name in (name for name in saved if saved[name] != current.get(name)):
            old, new = (getattr(side.config, name, None) for side in (theirs, ours))
            if name in ours.config.FIXED:
                hint = "keep it, or start a new run"
                raise ValueError(f"{path} has {name}={old!r}, which cannot change to {new!r}; {hint}")
            change = f"with {name}={new!r}, in place of {old!r}" if name in current else f"without its {name}={old!r}"
            warnings.warn(f"the run goes on {change}", stacklevel=1)


def new_episodes(agent: Agent, steps: int) -> dict[str, Any]:
    """Return a start with new episodes, which do not repeat the run's first ones."""
    entropy = np.random.SeedSequence([agent.sampling_seed, steps])
    return {"seed": int(entropy.generate_state(1)[0]) % FRESH_SEEDS if steps else agent._reset_seed, "worlds": {}}


def current_episodes(agent: Agent, steps: int) -> dict[str, Any]:
    """Return a start within the episodes that are under way.

    Only a compiled game can be saved so, on one rank and with no opponents. Anything else gets new episodes.
    """
    start = new_episodes(agent, steps)
    if not _is_alone(agent) or agent._envs_were_used() or not (worlds := snapshots.snapshot(agent.envs)):
        return start
    # The key "lives" is part of the file format. It holds the returns and lengths of the running episodes.
    under_way = {"agent": agent.collector.state_dict(), "lives": vars(agent.episode_stats.running)}
    return start | {"worlds": worlds} | deepcopy(under_way)


def begin(agent: Agent, start: dict[str, Any]) -> None:
    """Put an agent's envs at a start, or reset them if its episodes do not fit them."""
    agent.choose_path()
    if start["worlds"] and _is_alone(agent) and snapshots.restore(agent.envs, start["worlds"]):
        agent.collector.load_state_dict(deepcopy(start["agent"]))
        vars(agent.episode_stats.running).update(deepcopy(start["lives"]))
    else:
        agent.reset(start["seed"])
    agent._reset_seed = None
    agent._record_env_uses()


def _is_alone(agent: Agent) -> bool:
    """Tell whether the agent has no other ranks and no opponents, whose episodes a checkpoint does not hold."""
    return not (agent.ranks.is_distributed or agent.collector.opponents)
