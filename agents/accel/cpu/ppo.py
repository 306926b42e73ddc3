"""PPO's acting and gradient step for a built-in MLP or the n-tuple network, with hand-written gradients."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from torch import Tensor

from parenv.agents.accel.cpu import simd
from parenv.agents.accel.cpu.encoder import FusedEncoder
from parenv.agents.accel.cpu.gradients import Gradients, Grads
from parenv.agents.accel.cpu.mlp import FusedMLP, is_plain
from parenv.agents.accel.cpu.ntuple import FusedNTuple, SparseGradient
from parenv.agents.accel.cpu.shards import Shards
from parenv.agents.agent import Agent
from parenv.agents.jit import kernel
from parenv.agents.nets.distributions import Categorical, Gaussian
from parenv.agents.nets.ntuple import NTupleModel
from parenv.agents.optim import SparseAdam
from parenv.agents.ppo.actor import Actor
from parenv.agents.ppo.buffer import RolloutBuffer
from parenv.agents.ppo.config import PPOConfig
from parenv.agents.ppo.model import ActorCritic
from parenv.jit.threads import in_parallel

LOSSES = "policy", "value", "entropy", "kl"
POLICY, VALUE, ENTROPY, KL = range(4)


class FusedActorCritic:
    """This runs an `ActorCritic` whose torsos are built-in MLPs. Its values are [batch, 1]."""

    def __init__(self, model: ActorCritic, grads: Grads | None = None) -> None:
        self.grads = grads
        self._critic = model.critic_trunk and FusedMLP(model.critic_trunk, [model.critic], grads)
        self._actor = FusedMLP(model.trunk, [model.actor] if self._critic else [model.actor, model.critic], grads)
        self._encode = FusedEncoder(model.encoder)
        self._encode_state = model.critic_encoder and FusedEncoder(model.critic_encoder)

    def infer(self, obs: Sequence[np.ndarray], rows: np.ndarray) -> list[np.ndarray]:
        """Return the distribution's parameters for some `rows`, and then the values if they cost nothing more."""
        return self._actor.forward(self._encode(obs, rows))

    def values(self, obs: Sequence[np.ndarray], rows: np.ndarray) -> np.ndarray:
        """Run a separate critic alone."""
        return self._critic.forward((self._encode_state or self._encode)(obs, rows))[0]  # type: ignore[union-attr]

    def forward(self, obs: Sequence[np.ndarray], rows: np.ndarray) -> list[np.ndarray]:
        """Return the distribution's parameters and the values."""
        encoded = self._encode(obs, rows)
        results = self._actor.forward(encoded)
        if self._critic:
            results += self._critic.forward(self._encode_state(obs, rows) if self._encode_state else encoded)
        return results

    def backward(self) -> None:
        """Fill the grads, once the results of `forward` have been overwritten with the loss's gradient for them."""
        self._actor.backward()
        if self._critic:
            self._critic.backward()


class FusedActor(Actor):
    """Stands in for `Actor`, for a model that `FusedPPO.supports`."""

    def __init__(self, buffer: RolloutBuffer) -> None:
        super().__init__(buffer)
        model: Any = buffer.model
        self._shards = Shards(model, passes=1 if model.shares_features else 0.5)
        kind: Any = FusedNTuple if isinstance(model, NTupleModel) else FusedActorCritic
        self._networks = [kind(model) for _ in range(self._shards.most)]
        self._log_std = model.head.log_std.detach().numpy() if isinstance(model.head, Gaussian) else None
        self._obs = [tensor.numpy() for tensor in buffer.obs]
        self._entries, self._cell = np.arange(buffer.capacity), buffer.cell.numpy()
        self._value = buffer.value.view(-1).numpy()
        by_entry = buffer.mask, buffer.noise.flatten(1), buffer.action, buffer.cell
        self._arrays = tuple(tensor.numpy() for tensor in (*by_entry, buffer.log_prob.view(-1)))

    def sample(self, entries: Any) -> None:
        """Store the actions for some entries, their log probabilities, and their values if those cost nothing more."""
        in_parallel(self._sample, self._shards.split(entries.start, entries.stop), self._networks)

    def _sample(self, entries: slice, network: Any) -> None:
        outputs, *values = network.infer(self._obs, self._entries[entries])
        if values:
            self._value[self._cell[entries]] = values[0][:, 0]
        if self._log_std is None:
            _sample_categorical(outputs, entries.start, *self._arrays)
        else:
            _sample_gaussian(outputs, entries.start, self._log_std, *self._arrays[1:])

    def _store_log_probs(self, entries: slice) -> None:
        pass  # `sample` has stored them.

    def _store_values(self, entries: slice) -> None:
        in_parallel(self._store_own_values, self._shards.split(entries.start, entries.stop), self._networks)

    def _store_own_values(self, entries: slice, network: FusedActorCritic) -> None:
        self._value[self._cell[entries]] = network.values(self._obs, self._entries[entries])[:, 0]


class FusedPPO:
    """Stands in for `PPO.gradient_step`."""

    REFERENCE_CHECKSUM = 0xAAF056AB
    """The checksum of the reference code whose results this class reproduces."""

    def __init__(self, agent: Agent, buffer: RolloutBuffer, optimizer: Any) -> None:
        model: Any = buffer.model
        self._agent = agent
        self._head = model.head
        self._obs = [tensor.numpy() for tensor in buffer.obs]
        self._mask, self._entry = buffer.mask.numpy(), buffer.entry.view(-1).numpy()
        self._returns = buffer.returns.view(-1).numpy()
        self._taken = buffer.action.numpy(), buffer.log_prob.view(-1).numpy(), buffer.advantage.view(-1).numpy()
        self._shards = Shards(model, passes=3)
        self._grads: Gradients | SparseGradient
        if isinstance(model, NTupleModel):
            self._networks: list[Any] = [FusedNTuple(model) for _ in range(self._shards.most)]
            self._grads = SparseGradient(optimizer, self._networks)
        else:
            self._grads = Gradients(optimizer, agent.ranks, self._shards.most)
            self._networks = [FusedActorCritic(model, grads) for grads in self._grads.shards]

    @staticmethod
    def supports(agent: Agent, model: Any, optimizer: object) -> bool:
        """Tell whether these passes would do all that autograd and `optimizer` would for `model`."""
        if type(model) is NTupleModel:  # Ranks exchange whole gradients, and the sparse step makes none.
            return isinstance(optimizer, SparseAdam) and is_plain(model) and not agent.ranks.is_distributed
        head = model.head
        is_simple = type(head) is Gaussian or (type(head) is Categorical and head.action_size == 1)
        return type(model) is ActorCritic and is_simple and is_plain(model, model.trunk, model.critic_trunk)

    def gradient_step(self, indices: Tensor) -> None:
        """Do as `PPO.gradient_step` does."""
        cells = indices.numpy()
        shards = [cells[part] for part in self._shards.split(0, len(cells))] if len(cells) else []
        sizes = [len(shard) for shard in shards]
        if shards:
            losses = np.dot(sizes, in_parallel(self._backward, shards, self._networks)) / len(cells)
            self._agent.log_losses(**dict(zip(LOSSES, losses.tolist(), strict=True)))
        self._grads.step(sizes, self._agent.config.max_grad_norm)

    def _backward(self, cells: np.ndarray, network: Any) -> np.ndarray:
        """Take the gradient of some transitions' loss through a network, and return the means of the `LOSSES`."""
        config = cast(PPOConfig, self._agent.config)
        entries = self._entry.take(cells)
        outputs, values = network.forward(self._obs, entries)
        # Each kernel overwrites a head's outputs with the loss's gradient for them.
        totals = np.zeros(len(LOSSES))
        _value_grads(values, cells, self._returns, float(config.value_weight), totals)
        samples = cells, entries, *self._taken, float(config.clip), float(config.entropy_weight)
        if isinstance(self._head, Gaussian):
            log_std = self._head.log_std
            _gaussian_grads(outputs, log_std.detach().numpy(), network.grads[log_std], samples, totals)
        else:
            _categorical_grads(outputs, self._mask, samples, totals)
        network.backward()
        return totals


@kernel
def _exp_logits(logits: np.ndarray, mask: np.ndarray, entries: np.ndarray) -> np.ndarray:
    """Subtract each row's largest legal logit from `logits`, and return their exponentials, with 0 for illegal ones."""
    for row in range(len(logits)):
        legal, top = mask[entries[row]], np.float32(-np.inf)
        for action in range(len(legal)):
            top = max(top, logits[row, action] if legal[action] else np.float32(-np.inf))
        for action in range(len(legal)):
            logits[row, action] = logits[row, action] - top if legal[action] else np.float32(0)
    exp_logits = simd.exp_of_all(logits)
    for row in range(len(logits)):
        for action in range(logits.shape[1]):
            exp_logits[row, action] *= mask[entries[row], action]
    return exp_logits


@kernel
def _sample_categorical(
    logits: np.ndarray,
    first: int,
    mask: np.ndarray,
    noise: np.ndarray,
    taken: np.ndarray,
    cell: np.ndarray,
    log_prob: np.ndarray,
) -> None:
    """Do as `Categorical.sample` does for the entries from `first` on, and store their log probabilities."""
    exp_logits = _exp_logits(logits, mask, np.arange(first, first + len(logits)))
    for row in range(len(logits)):
        entry, best, top, mass = first + row, 0, np.float32(-np.inf), np.float32(0)
        for action in range(logits.shape[1]):
            score = logits[row, action] + noise[entry, action]
            if mask[entry, action] and not score <= top:
                best, top = action, score
            mass += exp_logits[row, action]
        taken[entry, 0] = best
        log_prob[cell[entry]] = logits[row, best] - math.log(mass)


@kernel
def _sample_gaussian(
    means: np.ndarray,
    first: int,
    log_std: np.ndarray,
    noise: np.ndarray,
    taken: np.ndarray,
    cell: np.ndarray,
    log_prob: np.ndarray,
) -> None:
    """Do as `Gaussian.sample` does for the entries from `first` on, and store their log probabilities."""
    std, log_scale = np.exp(log_std), log_std.sum() + 0.5 * math.log(2 * math.pi) * len(log_std)
    for row in range(len(means)):
        entry, total = first + row, -log_scale
        for part in range(len(std)):
            taken[entry, part] = means[row, part] + noise[entry, part] * std[part]
            total -= 0.5 * noise[entry, part] ** 2
        log_prob[cell[entry]] = total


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
    ratio = math.exp(np.float64(log_ratio))
    is_clipped = ratio > 1 + clip if advantage > 0 else ratio < 1 - clip
    totals[POLICY] -= share * advantage * (min(max(ratio, 1 - clip), 1 + clip) if is_clipped else ratio)
    totals[KL] += share * (ratio - 1 - log_ratio)
    return 0.0 if is_clipped else -share * advantage * ratio


@kernel
def _categorical_grads(logits: np.ndarray, mask: np.ndarray, samples: Any, totals: np.ndarray) -> None:
    """Overwrite `logits` [batch, actions] with the loss's gradient for them."""
    cells, entries, taken, old_log_prob, advantage, clip, entropy_weight = samples
    share, actions = 1 / len(logits), logits.shape[1]
    exp_logits = _exp_logits(logits, mask, entries)
    for row in range(len(logits)):
        mass = weighted = np.float32(0)
        for action in range(actions):
            mass += exp_logits[row, action]
            weighted += exp_logits[row, action] * logits[row, action]
        mean_logit, log_mass = weighted / mass, math.log(mass)
        totals[ENTROPY] += share * (log_mass - mean_logit)
        log_ratio = logits[row, taken[entries[row], 0]] - log_mass - old_log_prob[cells[row]]
        grad = _surrogate_grad(log_ratio, advantage[cells[row]], clip, share, totals)
        for action in range(actions):
            entropy_grad = share * entropy_weight * (logits[row, action] - mean_logit)
            logits[row, action] = exp_logits[row, action] / mass * (entropy_grad - grad)
        logits[row, taken[entries[row], 0]] += grad


@kernel
def _gaussian_grads(
    means: np.ndarray, log_std: np.ndarray, log_std_grad: np.ndarray, samples: Any, totals: np.ndarray
) -> None:
    """Overwrite `means` [batch, width] with the loss's gradient for them, and fill `log_std_grad`."""
    cells, entries, taken, old_log_prob, advantage, clip, entropy_weight = samples
    width, log_scale = len(log_std), 0.0
    precision = np.empty(width)
    for part in range(width):
        precision[part], log_std_grad[part] = math.exp(-log_std[part]), -entropy_weight
        log_scale += log_std[part] + 0.5 * math.log(2 * math.pi)
    totals[ENTROPY] += log_scale + 0.5 * width
    for row in range(len(means)):
        log_prob = -log_scale
        for part in range(width):
            means[row, part] = noise = (taken[entries[row], part] - means[row, part]) * precision[part]
            log_prob -= 0.5 * noise * noise
        grad = _surrogate_grad(log_prob - old_log_prob[cells[row]], advantage[cells[row]], clip, 1 / len(means), totals)
        for part in range(width):
            log_std_grad[part] += grad * (means[row, part] ** 2 - 1)
            means[row, part] *= grad * precision[part]
