"""Generative adversarial imitation learning (Ho and Ermon 2016): PPO, with rewards from a discriminator."""

import copy
import os
import statistics
from collections.abc import Callable
from typing import Any

import torch
from gymnasium.vector import VectorEnv
from torch import Tensor, nn
from torch.nn.functional import softplus

from parenv.agents.data.demonstrations import Demonstrations
from parenv.agents.data.rows import RowView
from parenv.agents.gail.behavior_cloning import clone
from parenv.agents.gail.config import GAILConfig
from parenv.agents.gail.discriminator import Discriminator, Samples, expert_samples, policy_samples, terminal_weight
from parenv.agents.gail.rewards import imitation_reward, move_to_ends
from parenv.agents.nets.normalizers import share_normalizers
from parenv.agents.nets.torsos import Network
from parenv.agents.opponents.frozen import Frozen
from parenv.agents.optim import load_optimizer_state, optimizer_state, set_lr
from parenv.agents.ppo.agent import PPO
from parenv.options import check_count

CHUNK = 4096
"""The number of samples that are scored in one forward pass."""


class GAIL(PPO):
    """Generative adversarial imitation learning. It takes `PPO`'s arguments, with a `GAILConfig`.

    Args:
        demonstrations: What the expert did, or the path of a file of it. With a `policy_mapping`, a policy imitates
            all the recorded agents that have its spaces.
        discriminator: Your own torso for the discriminator, given as `network` is. Its input is a tuple of the encoded
            observation, the encoded action, and [batch, 1] flags of terminal states. parenv adds the last layer.

    Attributes:
        discriminators: Each group's discriminator.
    """

    algorithm_name = "GAIL"
    config_class = GAILConfig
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
        discriminator: Network | None = None,
        eval_envs: VectorEnv | None = None,
        policy_mapping: Callable[[Any], str] | None = None,
        frozen: Frozen | None = None,
        distributed: bool | None = None,
    ) -> None:
        if isinstance(demonstrations, str | os.PathLike):
            demonstrations = Demonstrations.load(demonstrations)
        if not isinstance(demonstrations, Demonstrations):
            raise TypeError(
                f"GAIL takes Demonstrations or a path after the envs, not {demonstrations!r:.80}; "
                "get them from record, from_dataset or from_minari"
            )
        self.demonstrations = demonstrations
        self._discriminator_network = discriminator
        self._by_env_group = demonstrations.for_groups(RowView(envs).groups)
        players: dict[str, Any] = {"eval_envs": eval_envs, "policy_mapping": policy_mapping, "frozen": frozen}
        super().__init__(envs, config, seed=seed, device=device, network=network, distributed=distributed, **players)

    def setup(self) -> None:
        """Make PPO's collector and optimizers, and a discriminator with its own optimizer for each group."""
        super().setup()
        places = self.policy.mapping and self.policy.mapping.places
        self._experts = {name: self._by_env_group[places[name].group if places else name] for name in self.groups}
        self.discriminators, self._discriminator_optimizers, self._expert_samples = {}, {}, {}
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(self.sampling_seed + 1)
            for name, expert in self._experts.items():
                network = self._discriminator_network
                if isinstance(network, nn.Module) and len(self._experts) > 1:
                    network = copy.deepcopy(network)
                discriminator = Discriminator(expert.observation_space, expert.action_space, self.config, network)
                share_normalizers(discriminator, self.ranks)
                self.discriminators[name] = discriminator.to(self.device)
                self._discriminator_optimizers[name] = self._accelerator.adam(discriminator)
                self._expert_samples[name] = expert_samples(expert, self.config.absorbing, self.device)

    def update_policy(self, group: str) -> None:
        """Train the discriminator on a rollout, replace the rollout's rewards with its own, and update as PPO does."""
        buffer = self.buffers[group]
        if self.ranks.all_reduce(buffer.active[:-1].sum()):
            set_lr(self._discriminator_optimizers[group], self.annealed("discriminator_learning_rate"))
            self._accelerator.call(self._relabel, group)
        else:
            buffer.reward.zero_()
        super().update_policy(group)

    def update_discriminator(self, group: str, samples: Samples) -> None:
        """Take the discriminator's gradient steps, each on as many of the expert's samples as of the policy's."""
        discriminator, optimizer = self.discriminators[group], self._discriminator_optimizers[group]
        expert = self._expert_samples[group]
        weight = terminal_weight(expert, samples)
        shape = self.config.discriminator_updates, self.config.discriminator_batch_size
        batches = [side.draw(shape, weight, self.generator) for side in (expert, samples)]
        discriminator.train()
        for expert_batch, policy_batch in zip(*batches, strict=True):
            pairs = zip(expert.inputs, samples.inputs, strict=True)
            inputs = [torch.cat([theirs[expert_batch], ours[policy_batch]]) for theirs, ours in pairs]
            discriminator.encoder.update(inputs)
            optimizer.zero_grad()
            self.discriminator_loss(discriminator, discriminator.encode(inputs)).backward()
            self.ranks.average_gradients(discriminator, weight=samples.is_pair.sum())
            optimizer.step()
        discriminator.eval()

    def discriminator_loss(self, discriminator: Discriminator, encoded: list[Tensor]) -> Tensor:
        """Return the scalar loss of a batch whose first half is the expert's, and whose second is the policy's."""
        expert_logits, policy_logits = discriminator(encoded).chunk(2)
        loss = (softplus(-expert_logits) + softplus(policy_logits)).mean()
        self.log_losses(discriminator=loss, expert_accuracy=(expert_logits > 0).float().mean())
        self.log_losses(policy_accuracy=(policy_logits < 0).float().mean())
        if not self.config.gradient_penalty:
            return loss
        return loss + self.config.gradient_penalty * discriminator.gradient_penalty(encoded, self.generator)

    def _relabel(self, group: str) -> None:
        config, buffer, discriminator = self.config, self.buffers[group], self.discriminators[group]
        samples = policy_samples(buffer, config.absorbing, like=self._expert_samples[group])
        self.update_discriminator(group, samples)
        pair_scores, terminal_scores = torch.zeros((2, *buffer.reward.shape), device=self.device)
        with torch.no_grad():
            for indices in self._accelerator.nonzero(samples.is_pair | samples.is_terminal).split(CHUNK):
                logits = discriminator(discriminator.encode([tensor[indices] for tensor in samples.inputs]))
                scores, cells = imitation_reward(logits, config.reward_form), buffer.cell[indices]
                pair_scores.view(-1)[cells] = scores * samples.is_pair[indices]
                terminal_scores.view(-1)[cells] = scores * samples.is_terminal[indices]
        reward = move_to_ends(pair_scores, buffer.active | buffer.terminated | buffer.truncated)
        if config.absorbing:  # A terminal state is never left (after Kostrikov et al. 2019).
            reward += terminal_scores * (config.gamma / (1 - config.gamma))
        buffer.reward.mul_(config.env_reward_weight).add_(reward)

    def clone(self, updates: int = 2000) -> float:
        """Do behaviour cloning, on batches of 256 transitions. It is a warm start before `train`, and alone a baseline.

        Returns:
            The mean negative log-likelihood of the expert's actions.
        """
        check_count("updates", updates)
        self.references = {}  # The next update takes the clone as the reference.
        self.synchronize()
        return statistics.fmean(
            clone(model, self._experts[name], updates, self.config.sequence_length, self.generator, self.ranks)
            for name, model in self.policy.by_group().items()
        )

    @property
    def _is_cloned(self) -> bool:
        return any(model.encoder.frozen for model in self.policy.by_group().values())

    def _reference_weight(self) -> float:
        stays_near_clone = self._is_cloned and not self.config.rnn
        return super()._reference_weight() or self.config.clone_kl_weight * stays_near_clone

    def synchronize(self) -> None:
        """Give every rank the policy, discriminators and optimizer state of rank 0."""
        super().synchronize()
        for name, optimizer in self._discriminator_optimizers.items():
            self.ranks.broadcast(self.discriminators[name].state_dict().values())
            self.ranks.broadcast(tensor for state in optimizer.state.values() for tensor in state.values())

    def training_state(self) -> dict[str, Any]:
        """Return PPO's state, with the discriminators and their optimizers."""
        discriminators = {
            name: {"network": self.discriminators[name].state_dict(), "optimizer": optimizer_state(optimizer)}
            for name, optimizer in self._discriminator_optimizers.items()
        }
        return super().training_state() | {"adversaries": discriminators, "cloned": self._is_cloned}

    def load_training_state(self, state: dict[str, Any]) -> None:
        """Put back what `training_state` gave."""
        super().load_training_state(state)
        for name, optimizer in self._discriminator_optimizers.items():
            self.discriminators[name].load_state_dict(state["adversaries"][name]["network"])
            load_optimizer_state(optimizer, state["adversaries"][name]["optimizer"])
            self.buffers[name].model.encoder.frozen = state["cloned"]
