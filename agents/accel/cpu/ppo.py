"""PPO's gradient step for a built-in MLP with `Discrete` or `Box` actions, with hand-written gradients."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.optim import Adam

from parenv.agents.accel.cpu.mlp import FusedEncoder, FusedMLP, Gradients, is_plain
from parenv.agents.agent import Agent
from parenv.agents.jit import kernel
from parenv.agents.nets.distributions import Categorical, Gaussian
from parenv.agents.ppo.buffer import RolloutBuffer
from parenv.agents.ppo.config import PPOConfig
from parenv.agents.ppo.model import ActorCritic

LOSSES = "policy", "value", "entropy", "kl"
POLICY, VALUE, ENTROPY, KL = range(4)


class FusedPPO:
    """Stands in for `PPO.gradient_step` when it learns, and for the model when it acts."""

    REFERENCE_CHECKSUM = 0x0D5298E3
    """The checksum of the reference code whose results this class reproduces."""

    def __init__(self, agent: Agent, buffer: RolloutBuffer, optimizer: Adam) -> None:
        model = cast(ActorCritic, buffer.model)
        self._agent = agent
        self._head = model.head
        self._obs = [tensor.flatten(0, 1).numpy() for tensor in buffer.obs]
        self._mask, self._returns = (tensor.flatten(0, 1).numpy() for tensor in (buffer.mask, buffer.returns))
        self._samples = [tensor.flatten(0, 1).numpy() for tensor in (buffer.action, buffer.log_prob, buffer.advantage)]
        self._grads = grads = Gradients(optimizer, agent.ranks)
        self._critic = model.critic_trunk and FusedMLP(model.critic_trunk, [model.critic], grads)
        self._actor = FusedMLP(model.trunk, [model.actor] if self._critic else [model.actor, model.critic], grads)
        self._encode = FusedEncoder(model.encoder)
        self._encode_state = model.critic_encoder and FusedEncoder(model.critic_encoder)

    @staticmethod
    def supports(model: Any) -> bool:
        """Tell whether these passes would do all that autograd would for `model`."""
        head = model.head
        is_simple = type(head) is Gaussian or (type(head) is Categorical and head.action_size == 1)
        return type(model) is ActorCritic and is_simple and is_plain(model, model.trunk, model.critic_trunk)

    def infer(self, obs: Sequence[Tensor]) -> tuple[Tensor, Tensor | None]:
        """Do as `ActorCriticModel.infer` does."""
        outputs, *value = self._actor.forward(self._encode(obs))
        return torch.from_numpy(outputs), torch.from_numpy(value[0][:, 0]) if value else None

    def gradient_step(self, indices: Tensor) -> None:
        """Do as `PPO.gradient_step` does."""
        if len(indices):
            self._backward(indices.numpy())
        self._grads.step(self._agent.config.max_grad_norm, weight=len(indices))

    def _backward(self, batch: np.ndarray) -> None:
        config = cast(PPOConfig, self._agent.config)
        obs = [torch.from_numpy(array.take(batch, axis=0)) for array in self._obs]
        encoded = self._encode(obs)
        results = self._actor.forward(encoded)
        if self._critic:
            results += self._critic.forward(self._encode_state(obs) if self._encode_state else encoded)
        # Each kernel overwrites a head's outputs with the loss's gradient for them.
        outputs, values = results
        totals = np.zeros(len(LOSSES))
        _value_grads(values, batch, self._returns, float(config.value_weight), totals)
        samples = batch, *self._samples, float(config.clip), float(config.entropy_weight)
        if isinstance(self._head, Gaussian):
            log_std = self._head.log_std
            _gaussian_grads(outputs, log_std.detach().numpy(), self._grads.of[log_std], samples, totals)
        else:
            _categorical_grads(outputs, self._mask, samples, totals)
        if self._critic:
            self._critic.backward([results.pop()])
        self._actor.backward(results)
        self._agent.log_losses(**dict(zip(LOSSES, totals.tolist(), strict=True)))


@kernel
def _value_grads(values: np.ndarray, batch: np.ndarray, target: np.ndarray, weight: float, totals: np.ndarray) -> None:
    """Overwrite `values` [batch, 1] with the value loss's gradient for them."""
    total = 0.0
    for row in range(len(batch)):
        error = values[row, 0] - target[batch[row]]
        total += 0.5 * error * error
        values[row, 0] = weight * error / len(batch)
    totals[VALUE] += total / len(batch)


@kernel
def _surrogate_grad(log_ratio: float, advantage: float, clip: float, share: float, totals: np.ndarray) -> float:
    """Return the gradient of `clipped_surrogate` for a sample's log probability, times its `share` of the batch."""
    ratio = math.exp(log_ratio)
    unclipped, clipped = -advantage * ratio, -advantage * min(max(ratio, 1 - clip), 1 + clip)
    totals[POLICY] += share * (clipped if clipped > unclipped else unclipped)
    totals[KL] += share * (ratio - 1 - log_ratio)
    return 0.0 if clipped > unclipped else share * unclipped


@kernel
def _categorical_grads(logits: np.ndarray, mask: np.ndarray, samples: Any, totals: np.ndarray) -> None:
    """Overwrite `logits` [batch, actions] with the loss's gradient for them."""
    batch, taken, old_log_prob, advantage, clip, entropy_weight = samples
    share, actions = 1 / len(batch), logits.shape[1]
    exp_logits = np.empty(actions)
    for row in range(len(batch)):
        sample, top, mass, weighted = batch[row], -np.inf, 0.0, 0.0
        for action in range(actions):
            top = max(top, logits[row, action]) if mask[sample, action] else top
        for action in range(actions):
            exp_logits[action] = math.exp(logits[row, action] - top) if mask[sample, action] else 0.0
            mass += exp_logits[action]
            weighted += exp_logits[action] * logits[row, action]
        mean_logit, log_mass = weighted / mass, top + math.log(mass)
        totals[ENTROPY] += share * (log_mass - mean_logit)
        log_ratio = logits[row, taken[sample, 0]] - log_mass - old_log_prob[sample]
        grad = _surrogate_grad(log_ratio, advantage[sample], clip, share, totals)
        for action in range(actions):
            entropy_grad = share * entropy_weight * (logits[row, action] - mean_logit)
            logits[row, action] = exp_logits[action] / mass * (entropy_grad - grad)
        logits[row, taken[sample, 0]] += grad


@kernel
def _gaussian_grads(
    means: np.ndarray, log_std: np.ndarray, log_std_grad: np.ndarray, samples: Any, totals: np.ndarray
) -> None:
    """Overwrite `means` [batch, width] with the loss's gradient for them, and fill `log_std_grad`."""
    batch, taken, old_log_prob, advantage, clip, entropy_weight = samples
    width, log_scale = len(log_std), 0.0
    precision = np.empty(width)
    for part in range(width):
        precision[part], log_std_grad[part] = math.exp(-log_std[part]), -entropy_weight
        log_scale += log_std[part] + 0.5 * math.log(2 * math.pi)
    totals[ENTROPY] += log_scale + 0.5 * width
    for row in range(len(batch)):
        sample, log_prob = batch[row], -log_scale
        for part in range(width):
            means[row, part] = noise = (taken[sample, part] - means[row, part]) * precision[part]
            log_prob -= 0.5 * noise * noise
        grad = _surrogate_grad(log_prob - old_log_prob[sample], advantage[sample], clip, 1 / len(batch), totals)
        for part in range(width):
            log_std_grad[part] += grad * (means[row, part] ** 2 - 1)
            means[row, part] *= grad * precision[part]
