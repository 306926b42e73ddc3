"""The agents' advantages, rewards and losses, as pure functions."""

from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid


def advantages(
    reward: Tensor,
    value: Tensor,
    active: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    restarted: Tensor,
    gamma: float,
    lam: float,
) -> tuple[Tensor, Tensor]:
    """Generalised advantage estimates (Schulman et al. 2016) under the row contract. All tensors are [ticks, rows].

    A transition starts where its row is active, and ends at that row's next tick that is active, terminated or
    truncated, which holds its reward. Truncation bootstraps, and termination does not.

    Returns the advantage of the transition that starts at each tick, and whether one does. A transition that has not
    ended by the last tick does not count, nor does one that ends on a tick `restarted` for a failed worker.
    """
    ends = active | terminated | truncated
    ticks = torch.arange(len(ends), device=ends.device).unsqueeze(1)
    so_far = ends.cumsum(dim=0)
    nth_end = so_far.new_full((len(ends) + 2, ends.shape[1]), len(ends))  # row 0 takes the ticks that end nothing
    ending = nth_end.scatter_(0, so_far * ends, ticks.expand_as(ends)).gather(0, so_far + 1)
    within, ending = ending < len(ends), ending.clamp(max=len(ends) - 1)
    usable = active & within & ~restarted.gather(0, ending)
    target = (reward + gamma * torch.where(terminated, 0.0, value)).gather(0, ending)
    # A tick that ends nothing hands on the advantage of the next one whole.
    advantage = torch.where(usable, target - value, 0.0)
    shares = torch.where(ends, usable * (gamma * lam), 1.0).unbind()
    for (later, now), share in zip(pairwise(advantage.unbind()[::-1]), shares[-2::-1], strict=True):
        now.addcmul_(share, later)
    return advantage * usable, usable


def running_returns(reward: Tensor, over: Tensor, carried: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
    """Each row's discounted sum of the rewards so far in its episode [ticks, rows], and the sums to go on from.

    Rewards are scaled by their spread (Engstrom et al. 2020).
    """
    sums, decay = reward.clone(), gamma * ~over
    sums[0].add_(carried)
    for (earlier, now), share in zip(pairwise(sums.unbind()), decay.unbind(), strict=False):
        now.addcmul_(share, earlier)
    return sums, sums[-1] * decay[-1]


def clipped_surrogate(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """The policy's loss for each sample (Schulman et al. 2017, eq. 7). Both tensors are [batch]."""
    ratio = log_ratio.exp()
    return torch.maximum(-advantage * ratio, -advantage * ratio.clamp(1 - clip, 1 + clip))


def imitation_reward(logits: Tensor, form: str) -> Tensor:
    """From the discriminator's logits for "the expert's", with D their sigmoid.

    "positive" is -log(1 - D) (Ho and Ermon 2016), "negative" is log D, and "logit" is their sum (Fu et al. 2018).
    """
    return logits if form == "logit" else -logsigmoid(-logits) if form == "positive" else logsigmoid(logits)


def paid_at_ends(earned: Tensor, ends: Tensor) -> Tensor:
    """Move what each transition has `earned` from the tick that starts it to the row's next tick that `ends` one.

    Both are [ticks, rows]. `earned` is 0 where no transition starts, and a tick that starts one is among `ends`.
    """
    ticks = torch.arange(len(ends), device=ends.device).unsqueeze(1)
    latest_end = (ends * ticks).cummax(dim=0).values
    paid = torch.zeros_like(earned)
    paid[1:] = earned.gather(0, latest_end[:-1]) * ends[1:]
    return paid


def project(probabilities: Tensor, returns: Tensor, support: Tensor) -> Tensor:
    """Share each return's probability between the two atoms beside it (Bellemare et al. 2017, eq. 7).

    `probabilities`, `returns` and the result are [batch, atoms]. `support` [atoms] is evenly spaced.
    """
    last = len(support) - 1
    places = ((returns - support[0]) * (last / (support[-1] - support[0]))).clamp_(0, last)
    # The atom above is always the next one, so a return that lands on an atom loses no mass.
    below = places.long().clamp_(max=last - 1)
    upper = probabilities * (places - below)
    return torch.zeros_like(upper).scatter_add_(1, below, probabilities - upper).scatter_add_(1, below + 1, upper)


def mass_beyond(probabilities: Tensor, returns: Tensor, support: Tensor) -> Tensor:
    """[2]: the mean probability that `project` clips at the support's lower edge, and at its upper one."""
    slack = 1e-3 * (support[1] - support[0])  # for rounding
    outside = torch.stack([returns < support[0] - slack, returns > support[-1] + slack])
    return (outside * probabilities).sum(dim=2).mean(dim=1)
