"""PPO's arithmetic, against plain loops, hand sums and torch's own distributions."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import distributions

from parenv.agents.nets.distributions import build_distribution
from parenv.agents.nets.normalizers import RunningMeanStd
from parenv.agents.ppo.losses import clipped_surrogate, gae, running_returns


def one_row(reward, value, kinds, gamma=0.5, lam=1.0):
    """Each step's kind is a for active, w waiting, T terminated, t truncated, or x truncated by a restart."""
    flags = [torch.tensor([[kind in wanted] for kind in kinds]) for wanted in ("a", "T", "tx", "x")]
    numbers = (torch.tensor(each, dtype=torch.float32)[:, None] for each in (reward, value))
    return [each[:, 0].tolist() for each in gae(*numbers, *flags, gamma, lam)]


def test_truncated_episode_bootstraps_from_its_final_observation():
    assert one_row([0, 1, 0, 1], [2, 10, 100, 100], "ataa")[0][0] == 1 + 0.5 * 10 - 2


def test_terminated_episode_does_not_bootstrap():
    assert one_row([0, 1, 0, 1], [2, 10, 100, 100], "aTaa")[0][0] == 1 - 2


def test_a_turn_ends_at_the_players_next_turn_and_is_discounted_once():
    advantage, valid = one_row([0, 0, 0, 3, 0], [2, 99, 99, 8, 99], "awwaw")
    assert (advantage, valid) == ([3 + 0.5 * 8 - 2, 0, 0, 0, 0], [True, False, False, False, False])


def test_a_transition_that_a_restart_truncated_is_not_learned_from():
    advantage, valid = one_row([0, 1, 0], [2, 6, 50], "aax")
    assert (advantage, valid) == ([1 + 0.5 * 6 - 2, 0, 0], [True, False, False])


def test_the_surrogate_clips_only_where_the_change_helps():
    loss = clipped_surrogate(torch.tensor([2.0, 2.0, 0.5, 0.5]).log(), torch.tensor([1.0, -1.0, 1.0, -1.0]), 0.2)
    assert loss.tolist() == pytest.approx([-1.2, 2.0, -0.5, 0.8])


def test_running_returns_start_again_after_an_episode():
    done = torch.tensor([[False], [True], [False]])
    sums, carried = running_returns(torch.ones(3, 1), done, torch.tensor([4.0]), 0.5)
    assert (sums[:, 0].tolist(), carried.item()) == ([5, 3.5, 1], 0.5)


def test_the_running_mean_and_variance_equal_numpys_over_everything_seen():
    samples = np.random.default_rng(0).normal(50, 3, (300, 2))
    moments = RunningMeanStd((2,))
    for part in np.split(samples, [1, 1, 40]):
        moments.update(torch.from_numpy(part))
    np.testing.assert_allclose([moments.mean, moments.variance], [samples.mean(0), samples.var(0)], rtol=1e-4)


def categoricals(outputs, mask, sizes):
    return [distributions.Categorical(logits=part) for part in outputs.masked_fill(~mask, -torch.inf).split(sizes, 1)]


@pytest.mark.parametrize(
    ("space", "reference"),
    [
        (spaces.Discrete(5, start=-2), lambda outputs, mask: categoricals(outputs, mask, [5])),
        (spaces.MultiDiscrete([2, 3], start=[1, 0]), lambda outputs, mask: categoricals(outputs, mask, [2, 3])),
        (spaces.MultiBinary(5), lambda outputs, _: [distributions.Bernoulli(logits=part) for part in outputs.T]),
        (spaces.Box(-3, 1, (5,)), lambda outputs, _: [distributions.Normal(part, 0.5) for part in outputs.T]),
    ],
)
def test_heads_agree_with_torchs_distributions(space, reference):
    head = build_distribution(space)
    outputs = torch.tensor([0.3, -1.0, 2.0, 0.0, 0.8]).expand(20_000, 5)
    mask = torch.tensor([True, True, False, True, True]).expand(20_000, 5)
    head.draw_noise(noise := torch.empty(20_000, *head.noise_shape), torch.Generator().manual_seed(0))
    sampled = head.sample(outputs, mask, noise).detach()
    parts = reference(outputs, mask)
    expected = sum(part.log_prob(action) for part, action in zip(parts, sampled.T, strict=True))
    entropy = sum(part.entropy() for part in parts)
    torch.testing.assert_close(head.log_prob_and_entropy(outputs, mask, sampled), (expected, entropy))
    assert -expected.mean().item() == pytest.approx(entropy[0].item(), abs=0.04)  # The samples follow the distribution.
    actions = head.to_env(sampled[:200].numpy())
    assert all(map(space.contains, actions))
    np.testing.assert_allclose(head.to_device_env(sampled[:200]), actions, atol=1e-6)
