"""Proximal policy optimisation (Schulman et al. 2017), with one shared policy for each group of agents."""

import zlib
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch
from gymnasium.vector import VectorEnv

from parenv.agents.accel.cuda.ppo import ResidentCollector
from parenv.agents.agent import Agent
from parenv.agents.agent import Progress as Progress
from parenv.agents.config import PPOConfig
from parenv.agents.data.rows import RowView
from parenv.agents.distributed import join
from parenv.agents.nets.ntuple import NTupleModel
from parenv.agents.nets.torsos import Network
from parenv.agents.ppo.buffer import RolloutBuffer
from parenv.agents.ppo.collector import Collector
from parenv.agents.ppo.learner import PPOLearner
from parenv.agents.ppo.model import Spaces
from parenv.batch.protocol import DeviceVectorEnv


class PPO(Agent):
    """Trains on `envs`, which must reset on the next step.

    Args:
        envs: A vector env. The agent resets and steps it, and leaves closing it to you.
        config: By default, the settings that are tuned for this env if there are any.
        seed: For the weights, the sampling and the envs.
        device: "auto" takes a CUDA GPU if one works and the network is large enough to gain from it, or else the CPU.
        network: Your own trunk, from observations to features [batch, width], which actor and critic then share; or a
            function that makes one from an observation space.
        distributed: Whether the ranks of `torch.distributed` train one policy together. By default they do under
            `torchrun`. Each rank makes its own `envs`, and the same calls as the others.
    """

    _SETTINGS = PPOConfig

    def __init__(
        self,
        envs: VectorEnv,
        config: PPOConfig | None = None,
        *,
        seed: int | None = None,
        device: str = "auto",
        network: Network | None = None,
        distributed: bool | None = None,
    ) -> None:
        self._envs, view = envs, RowView(envs)
        self.config = config = config or self._SETTINGS.tuned(envs)
        self._SETTINGS.check_is(config)
        if config.first_ready and isinstance(envs, DeviceVectorEnv):
            raise ValueError("a game on a GPU has no workers; leave first_ready off")
        state_space = getattr(envs.unwrapped, "state_space", None) if config.central_critic else None
        if config.central_critic and state_space is None:
            raise ValueError("central_critic needs a PettingZoo env that has state() and state_space; leave it off")
        groups = {
            name: Spaces(group.observation_space, group.action_space, state_space)
            for name, group in view.groups.items()
        }
        self._fixed = config.graphs or isinstance(envs, DeviceVectorEnv)
        """No shape depends on the data."""
        if (ranks := join(distributed)).is_distributed and config.graphs:
            raise ValueError("CUDA graphs cannot hold the ranks' exchanges; leave graphs off, or train with one rank")
        super().__init__(groups, config, seed, device, network, ranks)
        worlds = getattr(envs.unwrapped, "num_worlds", envs.num_envs)
        self._first_world = sum(ranks.gather(worlds)[: ranks.rank])
        if self._fixed and len(sizes := set(ranks.gather(envs.num_envs))) > 1:
            raise ValueError(f"a game on a GPU needs the same num_envs on every rank, not {sorted(sizes)}")
        self._generator = torch.Generator(self.device).manual_seed(self._own_seed(self._sampling_seed))
        self._learners, rollouts = {}, {}
        for name, model in self.policy.by_group().items():
            if isinstance(model, NTupleModel):
                model.take_moves(envs.metadata)
            rollouts[name] = rollout = RolloutBuffer(
                model, config.rollout_steps, len(view.groups[name].rows), self._generator, view.multi_agent
            )
            if config.graphs:
                rollout.act_in_graph()
            self._learners[name] = PPOLearner(rollout, config, self._fixed, ranks)
        self._collector = (
            ResidentCollector(envs, rollout, config.graphs)
            if isinstance(envs, DeviceVectorEnv)
            else Collector(envs, view, rollouts, config.first_ready)
        )
        self._tally = self._collector.tally

    def state_dict(self) -> dict[str, Any]:
        """A copy of the weights, normalisers, optimisers and random state."""
        optimizers = {name: learner.optimizer.state_dict() for name, learner in self._learners.items()}
        return deepcopy(
            {"policy": self.policy.state_dict(), "optimizers": optimizers, "random": self._generator.get_state()}
        )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.policy.load_state_dict(state["policy"])
        for name, learner in self._learners.items():
            learner.optimizer.load_state_dict(state["optimizers"][name])
        if (random := state["random"].cpu()).shape == self._generator.get_state().shape and self._ranks.is_main:
            self._generator.set_state(random)
        else:  # each kind of device has its own kind of generator, and each rank its own stream
            self._generator.manual_seed(self._own_seed(zlib.crc32(random.numpy().tobytes())))

    def _own_seed(self, seed: int) -> int:
        return seed if self._ranks.is_main else zlib.crc32(f"{seed} {self._ranks.rank}".encode())

    def _follow_lead(self) -> None:
        """In case rank 0 alone has loaded or changed something."""
        self._ranks.broadcast(self.policy.state_dict().values())
        for learner in self._learners.values():
            learner.optimizer.follow_lead()
            encoder = learner.rollout.model.encoder
            encoder.frozen = self._ranks.gather(encoder.frozen)[0]

    def _fuse(self) -> None:
        for learner in self._learners.values():
            learner.fuse()

    def _fused_groups(self) -> list[bool]:
        return [learner.is_fused for learner in self._learners.values()]

    def _begin(self, seed: int | None) -> None:
        self._follow_weights()
        self._follow_lead()
        self._collector.reset(None if seed is None else seed + self._first_world)

    def _in_play(self) -> dict[str, Any]:
        return {name: learner.in_play() for name, learner in self._learners.items()}

    def _rejoin(self, in_play: dict[str, Any]) -> None:
        for name, learner in self._learners.items():
            for live, kept in zip(learner.in_play(), in_play[name], strict=True):
                live.copy_(kept)

    def _advance(self, done: float, learning_rate: float) -> Mapping[str, dict[str, float]]:
        if self.config.final_noise is not None:
            for learner in self._learners.values():
                learner.rollout.model.head.clamp_std(self.config.final_noise, done)
        self._collector.collect()
        losses = {name: self._update(name, learning_rate) for name in self._learners}
        self._collector.settle()
        return {name: {key: float(loss) for key, loss in own.items()} for name, own in losses.items()}

    def _update(self, group: str, learning_rate: float) -> dict[str, torch.Tensor]:
        learner = self._learners[group]
        return learner.update(learner.rollout.reward, learning_rate)
