"""Behaviour cloning: fitting an actor to an expert's moves by maximum likelihood."""

import torch

from parenv.agents.data.masks import legal_actions
from parenv.agents.data.trajectories import Trajectories
from parenv.agents.distributed import Ranks
from parenv.agents.nets.encoders import to_tensors
from parenv.agents.optim import Descent
from parenv.agents.ppo.model import Model

BATCH_SIZE = 256
LEARNING_RATE = 3e-3
"""It falls linearly to 0."""


def clone(model: Model, expert: Trajectories, updates: int, generator: torch.Generator, ranks: Ranks) -> float:
    """Returns the mean negative log-likelihood over the last tenth of the updates."""
    device, moves = generator.device, len(expert.actions)
    seen = to_tensors(expert.observation_space, expert.observations, device)
    masks = torch.from_numpy(legal_actions(expert.masks, expert.observations, moves, model.mask_width)).to(device)
    choices = torch.tensor(model.head.from_env(expert.actions), dtype=model.head.action_dtype, device=device)
    model.encoder.update(seen)
    model.encoder.frozen = True  # or else the clone would drift as its inputs' scales did
    optimizer, losses = Descent(model.parameters(), max_norm=1.0, ranks=ranks), []
    for update in range(updates):
        batch = torch.randint(moves, (BATCH_SIZE,), generator=generator, device=device)
        outputs = model.outputs([part[batch] for part in seen])
        loss = -model.head.log_prob_and_entropy(outputs, masks[batch], choices[batch])[0].mean()
        optimizer.set_rate(LEARNING_RATE * (1 - update / updates))
        optimizer.step(loss)
        losses.append(loss.detach())
    return float(torch.stack(losses[updates * 9 // 10 :]).mean())
