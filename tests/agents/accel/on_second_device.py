"""The agents on the second device. `test_devices.py` runs these tests in a process of their own."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.wrappers.vector import TransformObservation

import parenv
from parenv.agents import C51, PPO, C51Config, PPOConfig, Run, RunConfig, evaluate, load, placement
from parenv.agents import policy as policy_module
from parenv.agents.device import pick_device
from parenv.envs.jit.cuda import binding
from tests.agents.accel import second_device
from tests.agents.accel.test_graphs import BIRD, ENVS, GAME, tiny
from tests.agents.cues import CUES, Cue
from tests.agents.test_ppo import Secret
from tests.on_cpu import pretend_cuda

DEVICE = second_device.install()


@pytest.fixture(autouse=True)
def cuda_is_the_second_device(monkeypatch):
    for module in (placement, policy_module):
        monkeypatch.setattr(module, "pick_device", lambda name: DEVICE if name == "cuda" else pick_device(name))
    pretend_cuda(monkeypatch)
    as_array = binding.as_array
    monkeypatch.setattr(binding, "open_device", lambda _: DEVICE)
    monkeypatch.setattr(binding, "as_array", lambda memory, like: as_array(memory.storage_on_cpu, like))


def train_and_act(agent, envs):
    assert all(tensor.device == DEVICE for tensor in agent.policy.state_dict().values())
    before = [weights.detach().cpu() for weights in agent.policy.parameters()]
    agent.learn(steps=130)
    assert not all(torch.equal(old, new.cpu()) for old, new in zip(before, agent.policy.parameters(), strict=True))
    assert np.isfinite(evaluate(agent, envs, 1, max_steps=3).mean)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda there: there + torch.ones(2), "on both"),
        (lambda there: torch.ones(2)[there.long()], "on both"),
        (lambda there: torch.zeros(()).add_(there.sum()), "on both"),
        (lambda there: there.numpy(), "cannot become a NumPy array"),
        (lambda there: np.asarray(there), "cannot become a NumPy array"),
        (lambda there: there.normal_(generator=torch.Generator()), "another device"),
        (lambda there: torch.rand(2, generator=torch.Generator(DEVICE)), "another device"),
    ],
)
def test_the_device_refuses_what_a_gpu_would(mistake, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        mistake(torch.ones(2, device=DEVICE))


@pytest.mark.parametrize("name", CUES)
def test_ppo_with_every_kind_of_space_and_network(name):
    envs = parenv.SerialVecEnv([partial(Cue, *CUES[name][:4])] * 32)
    config = PPOConfig(**CUES[name][4] | {"hidden": (8,), "rollout_steps": 8, "epochs": 1})
    train_and_act(PPO(envs, config, seed=0, device="cuda"), envs)


@pytest.mark.parametrize("graphs", [False, True])
@pytest.mark.parametrize(
    ("kind", "env", "changes"),
    [
        ("ppo", "2048 on device", {"net": "afterstates", "tuple_cells": 4}),
        ("ppo", "Pendulum", {"final_noise": 0.1, "nearness": 0.1}),
        ("ppo", "turns", {}),
        ("ppo", "births", {}),
        ("gail", "Pendulum", {"spectral_norm": True}),
        ("gail", "2048 on device", {}),
        ("c51", "2048 on device", {}),
        ("c51", "turns", {"prioritized": True}),
    ],
)
def test_each_agent_on_each_kind_of_env(kind, env, changes, graphs):
    envs = ENVS[env]()
    train_and_act(tiny(kind, envs, "cuda", graphs=graphs, **changes), envs)


def test_first_ready_groups_with_a_central_critic():
    with parenv.ThreadVecEnv([Secret] * 16, num_workers=2) as envs:
        config = PPOConfig(hidden=(8,), rollout_steps=4, epochs=1, first_ready=True, central_critic=True)
        train_and_act(PPO(envs, config, seed=0, device="cuda"), envs)


@pytest.mark.parametrize("kind", ["ppo", "c51", "gail"])
@pytest.mark.parametrize("view", [lambda batch: batch[..., ::-1], lambda batch: np.broadcast_to(batch, batch.shape)])
def test_observations_that_are_reversed_or_read_only_views(kind, view, recwarn, request):
    torch.set_warn_always(True)  # Torch otherwise gives this warning only once in a process.
    request.addfinalizer(partial(torch.set_warn_always, False))
    envs = TransformObservation(parenv.make_vec(GAME, 16, max_episode_steps=5), view)
    train_and_act(tiny(kind, envs, "cuda", graphs=False), envs)
    assert not [warning for warning in recwarn if "not writable" in str(warning.message)]


def test_c51_stores_stacked_frames_and_gives_distributions():
    envs = parenv.make_vec(BIRD, 8, obs_type="pixels")
    config = C51Config(net="mlp", hidden=(8,), replay_size=300, learning_starts=50, batch_size=8, train_every=32)
    train_and_act(agent := C51(envs, config, seed=0, device="cuda"), envs)
    _, probabilities = agent.policy.return_distributions(envs.reset(seed=0)[0])
    np.testing.assert_allclose(probabilities.sum(axis=2), 1, rtol=1e-5)


@pytest.mark.parametrize("kind", ["ppo", "c51", "gail"])
def test_a_run_moves_between_the_devices(kind, tmp_path, capsys):
    def agent(device):
        return tiny(kind, parenv.make_vec(GAME, 8, max_episode_steps=5), device, graphs=False)

    first = agent("cuda")
    if kind == "gail":
        assert np.isfinite(first.clone(2))
    Run(first, RunConfig(steps=100, save_replay=True), tmp_path / "run").train()
    assert capsys.readouterr().out.startswith(f"{kind.upper()} on {DEVICE} with autograd updates, into ")
    for steps, device in ((200, "cpu"), (300, "cuda")):
        assert Run.reopen(agent(device), tmp_path / "run", steps=steps).train().steps >= steps
    boards = np.arange(32, dtype=np.uint8).reshape(2, 4, 4) % 5
    np.testing.assert_array_equal(*(load(tmp_path / "run", device=device).act(boards) for device in ("cuda", "cpu")))


def test_a_step_of_cpu_envs_reaches_the_device_in_one_copy():
    envs = parenv.SerialVecEnv([partial(gymnasium.make, "CartPole-v1")] * 4)
    updates = PPO(envs, PPOConfig(hidden=(8,), rollout_steps=20, epochs=1), seed=0, device="cuda").train(steps=10**6)
    next(updates)
    second_device.copies.clear()
    next(updates)
    assert second_device.copies == {"to the device": 20, "to the host": 21}  # The first actions need no upload.
