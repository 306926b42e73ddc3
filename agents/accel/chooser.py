"""The one place that decides between an algorithm's reference code and a faster substitute for it."""

import functools
import importlib.util
import inspect
import zlib
from collections.abc import Callable, Iterable, Sequence
from types import CodeType
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Adam

from parenv.agents.accel.cpu.c51 import FusedC51
from parenv.agents.accel.cpu.ppo import FusedActor, FusedPPO
from parenv.agents.accel.cpu.shards import leave_cores_to_shards
from parenv.agents.accel.cuda.c51 import DeviceReplayCollector, GraphReplayCollector
from parenv.agents.accel.cuda.graph import Graph
from parenv.agents.accel.cuda.ppo import DeviceRolloutCollector, FixedSizeStep, GraphRolloutCollector
from parenv.agents.accel.cuda.replay import DeviceReplayBuffer
from parenv.agents.agent import Agent
from parenv.agents.c51.collector import ReplayCollector
from parenv.agents.c51.config import C51Config
from parenv.agents.c51.model import QNetwork
from parenv.agents.data.replay import ReplayBuffer, check_memory
from parenv.agents.nets.ntuple import NTupleModel
from parenv.agents.optim import SparseAdam, adam, is_own_adam
from parenv.agents.ppo.actor import Actor
from parenv.agents.ppo.collector import RolloutCollector
from parenv.agents.ppo.config import PPOConfig
from parenv.agents.ppo.workers import WorkerRolloutCollector, uses_workers
from parenv.batch.protocol import DeviceVectorEnv


class Accelerator:
    """Gives an agent either its reference code, or a substitute with the same interface.

    | substitute | when |
    | --- | --- |
    | none | `accelerate=False` |
    | collection on the device | the envs are on the training device |
    | CUDA graphs, with fixed shapes | `graphs=True` |
    | fused gradient steps and acting | a built-in MLP or the n-tuple network on a CPU, with neither of those |

    A gradient step is replaced only while its source, and its loss's, are what the substitute was written for. So a
    loss that is overridden, patched or edited always runs.
    """

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._use_graphs = agent.config.accelerate and agent.config.graphs
        self._envs_on_device = agent.config.accelerate and isinstance(agent.envs, DeviceVectorEnv)
        has_blas = importlib.util.find_spec("scipy") is not None  # A stock GPU image may lack it.
        self._may_fuse = agent.config.accelerate and has_blas and not (self._use_graphs or self._envs_on_device)
        if self._use_graphs and agent.ranks.is_distributed:
            raise ValueError("CUDA graphs cannot hold the ranks' exchanges; leave graphs off, or train with one rank")
        if self._envs_on_device and agent.config.clip_rewards:
            raise ValueError("clip_rewards is not done for a game on a GPU; leave it off, or make the game on the CPU")
        self._graphs: dict[tuple[Any, ...], Graph] = {}
        self._paths: dict[str, str] = {}
        self._checksum: int | None = None
        self._optimizers: list[tuple[Adam, int]] = []
        self._tensors: list[Tensor] = []
        self._addresses: list[tuple[int, bool]] = []

    def adam(self, network: nn.Module, eps: float = 1e-8) -> Any:
        """Make an optimizer for `network` that every path can use."""
        if type(network) is NTupleModel:
            return SparseAdam(network.tables, eps, for_graphs=self._use_graphs)
        return adam(network.parameters(), eps, for_graphs=self._use_graphs)

    def call(self, function: Callable[..., Sequence[Tensor] | None], *arguments: Any) -> Sequence[Tensor]:
        """Call `function(*arguments)`, or with graphs replay that call. It must then keep to `Graph`'s rules."""
        if not self._use_graphs:
            return function(*arguments) or ()
        if (key := (function, *arguments)) not in self._graphs:
            self._graphs[key] = Graph(
                functools.partial(function, *arguments), self._agent.generator, self._agent.averages
            )
        return self._graphs[key]()

    def nonzero(self, mask: Tensor) -> Tensor:
        """Return the indices at which `mask` [n] is true. A graph's shapes are fixed, so for one it is all indices."""
        return torch.arange(len(mask), device=mask.device) if self._use_graphs else mask.nonzero()[:, 0]

    def rollout_collector(self, config: PPOConfig) -> RolloutCollector:
        """Make PPO's collector."""
        length, first_ready = config.rollout_steps, config.first_ready
        if uses_workers(self._agent, config):
            return WorkerRolloutCollector(self._agent, config)
        if self._envs_on_device:
            return DeviceRolloutCollector(self._agent, length, first_ready, self.call)
        if self._use_graphs and not first_ready:
            return GraphRolloutCollector(self._agent, length, self.call)
        return RolloutCollector(self._agent, length, first_ready)

    def replay_collector(self, config: C51Config, random: np.random.Generator) -> ReplayCollector:
        """Make C51's collector, with a replay buffer for each group."""
        agent, size = self._agent, config.replay_size
        shapes = {
            name: (model.spaces.observation, model.num_actions, len(agent.groups[name].rows), size)
            for name, model in agent.policy.by_group().items()
        }
        if self._use_graphs or self._envs_on_device:
            check_memory([(DeviceReplayBuffer.nbytes(*shape), 0) for shape in shapes.values()], size, agent.device)
            replays = {name: DeviceReplayBuffer(*shape, agent.generator) for name, shape in shapes.items()}
            if self._envs_on_device:
                return DeviceReplayCollector(agent, replays, random, self.call, config.train_every)
            return GraphReplayCollector(agent, replays, random, self.call)
        stacked = config.has_stacked_frames(agent.envs)
        hint = "" if stacked else ", or set stacked_frames=True if the observations are stacks of frames"
        check_memory([ReplayBuffer.nbytes(*shape, stacked) for shape in shapes.values()], size, agent.device, hint)
        buffers = {name: ReplayBuffer(*shape, stacked, agent.device, random) for name, shape in shapes.items()}
        return ReplayCollector(agent, buffers, random)

    def must_choose(self, optimizers: Iterable[Adam], *reference: Callable[..., Any]) -> bool:
        """Tell whether the gradient steps must be chosen again, as the code, optimizers or weights have changed.

        Fused passes and graphs hold the weights' addresses, which `share_memory`, `to` and the like move.
        """
        checksum = source_checksum(*reference)
        have_moved = self._addresses != [(each.data_ptr(), each.requires_grad) for each in self._tensors]
        if have_moved and self._graphs and self._agent.device.type == "cuda":
            raise RuntimeError(
                "the policy's weights were moved or frozen, and its CUDA graphs hold the old ones; make a new agent, "
                "and give it this one's state_dict()"
            )
        in_use = [(each, len(each.param_groups)) for each in optimizers]
        if checksum == self._checksum and in_use == self._optimizers and not have_moved:
            return False
        self._checksum = checksum
        self._optimizers = in_use
        self._tensors = [*self._agent.policy.parameters(), *self._agent.policy.buffers()]
        self._addresses = [(each.data_ptr(), each.requires_grad) for each in self._tensors]
        return True

    def for_ppo(
        self, step: Callable[[Tensor], None], collector: RolloutCollector, group: str, optimizer: Adam
    ) -> Callable[[Tensor], None]:
        """Return what takes a group's gradient steps in PPO, and tell its collector what to act with."""
        buffer = collector.buffers[group]
        path = self._choose(group, FusedPPO, buffer.model, optimizer)
        collector.actors[group] = (FusedActor if path == "fused" else Actor)(buffer)
        if path == "fused":
            return FusedPPO(self._agent, buffer, optimizer).gradient_step
        minibatch_size = cast(PPOConfig, self._agent.config).minibatch_size
        return FixedSizeStep(step, buffer, minibatch_size, self.call) if path == "graph" else step

    def for_c51(
        self, step: Callable[[], None], collector: ReplayCollector, group: str, target: QNetwork, optimizer: Adam
    ) -> Callable[[], object]:
        """Return what takes a group's gradient steps in C51, and tell its collector what to act with."""
        collector.actors[group] = online = collector.models[group]
        path = self._choose(group, FusedC51, online, optimizer)
        if path == "fused":
            collector.actors[group] = fused = FusedC51(self._agent, online, target, optimizer, collector.replays[group])
            return fused.gradient_step
        return functools.partial(self.call, step) if path == "graph" else step

    def describe(self) -> str:
        """Say how the gradient steps are taken, as in "fused updates"."""
        paths = " and ".join(sorted({"fused" if path == "fused" else "autograd" for path in self._paths.values()}))
        in_graphs = "graph" in self._paths.values() and self._agent.device.type == "cuda"
        return f"{paths} updates{' in CUDA graphs' if in_graphs else ''}"

    def _choose(self, group: str, fused: type[FusedPPO] | type[FusedC51], model: Any, optimizer: Adam) -> str:
        path = "reference"
        if self._checksum == fused.REFERENCE_CHECKSUM and is_own_adam(optimizer):
            can_fuse = self._may_fuse and fused.supports(self._agent, model, optimizer)
            path = "graph" if self._use_graphs else "fused" if can_fuse else path
        self._paths[group] = path
        self._agent._limit_threads = leave_cores_to_shards if set(self._paths.values()) == {"fused"} else None
        return path


def source_checksum(*functions: Callable[..., Any]) -> int:
    """Return a checksum of the source of some functions or methods. Anything that has no source counts as empty."""
    return zlib.crc32(b"".join(_source(getattr(function, "__code__", None)) for function in functions))


@functools.cache
def _source(code: CodeType | None) -> bytes:
    try:
        return inspect.getsource(code).encode() if isinstance(code, CodeType) else b""
    except OSError:
        return b""
