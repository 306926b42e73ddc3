"""What the agents share: a policy for each group of rows, and training as a generator with a budget."""

import math
import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from parenv.agents.config import AgentConfig
from parenv.agents.data.episode_stats import EpisodeStats
from parenv.agents.device import Whereabouts, fastest_device, one_thread, pick_device
from parenv.agents.distributed import ALONE, Ranks
from parenv.agents.evaluation import Evaluation
from parenv.agents.nets.normalizers import share_normalizers
from parenv.agents.nets.torsos import Network, Torso
from parenv.agents.policy import Policy
from parenv.agents.ppo.model import Spaces
from parenv.arguments import seeds_by_world
from parenv.batch.protocol import DeviceVectorEnv

LIGHT_WORK = 2**24
"""Multiplications in a minibatch's forward pass, under which a second thread or a GPU costs more than it gives."""


@dataclass(frozen=True, kw_only=True)
class Progress:
    """How training stands after an update."""

    steps: int
    """Actions that agents have taken, in this call of `train` or in the whole of a `Run`."""
    seconds: float
    done: float
    """The share of the budget that is spent."""
    episodes: int
    mean_return: float
    """Of the last 100 agents' lives to end, in the env's own rewards. NaN until one has."""
    losses: dict[str, float]
    evaluation: Evaluation | None = None
    """The latest greedy one, where the agent makes them."""

    def __str__(self) -> str:
        speed = f"{self.steps:>12,} steps {self.steps / (self.seconds or math.inf):>9,.0f}/s"
        greedy = f"   greedy {self.evaluation.mean:,.2f}" if self.evaluation else ""
        rest = "".join(f"   {key} {value:.0%}" for key, value in self.losses.items() if key.endswith("_accuracy"))
        returns = "no episode has ended" if math.isnan(self.mean_return) else f"mean return {self.mean_return:,.2f}"
        return f"{self.done:>4.0%} {self.seconds:>5.0f} s {speed}   {returns}{greedy}{rest}"


NOT_STARTED = Progress(steps=0, seconds=0.0, done=0.0, episodes=0, mean_return=math.nan, losses={})


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Training ends when any of these is spent."""

    steps: float | None = None
    """Train for this many steps, such as 5e6. A step is one agent's action."""
    episodes: float | None = None
    """Train until this many episodes have ended. With several agents, each one's life counts."""
    minutes: float | None = None
    """Train for this long."""

    def __post_init__(self) -> None:
        if self.steps is None and self.episodes is None and self.minutes is None:
            raise ValueError("give train a budget: steps=, episodes= or minutes=")
        for name in ("steps", "episodes", "minutes"):
            if (limit := getattr(self, name)) is not None and not (isinstance(limit, Real) and float(limit) > 0):
                raise ValueError(f"{name} must be a positive number, not {limit!r}")

    def share(self, steps: int, episodes: int, seconds: float) -> float:
        """How much of it they spend, up to 1."""
        pairs = (steps, self.steps), (episodes, self.episodes), (seconds / 60, self.minutes)
        return min(1.0, max(spent / limit for spent, limit in pairs if limit is not None))


class Agent(ABC):
    _envs: VectorEnv
    _tally: EpisodeStats

    def __init__(
        self,
        groups: Mapping[str, Spaces],
        config: AgentConfig,
        seed: int | None,
        device: str | torch.device,
        network: Network | None,
        ranks: Ranks = ALONE,
    ) -> None:
        self._ranks = ranks
        if ranks.is_distributed:  # This comes first, because NCCL exchanges even the seed through the rank's own GPU.
            device = ranks.device(device)
        self._seed = ranks.gather(seeds_by_world(seed, 1)[0])[0]
        weights_seed, self._sampling_seed = np.random.SeedSequence(self._seed).generate_state(2).tolist()
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(weights_seed)
            self.policy = Policy(groups, config, network)
        self._is_light = _is_mlp(self.policy) and _multiplications(self.policy) < LIGHT_WORK
        self.device, self._why_no_gpu = self._choose_device(device)
        self.policy.to(self.device)
        if ranks.is_distributed:
            _check_alike(ranks, self.policy)
            ranks.broadcast(self.policy.state_dict().values())
            share_normalizers(self.policy, ranks)
        for model in self.policy.by_group().values():
            model.in_bfloat16 = config.bfloat16
        self._evaluation: Evaluation | None = None
        self._whereabouts, self._has_graphs = Whereabouts(self.policy), False

    def act(self, obs: Any, action_mask: Any = None) -> Any:
        """Greedy actions, as `Policy.act` gives them."""
        return self.policy.act(obs, action_mask)

    def train(
        self, *, steps: int | None = None, episodes: int | None = None, minutes: float | None = None
    ) -> Iterator[Progress]:
        """Reset the envs and train until any budget is spent, yielding after each update.

        Nothing happens until you iterate. Stop early by leaving the loop; do not step the envs from inside it.
        """
        return self._train(Budget(steps=steps, episodes=episodes, minutes=minutes))

    def learn(self, *, steps: int | None = None, episodes: int | None = None, minutes: float | None = None) -> Progress:
        """`train`, run to its end."""
        for progress in self.train(steps=steps, episodes=episodes, minutes=minutes):  # noqa: B007
            pass
        return progress

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    # Internals, which `parenv.agents.runs` shares

    @abstractmethod
    def _begin(self, seed: int | None) -> None:
        """Reset the envs."""

    @abstractmethod
    def _advance(self, done: float, learning_rate: float) -> Mapping[str, dict[str, float]]:
        """Gather experience and learn from it, with the share `done` of the budget spent. Gives each group's losses."""

    @abstractmethod
    def _in_play(self) -> dict[str, Any]:
        """What it knows of the episodes that are under way, between two updates. It is not a copy."""

    @abstractmethod
    def _rejoin(self, in_play: dict[str, Any]) -> None:
        """In place of `_begin`, where the envs are back as they were at `_in_play`."""

    @abstractmethod
    def _fuse(self) -> None:
        """Choose between the fused passes and autograd, for the weights as they now are."""

    @abstractmethod
    def _fused_groups(self) -> list[bool]:
        """Tell for each group whether the fused passes make its updates."""

    def _choose_device(self, name: str | torch.device) -> tuple[torch.device, str]:
        """Return the device, and the reason if "auto" leaves a GPU unused."""
        if name != "auto":
            return pick_device(name), ""
        if isinstance(self._envs, DeviceVectorEnv):
            return self._envs.device, ""
        config = self.policy.config
        is_meant_for_gpu = config.graphs or config.bfloat16 or getattr(self._envs.unwrapped, "pin_memory", False)
        return fastest_device(lambda: not is_meant_for_gpu and _multiplications(self.policy) < LIGHT_WORK)

    def _describe(self) -> str:
        """Say on which device and by which path it trains, as in "PPO on cpu with fused updates"."""
        config = self.policy.config
        where = (
            f"{self.device.type} in {self._ranks.world_size} ranks" if self._ranks.is_distributed else str(self.device)
        )
        paths = " and ".join(sorted({"fused" if is_fused else "autograd" for is_fused in self._fused_groups()}))
        graphs = " in CUDA graphs" if config.graphs and self.device.type == "cuda" else ""
        reason = f" ({self._why_no_gpu})" if self._why_no_gpu else ""
        return f"{config.AGENT} on {where}{reason} with {paths} updates{graphs}"

    def _follow_weights(self) -> None:
        """Fused passes and graphs hold the weights' addresses."""
        if self._whereabouts.changed():
            if self._has_graphs:
                raise RuntimeError(
                    "the policy's weights were moved or frozen, and its CUDA graphs hold the old ones; make a new "
                    "agent, and give it this one's state_dict()"
                )
            self._fuse()

    def _replay_state(self) -> dict[str, Any] | None:
        """The experience that it keeps, if it keeps any. It is not a copy."""
        return None

    def _load_replay(self, state: dict[str, Any]) -> None:
        raise TypeError(f"{type(self).__name__} has no replay")

    def _train(self, budget: Budget) -> Iterator[Progress]:
        self._begin(self._seed)
        self._seed, progress = None, NOT_STARTED  # a later call goes on to new episodes
        while progress.done < 1:
            yield (progress := self._next(progress, budget))

    def _next(self, last: Progress, budget: Budget) -> Progress:
        """One update. The time that the caller takes between updates is not charged."""
        tally, config = self._tally, self.policy.config
        start, first_step, first_episode = time.perf_counter(), tally.steps, tally.episodes
        self._follow_weights()
        self._has_graphs = config.graphs and self.device.type == "cuda"
        tally.lap(None)
        with one_thread(self._is_light), tally.pooled(self._ranks):
            by_group = self._advance(last.done, config.learning_rate * (1 - last.done * config.anneal))
        tally.lap("learning")
        losses = {
            f"{group}/{key}" if len(by_group) > 1 else key: loss
            for group, own in by_group.items()
            for key, loss in own.items()
        }
        seconds = last.seconds + time.perf_counter() - start
        if self._ranks.is_distributed:
            losses, seconds, budget = _agreed(self._ranks, losses, seconds, budget)
        if not all(map(math.isfinite, losses.values())):
            raise FloatingPointError(f"training has diverged, with the losses {losses}; lower learning_rate")
        steps, episodes = last.steps + tally.steps - first_step, last.episodes + tally.episodes - first_episode
        return Progress(
            steps=steps,
            seconds=seconds,
            done=budget.share(steps, episodes, seconds),
            episodes=episodes,
            mean_return=statistics.fmean(tally.recent_returns) if tally.recent_returns else math.nan,
            losses=losses,
            evaluation=self._evaluation,
        )


def _is_mlp(policy: Policy) -> bool:
    trunks = [getattr(model, "trunk", None) for model in policy.models]
    return all(isinstance(trunk, Torso) and trunk.is_mlp for trunk in trunks)


def _multiplications(policy: Policy) -> int:
    """Estimate the multiplications in a minibatch's forward pass. Each parameter counts at least once a sample."""
    per_sample = sum(each.numel() for each in policy.parameters())
    if not _is_mlp(policy):  # Convolutions and attention use each parameter many times.
        from torch.utils.flop_counter import FlopCounterMode

        with torch.random.fork_rng([]), FlopCounterMode(display=False) as counter:
            for model in policy.by_group().values():
                if hasattr(model, "trunk"):
                    model.trunk(model.encoder.example())
        per_sample = max(per_sample, counter.get_total_flops() // 2)
    return per_sample * (getattr(policy.config, "minibatch_size", None) or getattr(policy.config, "batch_size", 1))


def _check_alike(ranks: Ranks, policy: Policy) -> None:
    shapes = {f"the shape of {name}": tuple(tensor.shape) for name, tensor in policy.state_dict().items()}
    first, *others = ranks.gather(vars(policy.config) | {"the number of tensors": len(shapes)} | shapes)
    for rank, other in enumerate(others, 1):
        for name, value in first.items():
            if other.get(name) != value:
                raise ValueError(
                    f"{name} is {value!r} on rank 0 and {other.get(name)!r} on rank {rank}; give every rank the same "
                    "env, settings and network, or let each train by itself with distributed=False"
                )


def _agreed(
    ranks: Ranks, losses: dict[str, float], seconds: float, budget: Budget
) -> tuple[dict[str, float], float, Budget]:
    """The ranks' mean losses, and the lead's clock and budget, so that all stop together."""
    everyone = ranks.gather((losses, seconds, budget))
    means = {key: sum(own[key] for own, _, _ in everyone) / ranks.world_size for key in losses}
    return means, everyone[0][1], everyone[0][2]
