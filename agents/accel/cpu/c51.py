"""C51's gradient step and greedy actions for a built-in MLP, with hand-written gradients."""

import math
from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.optim import Adam

from parenv.agents.accel.cpu import simd
from parenv.agents.accel.cpu.encoder import FusedEncoder, Inputs
from parenv.agents.accel.cpu.gradients import Gradients
from parenv.agents.accel.cpu.mlp import FusedMLP, is_plain
from parenv.agents.accel.cpu.shards import Shards
from parenv.agents.agent import Agent
from parenv.agents.c51.config import C51Config
from parenv.agents.c51.model import QNetwork
from parenv.agents.data.replay import Replay
from parenv.agents.jit import kernel
from parenv.jit.threads import in_parallel

CROSS_ENTROPY, VALUE, BELOW, ABOVE = range(4)
"""The index of each mean in the kernels' `totals`."""
Arrays = Sequence[np.ndarray]


class FusedC51:
    """Stands in for `C51.gradient_step` when it learns, and for the online network when it acts."""

    REFERENCE_CHECKSUM = 0xB1230CC2
    """The checksum of the reference code whose results this class reproduces."""

    def __init__(self, agent: Agent, online: QNetwork, target: QNetwork, optimizer: Adam, replay: Replay) -> None:
        self._agent = agent
        self._replay = replay
        self._head = online.support.numpy(), online.dueling
        self._shards = Shards(online, passes=4)
        self._grads = Gradients(optimizer, agent.ranks, self._shards.most)
        self._online = [FusedMLP(online.trunk, [online.output], grads) for grads in self._grads.shards]
        self._target = FusedMLP(target.trunk, [target.output])
        self._encode = FusedEncoder(online.encoder)  # The target's normalisers are always the same.

    @staticmethod
    def supports(agent: Agent, model: QNetwork, optimizer: object) -> bool:
        """Tell whether these passes would do all that autograd would for `model`."""
        return type(model) is QNetwork and is_plain(model, model.trunk)

    def best_actions(self, obs: Sequence[Tensor], legal: Tensor) -> Tensor:
        """Do as `QNetwork.best_actions` does."""
        inputs = self._encode([leaf.numpy() for leaf in obs], np.arange(len(legal)))
        return torch.from_numpy(_argmax(self._outputs(self._online[0], inputs), legal.numpy(), *self._head))

    def gradient_step(self) -> None:
        """Do as `C51.gradient_step` does."""
        config = cast(C51Config, self._agent.config)
        batch = self._replay.sample(config.batch_size, config.n_step, config.gamma)
        obs, next_obs = ([leaf.numpy() for leaf in leaves] for leaves in (batch.obs, batch.next_obs))
        tensors = batch.action, batch.reward, batch.discount, batch.next_legal, batch.weight, batch.error
        arrays = [np.arange(config.batch_size), *(tensor.numpy() for tensor in tensors)]
        shards = [[array[part] for array in arrays] for part in self._shards.split(0, config.batch_size)]
        means = in_parallel(partial(self._backward, config, obs, next_obs), shards, self._online)
        self._grads.step(sizes := [len(shard[0]) for shard in shards], config.max_grad_norm)
        if config.prioritized:
            self._replay.update_priorities(batch, config.priority_exponent)
        cross_entropy, value, below, above = (np.dot(sizes, means) / config.batch_size).tolist()
        self._agent.log_losses(clipped=below + above, clipped_above=above, cross_entropy=cross_entropy, value=value)

    def _backward(
        self, config: C51Config, obs: Arrays, next_obs: Arrays, shard: Arrays, online: FusedMLP
    ) -> np.ndarray:
        """Take the gradient of a shard's loss through `online`, and return the kernels' `totals`."""
        rows, action, reward, discount, next_legal, weight, error = shard
        totals = np.zeros(4)
        inputs = self._encode(next_obs, rows)
        outputs = self._outputs(self._target, inputs)
        choosing = self._outputs(online, inputs) if config.double else outputs
        targets = _target_distribution(outputs, choosing, next_legal, reward, discount, *self._head, totals)
        outputs = self._outputs(online, self._encode(obs, rows))
        _loss_grads(outputs, action, targets, weight, error if config.prioritized else error[:0], self._head[1], totals)
        online.backward()
        return totals

    def _outputs(self, network: FusedMLP, inputs: Inputs) -> np.ndarray:
        """Return the last layer's outputs [batch, heads, atoms]. A dueling network's first head is the state's."""
        (outputs,) = network.forward(inputs)
        return outputs.reshape(len(outputs), -1, len(self._head[0]))


@kernel
def _argmax(outputs: np.ndarray, legal: np.ndarray, support: np.ndarray, dueling: bool) -> np.ndarray:
    """Do as `QNetwork.argmax` does."""
    return _largest_mean(simd.exp_of_all(_logits(outputs, None, dueling)), legal, support)


@kernel
def _target_distribution(
    outputs: np.ndarray,
    choosing: np.ndarray,
    legal: np.ndarray,
    rewards: np.ndarray,
    discounts: np.ndarray,
    support: np.ndarray,
    dueling: bool,
    totals: np.ndarray,
) -> np.ndarray:
    """Do as `C51.target_distribution` does, from the target network's `outputs` and those that choose the action."""
    best = _argmax(choosing, legal, support, dueling)
    return _project(simd.exp_of_all(_logits(outputs, best, dueling)), rewards, discounts, support, totals)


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
            logits[position, atom] -= top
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
def _loss_grads(
    outputs: np.ndarray,
    actions: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    divergences: np.ndarray,
    dueling: bool,
    totals: np.ndarray,
) -> None:
    """Overwrite `outputs` with the loss's gradient for them. Fill in the KL `divergences`, unless that is empty."""
    logits = _logits(outputs, actions, dueling)
    grads = simd.exp_of_all(logits)
    count, atoms = logits.shape
    for row in range(count):
        mass = cross = np.float32(0)
        for atom in range(atoms):
            mass += grads[row, atom]
            cross += targets[row, atom] * logits[row, atom]
        loss, share = math.log(mass) - cross, weights[row] / np.float32(count)
        for atom in range(atoms):
            grads[row, atom] = share * (grads[row, atom] / mass - targets[row, atom])
        totals[CROSS_ENTROPY] += loss / count
        if len(divergences):
            for target in targets[row]:
                loss += target * math.log(target) if target > 1e-9 else np.float32(0)
            divergences[row] = loss
    _output_grads(grads, actions, dueling, outputs)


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
