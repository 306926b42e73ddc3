"""GAIL's rewards, as pure functions."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid


def imitation_reward(logits: Tensor, form: str) -> Tensor:
    """Turn the discriminator's logits into rewards. D, their sigmoid, is the probability that a sample is the expert's.

    "positive" is -log(1 - D) (Ho and Ermon 2016), "negative" is log D, and "logit" is their sum (Fu et al. 2018).
    """
    return logits if form == "logit" else -logsigmoid(-logits) if form == "positive" else logsigmoid(logits)


def move_to_ends(reward: Tensor, is_end: Tensor) -> Tensor:
    """Move each transition's reward from the step that starts it to the step that ends it, where GAE looks for it.

    Both are [steps, rows]. `reward` is 0 where no transition starts, and `is_end` is true wherever one does.
    """
    steps = torch.arange(len(is_end), device=is_end.device).unsqueeze(1)
    latest_end = (is_end * steps).cummax(dim=0).values
    moved = torch.zeros_like(reward)
    moved[1:] = reward.gather(0, latest_end[:-1]) * is_end[1:]
    return moved
