"""C51's gradient step and greedy actions for a built-in MLP, with hand-written gradients."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.optim import Adam

from parenv.agents.accel.cpu.mlp import FusedEncoder, FusedMLP, Gradients, is_plain
from parenv.agents.agent import Agent
from parenv.agents.c51.config import C51Config
from parenv.agents.c51.model import QNetwork
from parenv.agents.data.replay import Replay
from parenv.agents.jit import kernel

CROSS_ENTROPY, VALUE, BELOW, ABOVE = range(4)
"""The index of each mean in the kernels' `totals`."""
MIN_LOGIT = -50.0
"""Logits are clipped this far below the largest. A smaller one's products would be subnormal, which is slow."""


class FusedC51:
    """Stands in for `C51.gradient_step` when it learns, and for the online network when it acts."""

    REFERENCE_CHECKSUM = 0xB1230CC2
    """The checksum of the reference code whose results this class reproduces."""

    def __init__(self, agent: Agent, online: QNetwork, target: QNetwork, optimizer: Adam, replay: Replay) -> None:
        self._agent = agent
        self._replay = replay
        self._support = online.support.numpy()
        self._dueling = online.dueling
        self._grads = Gradients(optimizer, agent.ranks)
        self._online = FusedMLP(online.trunk, [online.output], self._grads)
        self._target = FusedMLP(target.trunk, [target.output])
        self._encode = FusedEncoder(online.encoder)  # The target's normalisers are always the same.

    @staticmethod
    def supports(model: QNetwork) -> bool:
        """Tell whether these passes would do all that autograd would for `model`."""
        return type(model) is QNetwork and is_plain(model, model.trunk)

    def best_actions(self, obs: Sequence[Tensor], legal: Tensor) -> Tensor:
        """Do as `QNetwork.best_actions` does."""
        return torch.from_numpy(self._argmax(self._outputs(self._online, self._encode(obs)), legal))

    def gradient_step(self) -> None:
        """Do as `C51.gradient_step` does."""
        config = cast(C51Config, self._agent.config)
        batch = self._replay.sample(config.batch_size, config.n_step, config.gamma)
        totals = np.zeros(4)
        next_obs = self._encode(batch.next_obs)
        outputs = self._outputs(self._target, next_obs)
        best = self._argmax(self._outputs(self._online, next_obs) if config.double else outputs, batch.next_legal)
        exp_logits = np.exp(_logits(outputs, best, self._dueling))
        targets = _project(exp_logits, batch.reward.numpy(), batch.discount.numpy(), self._support, totals)

        outputs = self._outputs(self._online, self._encode(batch.obs))
        logits = _logits(outputs, batch.action.numpy(), self._dueling)
        grads = np.exp(logits)
        log_targets = np.log(targets + 1e-30)
        batch.error.numpy()[:] = _cross_entropy_grad(logits, grads, targets, log_targets, batch.weight.numpy(), totals)
        _output_grads(grads, batch.action.numpy(), self._dueling, outputs)
        self._online.backward([outputs.reshape(len(outputs), -1)])
        self._grads.step(config.max_grad_norm)
        if config.prioritized:
            self._replay.update_priorities(batch, config.priority_exponent)
        cross_entropy, value, below, above = totals.tolist()
        self._agent.log_losses(clipped=below + above, clipped_above=above, cross_entropy=cross_entropy, value=value)

    def _outputs(self, network: FusedMLP, encoded: np.ndarray) -> np.ndarray:
        """Return the last layer's outputs [batch, heads, atoms]. A dueling network's first head is the state's."""
        return network.forward(encoded)[0].reshape(len(encoded), -1, len(self._support))

    def _argmax(self, outputs: np.ndarray, legal: Tensor) -> np.ndarray:
        return _largest_mean(np.exp(_logits(outputs, None, self._dueling)), legal.numpy(), self._support)


@kernel
def _logits(outputs: np.ndarray, actions: np.ndarray | None, dueling: bool) -> np.ndarray:
    """Return logits [batch, atoms] for `actions`, or [batch * actions, atoms] for all, less each row's maximum."""
    count, heads, atoms = outputs.shape
    each = heads - dueling if actions is None else 1
    logits, shared = np.empty((count * each, atoms), np.float32), np.zeros(atoms, np.float32)
    share = np.float32(1 / max(heads - 1, 1))
    for row in range(count):
        if dueling:
            for atom in range(atoms):
                shared[atom] = outputs[row, 0, atom]
            for head in range(1, heads):
                for atom in range(atoms):
                    shared[atom] -= share * outputs[row, head, atom]
        for column in range(each):
            position, head = row * each + column, dueling + (column if actions is None else actions[row])
            for atom in range(atoms):
                logits[position, atom] = shared[atom] + outputs[row, head, atom]
    for position in range(len(logits)):
        top = logits[position, 0]
        for atom in range(atoms):
            top = logits[position, atom] if logits[position, atom] > top else top
        for atom in range(atoms):
            logit = logits[position, atom] - top
            logits[position, atom] = np.float32(MIN_LOGIT) if logit < np.float32(MIN_LOGIT) else logit
    return logits


@kernel
def _largest_mean(exp_logits: np.ndarray, legal: np.ndarray, support: np.ndarray) -> np.ndarray:
    """Return each row's legal action with the largest expected return, from `exp_logits` [batch * actions, atoms]."""
    count, actions = legal.shape
    best = np.zeros(count, np.int64)
    for row in range(count):
        top = np.float32(-np.inf)
        for action in range(actions):
            mass = total = np.float32(0)
            for atom in range(len(support)):
                mass += exp_logits[row * actions + action, atom]
                total += exp_logits[row * actions + action, atom] * support[atom]
            if legal[row, action] and not total / mass <= top:
                best[row], top = action, total / mass
    return best


@kernel
def _project(
    exp_logits: np.ndarray, rewards: np.ndarray, discounts: np.ndarray, support: np.ndarray, totals: np.ndarray
) -> np.ndarray:
    """Return the target distributions [batch, atoms], as `losses.project` does."""
    count, atoms = exp_logits.shape
    targets, last, zero = np.zeros_like(exp_logits), np.float32(atoms - 1), np.float32(0)
    scale, slack = last / (support[-1] - support[0]), np.float32(1e-3)
    lower, upper, belows = np.empty(atoms, np.float32), np.empty(atoms, np.float32), np.empty(atoms, np.uint32)
    for row in range(count):
        mass = mean = under = over = zero
        for atom in range(atoms):
            mass += exp_logits[row, atom]
        for atom in range(atoms):
            prob = exp_logits[row, atom] / mass
            position = (rewards[row] + discounts[row] * support[atom] - support[0]) * scale
            under += prob if position < -slack else zero
            over += prob if position > last + slack else zero
            position = (position if position < last else last) if position > zero else zero
            belows[atom] = min(np.int32(position), np.int32(atoms - 2))
            upper[atom] = prob * (position - np.float32(belows[atom]))
            lower[atom] = prob - upper[atom]
            mean += prob * position
        for atom in range(atoms):
            targets[row, belows[atom]] += lower[atom]
        for atom in range(atoms):
            targets[row, belows[atom] + np.uint32(1)] += upper[atom]
        totals[VALUE] += (support[0] + mean / scale) / count
        totals[BELOW] += under / count
        totals[ABOVE] += over / count
    return targets


@kernel
def _cross_entropy_grad(
    logits: np.ndarray,
    exp_logits: np.ndarray,
    targets: np.ndarray,
    log_targets: np.ndarray,
    weights: np.ndarray,
    totals: np.ndarray,
) -> np.ndarray:
    """Overwrite `exp_logits` with the loss's gradient for the `logits`, and return the KL divergences."""
    count, atoms = logits.shape
    divergences = np.empty(count, np.float32)
    for row in range(count):
        mass = cross = own = np.float32(0)
        for atom in range(atoms):
            mass += exp_logits[row, atom]
            cross += targets[row, atom] * logits[row, atom]
            own += targets[row, atom] * log_targets[row, atom]
        loss, share = math.log(mass) - cross, weights[row] / np.float32(count)
        for atom in range(atoms):
            exp_logits[row, atom] = share * (exp_logits[row, atom] / mass - targets[row, atom])
        divergences[row] = loss + own
        totals[CROSS_ENTROPY] += loss / count
    return divergences


@kernel
def _output_grads(grads: np.ndarray, actions: np.ndarray, dueling: bool, out: np.ndarray) -> None:
    """Fill `out` [batch, heads, atoms] with the gradient for the outputs, from that for the `actions`' logits."""
    count, heads, atoms = out.shape
    for row in range(count):
        for head in range(heads):
            others = (1.0 if head == 0 else -1 / (heads - 1)) if dueling else 0.0
            factor = np.float32(others + (head == actions[row] + dueling))
            for atom in range(atoms):
                out[row, head, atom] = factor * grads[row, atom]
