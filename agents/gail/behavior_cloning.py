"""Behaviour cloning: fitting an actor to an expert's actions by maximum likelihood."""

import torch
from torch.nn.utils import clip_grad_norm_

from parenv.agents.data.trajectories import Trajectories
from parenv.agents.distributed import Ranks
from parenv.agents.nets.model import ActorCriticModel
from parenv.agents.optim import adam, set_lr

BATCH_SIZE = 256
LEARNING_RATE = 3e-3
"""It falls linearly to 0."""


def clone(
    model: ActorCriticModel, expert: Trajectories, updates: int, generator: torch.Generator, ranks: Ranks
) -> float:
    """Fit `model`'s actor, and return the mean negative log-likelihood over the last tenth of the gradient steps."""
    obs, masks = model.inputs(expert.observations, expert.masks)
    actions = torch.tensor(model.head.from_env(expert.actions), dtype=model.head.action_dtype, device=masks.device)
    model.encoder.update(obs)
    model.encoder.frozen = True  # Otherwise the clone would drift as the scales of its inputs did.
    optimizer = adam(model.parameters())
    losses = []
    for update in range(updates):
        batch = torch.randint(len(actions), (BATCH_SIZE,), generator=generator, device=actions.device)
        outputs = model.outputs([part[batch] for part in obs])
        loss = -model.head.log_prob_and_entropy(outputs, masks[batch], actions[batch])[0].mean()
        set_lr(optimizer, LEARNING_RATE * (1 - update / updates))
        optimizer.zero_grad()
        loss.backward()
        ranks.average_gradients(model)
        clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.detach())
    return float(torch.stack(losses[updates * 9 // 10 :]).mean())
