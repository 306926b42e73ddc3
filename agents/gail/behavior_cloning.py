"""Behaviour cloning: fitting an actor to an expert's actions by maximum likelihood."""

from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_

from parenv.agents.data.trajectories import Trajectories
from parenv.agents.distributed import Ranks
from parenv.agents.nets.model import ActorCriticModel
from parenv.agents.optim import adam, set_lr
from parenv.agents.ppo.model import RecurrentActorCritic

BATCH_SIZE = 256
LEARNING_RATE = 3e-3
"""It falls linearly to 0."""


def clone(
    model: ActorCriticModel,
    expert: Trajectories,
    updates: int,
    sequence_length: int,
    generator: torch.Generator,
    ranks: Ranks,
) -> float:
    """Fit `model`'s actor, and return the mean negative log-likelihood over the last tenth of the gradient steps."""
    obs, masks = model.inputs(expert.observations, expert.masks)
    actions = torch.tensor(model.head.from_env(expert.actions), dtype=model.head.action_dtype, device=masks.device)
    model.encoder.update(obs)
    model.encoder.frozen = True  # Otherwise the clone would drift as the scales of its inputs did.
    optimizer = adam(model.parameters())
    losses = []
    if isinstance(model, RecurrentActorCritic):
        batches = _along_episodes(model, obs, torch.tensor(expert.lengths).to(masks.device), sequence_length, generator)
    else:
        batches = _at_random(model, obs, generator)
    for update, (batch, outputs) in enumerate(islice(batches, updates)):
        loss = -model.head.log_prob_and_entropy(outputs, masks[batch], actions[batch])[0].mean()
        set_lr(optimizer, LEARNING_RATE * (1 - update / updates))
        optimizer.zero_grad()
        loss.backward()
        ranks.average_gradients(model)
        clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.detach())
    return float(torch.stack(losses[updates * 9 // 10 :]).mean())


def _at_random(
    model: ActorCriticModel, obs: list[Tensor], generator: torch.Generator
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the indices of batches of transitions, each with the actor's outputs."""
    while True:
        batch = torch.randint(len(obs[0]), (BATCH_SIZE,), generator=generator, device=obs[0].device)
        yield batch, model.outputs([part[batch] for part in obs])


def _along_episodes(
    model: RecurrentActorCritic, obs: list[Tensor], lengths: Tensor, sequence_length: int, generator: torch.Generator
) -> Iterator[tuple[Tensor, Tensor]]:
    """Do the same with the next sequence from each of several episodes, whose states carry over between batches."""
    count = -(-BATCH_SIZE // min(sequence_length, int(lengths.float().mean())))
    ends, offsets = lengths.cumsum(dim=0), torch.arange(sequence_length, device=lengths.device)
    position = end = lengths.new_zeros(count)
    state = torch.zeros((count, model.memory.state_size), device=lengths.device)
    while True:
        is_new = position >= end
        episode = torch.randint(len(lengths), (count,), generator=generator, device=lengths.device)
        position = torch.where(is_new, (ends - lengths)[episode], position)
        end = torch.where(is_new, ends[episode], end)
        indices = position.unsqueeze(1) + offsets
        is_inside = indices < end.unsqueeze(1)
        batch, starts = indices[is_inside], (offsets == 0).expand_as(indices)[is_inside]
        first_states = state.detach() * ~is_new.unsqueeze(1)
        outputs, state = model.unroll_actor([part[batch] for part in obs], first_states, starts)
        position = position + sequence_length
        yield batch, outputs
