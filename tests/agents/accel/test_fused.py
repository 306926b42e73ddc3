"""The hand-written gradients against autograd."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from mpe2 import simple_spread_v4
from pettingzoo.classic.tictactoe import tictactoe
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import parenv
from parenv.agents import C51, PPO, C51Config, PPOConfig
from parenv.agents.accel.chooser import source_checksum
from parenv.agents.accel.cpu.c51 import FusedC51
from parenv.agents.accel.cpu.ppo import FusedPPO
from parenv.agents.c51.losses import of_actions, project
from parenv.agents.ppo.buffer import RolloutBuffer
from parenv.agents.ppo.losses import clipped_surrogate
from tests.agents.runs.small import small

ENVS = {
    "CartPole": partial(parenv.make_vec, "CartPole-v1", 8, "serial"),
    "Pendulum": partial(parenv.make_vec, "Pendulum-v1", 8, "serial"),
    "masks": partial(parenv.SerialVecEnv, [tictactoe.raw_env] * 4),
    "codes": partial(parenv.make_vec, "parenv/2048-v0", 8),
    "state": partial(parenv.SerialVecEnv, [simple_spread_v4.parallel_env] * 2),
}


@pytest.mark.parametrize(
    ("fused", "reference"),
    [
        (FusedPPO, [PPO.gradient_step, PPO.loss, clipped_surrogate, RolloutBuffer.minibatch]),
        (FusedC51, [C51.gradient_step, C51.loss, C51.target_distribution, project, of_actions]),
    ],
)
def test_the_fused_passes_were_written_for_todays_reference(fused, reference):
    checksum = source_checksum(*reference)
    hint = f"the reference was edited; make {fused.__name__} agree, and set its REFERENCE_CHECKSUM to {checksum:#x}"
    assert checksum == fused.REFERENCE_CHECKSUM, hint


@pytest.fixture(params=[1, 3], ids=["one thread", "three shards"])
def shards(request, monkeypatch):
    monkeypatch.setattr("parenv.agents.accel.cpu.shards.OVERHEAD", 1)
    monkeypatch.setattr("parenv.agents.accel.cpu.shards.OVERHEAD_PER_WEIGHT", 0)
    torch.set_num_threads(request.param)


def first_moments(agent):
    state = agent.state_dict()
    (optimizer,) = (
        state["optimizers"].values() if "optimizers" in state else [state["learners"].popitem()[1]["optimizer"]]
    )
    return [own.get("exp_avg", own.get("scaled_squares")) for own in optimizer["state"].values()]


def assert_autograd_agrees(kind, env, config):
    fused, plain = (kind(ENVS[env](), replace(config, accelerate=on), seed=0, device="cpu") for on in (True, False))
    assert (fused.choose_path(), plain.choose_path()) == ("fused updates", "autograd updates")
    assert fused.learn(steps=200).losses == pytest.approx(plain.learn(steps=200).losses, rel=1e-3, abs=1e-5)
    torch.testing.assert_close(fused.state_dict()["policy"], plain.state_dict()["policy"], atol=1e-4, rtol=1e-3)
    # Adam's steps would hide a gradient's scale, and its moments do not.
    torch.testing.assert_close(first_moments(fused), first_moments(plain), atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(
    ("env", "changes"),
    [
        ("CartPole", {"clip": 0.02}),
        ("Pendulum", {"nearness": 0.3, "clip": 0.05, "max_grad_norm": 100.0}),
        ("masks", {"share_trunk": True, "activation": "relu", "entropy_weight": 0.3}),
        ("state", {"central_critic": True}),
        ("codes", {"net": "mlp", "share_trunk": True}),
    ],
)
def test_ppo_steps_as_autograd_does(env, changes, shards):
    config = PPOConfig(rollout_steps=16, minibatch_size=32, epochs=2, hidden=(70, 9), learning_rate=3e-3, **changes)
    assert_autograd_agrees(PPO, env, config)


@pytest.mark.parametrize(("cells", "max_grad_norm"), [(4, 0.01), (5, 100.0)])
def test_the_n_tuple_network_steps_as_autograd_does(cells, max_grad_norm, shards):
    changes = {"tuple_cells": cells, "max_grad_norm": max_grad_norm, "entropy_weight": 0.1, "learning_rate": 1e-3}
    config = PPOConfig.tuned("parenv/2048-v0", net="afterstates", minibatch_size=64, **changes)
    assert_autograd_agrees(PPO, "codes", config)


@pytest.mark.parametrize(
    ("env", "changes"),
    [
        ("CartPole", {"v_min": 0.0, "v_max": 3.0, "activation": "tanh"}),
        ("CartPole", {"double": False, "dueling": False, "n_step": 1}),
        ("masks", {"prioritized": True, "atoms": 11}),
        ("codes", {"net": "mlp"}),
    ],
)
def test_c51_steps_as_autograd_does(env, changes, shards):
    config = C51Config(hidden=(70, 9), learning_starts=60, batch_size=70, train_every=8, target_every=5, **changes)
    assert_autograd_agrees(C51, env, config)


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
    change(agent.policy)
    before = [each.clone() for each in agent.policy.parameters()]
    list(updates)
    moved = [not torch.equal(*pair) for pair in zip(before, agent.policy.parameters(), strict=True)]
    assert moved == [each.requires_grad for each in agent.policy.parameters()]


@pytest.mark.parametrize("kind", ["ppo", "c51"])
def test_after_its_buffers_move_an_agent_trains_as_one_whose_buffers_did_not(kind):
    """An array that still viewed the old memory would show the NaN that is left there."""
    moved, unmoved = (small(kind, "CartPole-v1", backend="serial") for _ in range(2))
    updates = moved.train(steps=400)
    next(updates)
    for buffer in moved.policy.buffers():
        old = buffer.data
        buffer.data = old.clone()
        old.fill_(torch.nan if old.is_floating_point() else 1)
    list(updates)
    unmoved.learn(steps=400)
    torch.testing.assert_close(moved.policy.state_dict(), unmoved.policy.state_dict(), rtol=0, atol=0)
