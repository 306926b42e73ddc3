"""PPO's gradient step for a built-in MLP with `Discrete` or `Box` actions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from parenv.agents.accel.cpu.inputs import Inputs
from parenv.agents.accel.cpu.mlp import Dense, Slopes, is_plain
from parenv.agents.config import PPOConfig
from parenv.agents.jit import kernel
from parenv.agents.nets.distributions import Categorical, Gaussian
from parenv.agents.optim import Descent
from parenv.agents.ppo.model import ActorCritic, Model

POLICY, VALUE, ENTROPY, KL = range(4)
"""Places among the totals."""


class FusedPPO:
    """`inputs` and `samples` are the learner's, which a batch indexes. Each step adds its mean losses to `totals`."""

    def __init__(
        self,
        model: ActorCritic,
        config: PPOConfig,
        optimizer: Descent,
        inputs: Sequence[Tensor],
        samples: Sequence[Tensor],
        totals: Tensor,
    ) -> None:
        self._model, self._config, self._inputs, self._totals = model, config, inputs, totals.numpy()
        self._mask, self._choice, self._old_log_prob, self._advantage, self._target = (each.numpy() for each in samples)
        self._slopes = slopes = Slopes(optimizer)
        self._critic = model.critic_trunk and Dense(model.critic_trunk, [model.critic], slopes)
        self._actor = Dense(model.trunk, [model.actor] if self._critic else [model.actor, model.critic], slopes)
        self._head, self._encode = model.head, Inputs(model.encoder)
        self._central = model.critic_encoder and Inputs(model.critic_encoder)

    def infer(self, raw: Sequence[Tensor]) -> tuple[Tensor, Tensor | None]:
        outputs, *value = self._actor.forward(self._encode(raw))
        return torch.from_numpy(outputs), torch.from_numpy(value[0][:, 0]) if value else None

    def descend(self, batch: Tensor) -> None:
        places = batch.numpy()
        raw = [torch.from_numpy(tensor.numpy().take(places, axis=0)) for tensor in self._inputs]
        encoded = self._encode(raw)
        results = self._actor.forward(encoded)
        if self._critic:
            results += self._critic.forward(self._central(raw) if self._central else encoded)
        self._turn_into_slopes(results[0], results[1], places)
        if self._critic:
            self._critic.backward([results.pop()])
        self._actor.backward(results)
        self._slopes.descend()

    def _turn_into_slopes(self, outputs: np.ndarray, values: np.ndarray, batch: np.ndarray) -> None:
        config, head = self._config, self._head
        _value_slopes(values, batch, self._target, float(config.value_weight), self._totals)
        judged = (
            batch,
            self._choice,
            self._old_log_prob,
            self._advantage,
            float(config.clip),
            float(config.entropy_weight),
        )
        if isinstance(head, Gaussian):
            of_log_std = self._slopes.of[head.log_std]
            _gaussian_slopes(outputs, head.log_std.detach().numpy(), of_log_std, judged, self._totals)
        else:
            _categorical_slopes(outputs, self._mask, judged, self._totals)


def fused_ppo(model: Model, config: PPOConfig, *rest: Any) -> FusedPPO | None:
    """Where it can stand in for autograd."""
    head = model.head
    head_suits = isinstance(head, Gaussian) or (isinstance(head, Categorical) and head.action_size == 1)
    if isinstance(model, ActorCritic) and head_suits and is_plain(model, model.trunk, model.critic_trunk):
        return FusedPPO(model, config, *rest)
    return None


@kernel
def _value_slopes(values: np.ndarray, batch: np.ndarray, target: np.ndarray, weight: float, totals: np.ndarray) -> None:
    total = 0.0
    for row in range(len(batch)):
        error = values[row, 0] - target[batch[row]]
        total += 0.5 * error * error
        values[row, 0] = weight * error / len(batch)
    totals[VALUE] += total / len(batch)


@kernel
def _surrogate_slope(log_ratio: float, advantage: float, clip: float, share: float, totals: np.ndarray) -> float:
    """Of `clipped_surrogate`, times the sample's `share` of the batch, for its log probability."""
    ratio = math.exp(log_ratio)
    free, clipped = -advantage * ratio, -advantage * min(max(ratio, 1 - clip), 1 + clip)
    totals[POLICY] += share * (clipped if clipped > free else free)
    totals[KL] += share * (ratio - 1 - log_ratio)
    return 0.0 if clipped > free else share * free


@kernel
def _categorical_slopes(logits: np.ndarray, mask: np.ndarray, judged: Any, totals: np.ndarray) -> None:
    """Overwrite `logits` [batch, actions] with the loss's gradient for them."""
    batch, choice, old_log_prob, advantage, clip, entropy_weight = judged
    share, actions = 1 / len(batch), logits.shape[1]
    chances = np.empty(actions)
    for row in range(len(batch)):
        sample, top, mass, weighted = batch[row], -np.inf, 0.0, 0.0
        for action in range(actions):
            top = max(top, logits[row, action]) if mask[sample, action] else top
        for action in range(actions):
            chances[action] = math.exp(logits[row, action] - top) if mask[sample, action] else 0.0
            mass += chances[action]
            weighted += chances[action] * logits[row, action]
        mean_logit, log_mass = weighted / mass, top + math.log(mass)
        totals[ENTROPY] += share * (log_mass - mean_logit)
        log_ratio = logits[row, choice[sample, 0]] - log_mass - old_log_prob[sample]
        slope = _surrogate_slope(log_ratio, advantage[sample], clip, share, totals)
        for action in range(actions):
            of_entropy = share * entropy_weight * (logits[row, action] - mean_logit)
            logits[row, action] = chances[action] / mass * (of_entropy - slope)
        logits[row, choice[sample, 0]] += slope


@kernel
def _gaussian_slopes(
    means: np.ndarray, log_std: np.ndarray, of_log_std: np.ndarray, judged: Any, totals: np.ndarray
) -> None:
    """Overwrite `means` [batch, width] with the loss's gradient for them, and fill `of_log_std`."""
    batch, choice, old_log_prob, advantage, clip, entropy_weight = judged
    width, log_scale = len(log_std), 0.0
    precision = np.empty(width)
    for part in range(width):
        precision[part], of_log_std[part] = math.exp(-log_std[part]), -entropy_weight
        log_scale += log_std[part] + 0.5 * math.log(2 * math.pi)
    totals[ENTROPY] += log_scale + 0.5 * width
    for row in range(len(batch)):
        sample, log_prob = batch[row], -log_scale
        for part in range(width):
            means[row, part] = noise = (choice[sample, part] - means[row, part]) * precision[part]
            log_prob -= 0.5 * noise * noise
        slope = _surrogate_slope(log_prob - old_log_prob[sample], advantage[sample], clip, 1 / len(batch), totals)
        for part in range(width):
            of_log_std[part] += slope * (means[row, part] ** 2 - 1)
            means[row, part] *= slope * precision[part]
