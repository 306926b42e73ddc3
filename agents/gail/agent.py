"""Generative adversarial imitation learning (Ho and Ermon 2016): PPO, with rewards from a discriminator."""

import os
import statistics
from copy import deepcopy
from typing import Any

import torch
from gymnasium.vector import VectorEnv

from parenv.agents.config import GAILConfig
from parenv.agents.data.demonstrations import Demonstrations
from parenv.agents.data.rows import RowView
from parenv.agents.gail.behavior_cloning import clone
from parenv.agents.gail.discriminator import Adversary
from parenv.agents.nets.torsos import Network
from parenv.agents.ppo.agent import PPO
from parenv.options import check_count


class GAIL(PPO):
    """Learns to act in `envs` as in `demonstrations`, or in the file of them at that path. The rest is as for `PPO`."""

    _SETTINGS = GAILConfig
    config: GAILConfig

    def __init__(
        self,
        envs: VectorEnv,
        demonstrations: Demonstrations | str | os.PathLike[str],
        config: GAILConfig | None = None,
        *,
        seed: int | None = None,
        device: str = "auto",
        network: Network | None = None,
        distributed: bool | None = None,
    ) -> None:
        if isinstance(demonstrations, str | os.PathLike):
            demonstrations = Demonstrations.load(demonstrations)
        if not isinstance(demonstrations, Demonstrations):
            raise TypeError(
                f"GAIL takes Demonstrations or a path after the envs, not {demonstrations!r:.80}; "
                "get them from record, from_dataset or from_minari"
            )
        self._experts = demonstrations.for_groups(RowView(envs).groups)
        super().__init__(envs, config, seed=seed, device=device, network=network, distributed=distributed)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(self._sampling_seed + 1)
            self._adversaries = {
                name: Adversary(self._experts[name], learner.rollout, self.config, self._fixed, self._ranks)
                for name, learner in self._learners.items()
            }

    def clone(self, updates: int = 2000) -> float:
        """Behaviour cloning, on batches of 256 moves: a warm start before `train`, and alone a baseline.

        Returns the mean negative log-likelihood of the expert's actions.
        """
        check_count("updates", updates)
        self._follow_lead()
        return statistics.fmean(
            clone(model, self._experts[name], updates, self._generator, self._ranks)
            for name, model in self.policy.by_group().items()
        )

    def state_dict(self) -> dict[str, Any]:
        """PPO's, with the discriminators and their optimisers."""
        adversaries = {
            name: {"network": adversary.network.state_dict(), "optimizer": adversary.optimizer.state_dict()}
            for name, adversary in self._adversaries.items()
        }
        cloned = any(model.encoder.frozen for model in self.policy.by_group().values())
        return super().state_dict() | {"adversaries": deepcopy(adversaries), "cloned": cloned}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for name, adversary in self._adversaries.items():
            adversary.network.load_state_dict(state["adversaries"][name]["network"])
            adversary.optimizer.load_state_dict(state["adversaries"][name]["optimizer"])
            self.policy.by_group()[name].encoder.frozen = state["cloned"]

    def _follow_lead(self) -> None:
        super()._follow_lead()
        for adversary in self._adversaries.values():
            self._ranks.broadcast(adversary.network.state_dict().values())
            adversary.optimizer.follow_lead()

    def _update(self, group: str, learning_rate: float) -> dict[str, torch.Tensor]:
        pace = learning_rate / self.config.learning_rate if self.config.learning_rate else 1.0
        reward, losses = self._adversaries[group].judge(pace)
        return self._learners[group].update(reward, learning_rate) | losses
