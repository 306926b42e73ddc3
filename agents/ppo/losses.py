"""PPO's advantages and losses, as pure functions."""

from itertools import pairwise

import torch
from torch import Tensor


def clipped_surrogate(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """Return PPO's policy loss for each sample (Schulman et al. 2017, eq. 7). Both tensors are [batch]."""
    ratio = log_ratio.exp()
    return torch.maximum(-advantage * ratio, -advantage * ratio.clamp(1 - clip, 1 + clip))


def gae(
    reward: Tensor,
    value: Tensor,
    active: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    restarted: Tensor,
    gamma: float,
    gae_lambda: float,
) -> tuple[Tensor, Tensor]:
    """Compute generalised advantage estimates (Schulman et al. 2016). All tensors are [steps, rows].

    A transition starts where its row is active. It ends at that row's next step that is active, terminated or
    truncated, which holds its reward. So in a turn-based game it spans the other players' turns. Truncation
    bootstraps, and termination does not.

    Returns:
        The advantage of the transition that starts at each step, and whether there is a valid one. A transition that
        has not ended by the last step is not valid, nor is one that was truncated because its worker `restarted`.
    """
    is_end = active | terminated | truncated
    end, has_ended = _next_end(is_end)
    valid = active & has_ended & ~restarted.gather(0, end)
    target = (reward + gamma * torch.where(terminated, 0.0, value)).gather(0, end)
    advantage = torch.where(valid, target - value, 0.0)
    # Going backwards, each step adds the discounted advantage of the next. A waiting step passes it on undiscounted.
    decays = torch.where(is_end, valid * (gamma * gae_lambda), 1.0).unbind()
    for (following, current), decay in zip(pairwise(advantage.unbind()[::-1]), decays[-2::-1], strict=True):
        current.addcmul_(decay, following)
    return advantage * valid, valid


def _next_end(is_end: Tensor) -> tuple[Tensor, Tensor]:
    """For each step and row, find the first later step where `is_end` holds, and tell whether there is one."""
    length, rows = is_end.shape
    steps = torch.arange(length, device=is_end.device).unsqueeze(1).expand_as(is_end)
    ends_so_far = is_end.cumsum(dim=0)
    # Row n of this table is the step of each column's nth end. Row 0 absorbs the steps that end nothing.
    nth_end = ends_so_far.new_full((length + 2, rows), length).scatter_(0, ends_so_far * is_end, steps)
    end = nth_end.gather(0, ends_so_far + 1)
    return end.clamp(max=length - 1), end < length


def running_returns(reward: Tensor, done: Tensor, carried: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
    """Return the discounted sum of each episode's rewards so far [steps, rows], and the sums to carry on from [rows].

    Rewards are normalised by the standard deviation of these sums (Engstrom et al. 2020).
    """
    sums = reward.clone()
    sums[0].add_(carried)
    decays = gamma * ~done
    for (previous, current), decay in zip(pairwise(sums.unbind()), decays.unbind(), strict=False):
        current.addcmul_(decay, previous)
    return sums, sums[-1] * decays[-1]
