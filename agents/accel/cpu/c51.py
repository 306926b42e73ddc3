"""C51's gradient step and greedy choice for a built-in MLP."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from parenv.agents.accel.cpu.inputs import Inputs
from parenv.agents.accel.cpu.mlp import Dense, Slopes, is_plain
from parenv.agents.c51.losses import QUpdate
from parenv.agents.c51.model import QNetwork
from parenv.agents.data.replay import Transitions
from parenv.agents.jit import kernel
from parenv.agents.optim import Descent

CROSS_ENTROPY, VALUE, BELOW, ABOVE = range(4)
"""Places among the totals."""
LEAST_LOGIT = -50.0
"""Below the largest. Its chance counts for nothing, and a smaller one's products would be subnormal, which is slow."""


class FusedC51(QUpdate):
    def __init__(self, model: QNetwork, target: QNetwork, double: bool, optimizer: Descent, totals: Tensor) -> None:
        super().__init__(model, target, double, optimizer, totals)
        self._slopes, self._support, self._dueling = Slopes(optimizer), model.support.numpy(), model.dueling
        self._learning, self._lagging = (
            Dense(model.trunk, [model.output], self._slopes),
            Dense(target.trunk, [target.output]),
        )
        self._encode = Inputs(model.encoder)  # the target's is always the same

    def best(self, raw: Sequence[Tensor], legal: Tensor) -> Tensor:
        return torch.from_numpy(self._best(self._outputs(self._learning, self._encode(raw)), legal))

    def descend(self, batch: Transitions, weights: Tensor) -> Tensor:
        dueling, totals, later = self._dueling, self._totals.numpy(), self._encode(batch.later)
        outputs = self._outputs(self._lagging, later)
        best = self._best(self._outputs(self._learning, later) if self._double else outputs, batch.later_legal)
        odds = np.exp(_logits(outputs, best, dueling))
        targets = _project(odds, batch.rewards.numpy(), batch.discounts.numpy(), self._support, totals)

        outputs, actions = (
            self._outputs(self._learning, self._encode(batch.observations)),
            batch.actions.numpy(),
        )
        logits = _logits(outputs, actions, dueling)
        slopes = np.exp(logits)
        divergences = _judge(logits, slopes, targets, np.log(targets + 1e-30), weights.numpy(), totals)
        _spread(slopes, actions, dueling, outputs)
        self._learning.backward([outputs.reshape(len(outputs), -1)])
        self._slopes.descend()
        return torch.from_numpy(divergences)

    def _outputs(self, network: Dense, encoded: np.ndarray) -> np.ndarray:
        """[batch, heads, atoms]. A dueling network's first head is the state's."""
        return network.forward(encoded)[0].reshape(len(encoded), -1, len(self._support))

    def _best(self, outputs: np.ndarray, legal: Tensor) -> np.ndarray:
        return _largest_mean(np.exp(_logits(outputs, None, self._dueling)), legal.numpy(), self._support)


def fused_c51(model: QNetwork, *rest: Any) -> FusedC51 | None:
    """Where it can stand in for autograd."""
    return FusedC51(model, *rest) if is_plain(model, model.trunk) else None


@kernel
def _logits(outputs: np.ndarray, actions: np.ndarray | None, dueling: bool) -> np.ndarray:
    """[batch, atoms] for `actions`, or [batch * actions, atoms] for all. Each is less its largest."""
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
            place, head = row * each + column, dueling + (column if actions is None else actions[row])
            for atom in range(atoms):
                logits[place, atom] = shared[atom] + outputs[row, head, atom]
    for place in range(len(logits)):
        top = logits[place, 0]
        for atom in range(atoms):
            top = logits[place, atom] if logits[place, atom] > top else top
        for atom in range(atoms):
            logit = logits[place, atom] - top
            logits[place, atom] = np.float32(LEAST_LOGIT) if logit < np.float32(LEAST_LOGIT) else logit
    return logits


@kernel
def _largest_mean(odds: np.ndarray, legal: np.ndarray, support: np.ndarray) -> np.ndarray:
    """The legal action with the largest expected return, from `odds` [batch * actions, atoms]."""
    count, actions = legal.shape
    best = np.zeros(count, np.int64)
    for row in range(count):
        top = np.float32(-np.inf)
        for action in range(actions):
            mass = total = np.float32(0)
            for atom in range(len(support)):
                mass += odds[row * actions + action, atom]
                total += odds[row * actions + action, atom] * support[atom]
            if legal[row, action] and not total / mass <= top:
                best[row], top = action, total / mass
    return best


@kernel
def _project(
    odds: np.ndarray, rewards: np.ndarray, discounts: np.ndarray, support: np.ndarray, totals: np.ndarray
) -> np.ndarray:
    """The targets [batch, atoms], as `objectives.project` gives them."""
    count, atoms = odds.shape
    targets, last, zero = np.zeros_like(odds), np.float32(atoms - 1), np.float32(0)
    scale, slack = last / (support[-1] - support[0]), np.float32(1e-3)
    lower, upper, belows = np.empty(atoms, np.float32), np.empty(atoms, np.float32), np.empty(atoms, np.uint32)
    for row in range(count):
        mass = mean = under = over = zero
        for atom in range(atoms):
            mass += odds[row, atom]
        for atom in range(atoms):
            chance, place = odds[row, atom] / mass, (rewards[row] + discounts[row] * support[atom] - support[0]) * scale
            under += chance if place < -slack else zero
            over += chance if place > last + slack else zero
            place = (place if place < last else last) if place > zero else zero
            belows[atom] = min(np.int32(place), np.int32(atoms - 2))
            upper[atom] = chance * (place - np.float32(belows[atom]))
            lower[atom] = chance - upper[atom]
            mean += chance * place
        for atom in range(atoms):
            targets[row, belows[atom]] += lower[atom]
        for atom in range(atoms):
            targets[row, belows[atom] + np.uint32(1)] += upper[atom]
        totals[VALUE] += (support[0] + mean / scale) / count
        totals[BELOW] += under / count
        totals[ABOVE] += over / count
    return targets


@kernel
def _judge(
    logits: np.ndarray,
    odds: np.ndarray,
    targets: np.ndarray,
    log_targets: np.ndarray,
    weights: np.ndarray,
    totals: np.ndarray,
) -> np.ndarray:
    """Overwrite `odds` with the loss's gradient for the `logits`, and return the KL divergences."""
    count, atoms = logits.shape
    divergences = np.empty(count, np.float32)
    for row in range(count):
        mass = cross = own = np.float32(0)
        for atom in range(atoms):
            mass += odds[row, atom]
            cross += targets[row, atom] * logits[row, atom]
            own += targets[row, atom] * log_targets[row, atom]
        loss, share = math.log(mass) - cross, weights[row] / np.float32(count)
        for atom in range(atoms):
            odds[row, atom] = share * (odds[row, atom] / mass - targets[row, atom])
        divergences[row] = loss + own
        totals[CROSS_ENTROPY] += loss / count
    return divergences


@kernel
def _spread(slopes: np.ndarray, actions: np.ndarray, dueling: bool, out: np.ndarray) -> None:
    """Fill `out` [batch, heads, atoms] with the gradient for the outputs, from that for the `actions`' logits."""
    count, heads, atoms = out.shape
    for row in range(count):
        for head in range(heads):
            others = (1.0 if head == 0 else -1 / (heads - 1)) if dueling else 0.0
            factor = np.float32(others + (head == actions[row] + dueling))
            for atom in range(atoms):
                out[row, head, atom] = factor * slopes[row, atom]
