"""The hand-written gradients against autograd, and the matrix product against NumPy's."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mpe2 import simple_spread_v4
from pettingzoo.classic.tictactoe import tictactoe
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import parenv
from parenv.agents import C51, PPO, C51Config, PPOConfig
from parenv.agents.accel.cpu import products
from parenv.agents.c51 import collector as q_learner
from parenv.agents.ppo import learner as ppo_learner
from tests.agents.runs.small import small

ENVS = {
    "CartPole": partial(parenv.make_vec, "CartPole-v1", 8, "serial"),
    "Pendulum": partial(parenv.make_vec, "Pendulum-v1", 8, "serial"),
    "masks": partial(parenv.SerialVecEnv, [tictactoe.raw_env] * 4),
    "state": partial(parenv.SerialVecEnv, [simple_spread_v4.parallel_env] * 2),
}


def assert_autograd_agrees(make, steps, module, name, monkeypatch):
    made, fuse = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: made.append(fuse(*given)) or made[-1])
    fused = make()
    assert made[0] is not None
    monkeypatch.setattr(module, name, lambda *_: None)
    plain = make()
    assert fused.learn(steps=steps).losses == pytest.approx(plain.learn(steps=steps).losses, rel=1e-3, abs=1e-5)
    torch.testing.assert_close(fused.state_dict()["policy"], plain.state_dict()["policy"], atol=1e-4, rtol=1e-3)
    means = [[own["exp_avg"] for own in next(iter(each._learners.values())).optimizer.state] for each in (fused, plain)]
    torch.testing.assert_close(*means, atol=1e-5, rtol=1e-3)  # Adam's steps would hide a gradient's scale


@pytest.mark.parametrize(
    ("env", "changes"),
    [
        ("CartPole", {"clip": 0.02}),
        ("Pendulum", {"nearness": 0.3, "clip": 0.05, "max_grad_norm": 100.0}),
        ("masks", {"share_trunk": True, "activation": "relu", "entropy_weight": 0.3}),
        ("state", {"central_critic": True}),
    ],
)
def test_ppo_steps_as_autograd_does(env, changes, monkeypatch):
    config = PPOConfig(rollout_steps=16, minibatch_size=32, epochs=2, hidden=(70, 9), learning_rate=3e-3, **changes)
    assert_autograd_agrees(
        lambda: PPO(ENVS[env](), config, seed=0, device="cpu"), 200, ppo_learner, "fused_ppo", monkeypatch
    )


@pytest.mark.parametrize(
    ("env", "changes"),
    [
        ("CartPole", {"v_min": 0.0, "v_max": 3.0, "activation": "tanh"}),
        ("CartPole", {"double": False, "dueling": False, "n_step": 1}),
        ("masks", {"prioritized": True, "atoms": 11}),
    ],
)
def test_c51_steps_as_autograd_does(env, changes, monkeypatch):
    config = C51Config(hidden=(70, 9), learning_starts=60, batch_size=70, train_every=8, target_every=5, **changes)
    assert_autograd_agrees(
        lambda: C51(ENVS[env](), config, seed=0, device="cpu"), 200, q_learner, "fused_c51", monkeypatch
    )


sides = st.sampled_from([1, 2, 5, 6, 7, 16, 63, 64, 65, 130])


@settings(max_examples=150)
@given(sides, sides, sides, st.booleans(), st.booleans(), st.booleans())
def test_a_product_of_any_shape_and_layout_is_numpys(rows, depth, columns, turn_left, turn_right, own_kernel):
    random = np.random.default_rng(0)
    left, right = (
        np.asarray(random.standard_normal(shape, np.float32), order="F" if turned else "C")
        for shape, turned in (((rows, depth), turn_left), ((depth, columns), turn_right))
    )
    fenced = np.full((rows + 2, columns), np.nan, np.float32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(products, "HAS_AVX512", own_kernel)  # the kernel is right, if slow, on any processor
        products.product(left, right, fenced[1:-1])
    np.testing.assert_allclose(fenced[1:-1], left.astype(float) @ right, atol=1e-4)
    assert np.isnan(fenced[[0, -1]]).all()


def share(policy):
    policy.share_memory()


def replace_data(policy):
    vector_to_parameters(parameters_to_vector(policy.parameters()), policy.parameters())


def freeze_first(policy):
    next(policy.parameters()).requires_grad_(False)


@pytest.mark.parametrize("change", [share, replace_data, freeze_first])
@pytest.mark.parametrize("kind", ["ppo", "c51"])
def test_training_follows_weights_that_are_moved_or_frozen(kind, change):
    agent = small(kind, "CartPole-v1", backend="serial")
    updates = agent.train(steps=400)
    next(updates)
    # A view of a buffer that moves would read freed memory, which only sometimes shows.
    kept = [each for learner in agent._learners.values() for each in vars(learner).values()]
    buffers = [each.numpy() for each in agent.policy.buffers()]
    assert not any(np.shares_memory(one, other) for one in kept if isinstance(one, np.ndarray) for other in buffers)
    change(agent.policy)
    before = [each.clone() for each in agent.policy.parameters()]
    list(updates)
    moved = [not torch.equal(*pair) for pair in zip(before, agent.policy.parameters(), strict=True)]
    assert moved == [each.requires_grad for each in agent.policy.parameters()]
