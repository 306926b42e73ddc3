"""Training with fixed shapes and graphs, against the eager path. Without a GPU, stand-ins take CUDA's place."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.wrappers.vector import RecordEpisodeStatistics

import parenv
from benchmarks import gpu as benchmark
from parenv.agents import C51, GAIL, PPO, C51Config, GAILConfig, PPOConfig, Run, evaluate, load, record
from parenv.agents.accel.cuda import graph
from parenv.agents.accel.cuda.ppo import FixedSizeStep
from parenv.agents.metrics import MetricAverages
from parenv.tools.play import RandomPlayer
from tests.agents.accel.tape import tape_graphs
from tests.agents.cues import CUES, Cue
from tests.agents.runs.small import quiet
from tests.on_cpu import pretend_cuda
from tests.toys import Village
from tests.zoo import tictactoe

GAME, BIRD = "parenv/2048-v0", "parenv/FlappyBird-v0"
ENVS = {
    "2048 on device": partial(parenv.make_vec, GAME, 8, device="cuda", max_episode_steps=30),
    "pixels on device": partial(parenv.make_vec, BIRD, 4, device="cuda", obs_type="pixels", frame_skip=4),
    "CartPole": partial(parenv.make_vec, "CartPole-v1", 8, "serial"),
    "Pendulum": partial(parenv.make_vec, "Pendulum-v1", 8, "serial"),
    "turns": partial(parenv.SerialVecEnv, [tictactoe] * 4),
    "births": partial(parenv.SerialVecEnv, [Village] * 2, max_agents=8),
}
TINY = {"hidden": (16,), "net": "mlp", "graphs": True}
TINY_C51 = TINY | {"replay_size": 300, "learning_starts": 50, "batch_size": 16, "target_every": 7, "train_every": 8}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "cpu":
        pretend_cuda(monkeypatch)
    return request.param


def tiny(kind, envs, device, **changes):
    if kind == "c51":
        return C51(envs, C51Config(**TINY_C51 | changes), seed=0, device=device)
    settings = TINY | {"rollout_steps": 8, "epochs": 2, "minibatch_size": 24} | changes
    if kind == "ppo":
        return PPO(envs, PPOConfig(**settings), seed=0, device=device)
    config = GAILConfig(**settings, discriminator_updates=2, discriminator_batch_size=16)
    return GAIL(envs, record(RandomPlayer(envs, 0), envs, 4), config, seed=0, device=device)


@pytest.mark.parametrize(
    ("kind", "env", "changes"),
    [
        ("ppo", "2048 on device", {}),
        ("ppo", "2048 on device", {"net": "afterstates", "survival": True}),
        ("ppo", "2048 on device", {"bfloat16": True, "max_reward": 8}),
        ("ppo", "Pendulum", {"final_noise": 0.1, "nearness": 0.1}),
        ("ppo", "turns", {}),
        ("ppo", "births", {}),
        ("gail", "2048 on device", {"spectral_norm": True}),
        ("gail", "Pendulum", {}),
        ("c51", "2048 on device", {"prioritized": True}),
        ("c51", "pixels on device", {"net": "cnn", "batch_size": 4}),
        ("c51", "CartPole", {}),
        ("c51", "turns", {"prioritized": True}),
    ],
)
def test_replayed_graphs_do_what_their_python_would(kind, env, changes, device, monkeypatch):
    def trained():
        agent = tiny(kind, ENVS[env](), device, **changes)
        agent.learn(steps=500 if device == "cpu" else 200)
        return agent.learn(steps=150 if device == "cpu" else 30), agent.policy.state_dict()

    with monkeypatch.context() as briefly:
        briefly.setattr(graph, "capture", lambda run, *_: run)
        plain, expected = trained()
    captures = tape_graphs(monkeypatch) if device == "cpu" else None
    replayed, weights = trained()
    if device == "cpu":
        assert len(captures) >= 2
        assert (replayed.losses, replayed.episodes) == (plain.losses, plain.episodes)
        torch.testing.assert_close(weights, expected, rtol=0, atol=0)
    else:  # A GPU adds in no fixed order, so this run is short; one step of Adam is 1e-3.
        assert replayed.episodes == plain.episodes
        torch.testing.assert_close(weights, expected, rtol=1e-3, atol=3e-4)


def test_each_replay_draws_new_noise_and_obeys_the_learning_rate(device, monkeypatch):
    if device == "cpu":
        tape_graphs(monkeypatch)
    agent = tiny("ppo", ENVS["2048 on device"](), device)
    agent.learn(steps=300)
    (buffer,) = agent.buffers.values()
    noise, weights = buffer.noise.clone(), [each.clone() for each in agent.policy.parameters()]
    agent.schedule("learning_rate", lambda fraction_done: 0.0)
    agent.learn(steps=1)
    assert not torch.equal(noise, buffer.noise)
    assert all(map(torch.equal, weights, agent.policy.parameters()))


def test_what_a_game_on_the_device_cannot_do_is_refused(device):
    with pytest.raises(ValueError, match="vector wrapper"):
        tiny("ppo", RecordEpisodeStatistics(ENVS["2048 on device"]()), device)
    with pytest.raises(ValueError, match="leave first_ready off"):
        tiny("ppo", ENVS["2048 on device"](), device, first_ready=True)
    with pytest.raises(ValueError, match="only with no wrappers"):
        parenv.make_vec(GAME, 2, device="cuda", wrappers=[lambda env: env])


def test_the_stand_in_refuses_a_wait_and_forgets_python(monkeypatch):
    tape_graphs(monkeypatch)
    total, amounts = torch.zeros(()), iter([1, 1, 1, 100])
    add = graph.Graph(lambda: [total.add_(next(amounts))], torch.Generator(), MetricAverages())
    assert [add()[0].item() for _ in range(4)] == [1, 2, 3, 4]
    with pytest.raises(AssertionError, match="would wait"):
        graph.capture(total.item)


@pytest.mark.parametrize("env", ["CartPole", "turns", "births"])
def test_minibatches_of_a_fixed_size_hold_every_valid_sample_about_equally_often_and_no_other(env, monkeypatch):
    batches, call = [], FixedSizeStep.__call__
    monkeypatch.setattr(
        FixedSizeStep, "__call__", lambda step, indices: call(step, indices) or batches.append(step._indices.clone())
    )
    agent = tiny("ppo", ENVS[env](), "cpu", minibatch_size=999, epochs=1, rollout_steps=30)
    agent.learn(steps=1)
    (buffer,), (batch,) = agent.buffers.values(), batches
    indices, counts = batch.unique(return_counts=True)
    assert len(indices) < len(batch) == 30 * agent.envs.num_envs
    assert indices.tolist() == np.flatnonzero(buffer.valid).tolist()
    assert counts.max() - counts.min() <= 1


def test_where_every_sample_is_valid_fixed_shapes_give_the_references_update(device):
    """With one minibatch, the order in which the two shuffle does not matter."""
    agents = [tiny("ppo", ENVS["Pendulum"](), device, graphs=fixed, minibatch_size=999) for fixed in (True, False)]
    fixed, eager = (next(agent.train(steps=999)) for agent in agents)
    assert fixed.losses == pytest.approx(eager.losses, abs=1e-5)
    torch.testing.assert_close(*(agent.policy.state_dict() for agent in agents), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["ppo", "c51"])
def test_a_game_on_the_device_has_the_same_episode_stats_as_on_the_host(kind, device):
    envs = [parenv.make_vec(BIRD, 6, device=place, frame_skip=3) for place in ("cuda", "cpu")]
    still = {"learning_rate": 0.0} | ({"epsilon_start": 0.0, "epsilon_end": 0.0} if kind == "c51" else {})
    agents = [tiny(kind, each, device, normalize_observations=False, **still) for each in envs]
    for agent in agents:
        agent.episode_stats.finished = []
        agent.learn(episodes=20)
    episodes = [
        [
            episode
            for e in agent.episode_stats.finished
            for episode in zip(e.rows, e.returns, e.lengths, e.infos["score"], strict=True)
        ]
        for agent in agents
    ]
    np.testing.assert_allclose(episodes[0][:20], episodes[1][:20])


@pytest.mark.parametrize("kind", ["ppo", "c51", "gail"])
def test_a_run_on_the_device_resumes_exactly(kind, tmp_path, monkeypatch):
    pretend_cuda(monkeypatch)
    config = quiet(steps=900, save_replay=kind == "c51")
    whole, first, second = (tiny(kind, ENVS["2048 on device"](), "cpu") for _ in range(3))
    Run(whole, config, tmp_path / "whole").train()
    run = Run(first, config, tmp_path / "broken", on_update=lambda progress: progress.steps > 300 and run.stop())
    assert run.train().steps < 600
    Run.reopen(second, tmp_path / "broken").train()
    torch.testing.assert_close(second.policy.state_dict(), whole.policy.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("changes", [{}, {"bfloat16": True}])
@pytest.mark.parametrize("kind", ["ppo", "c51"])
def test_it_learns(kind, changes, device, tmp_path):
    envs = parenv.SerialVecEnv([partial(Cue, *CUES["discrete"][:4])] * 32)
    agent = tiny(kind, envs, device, learning_rate=5e-3, **changes)
    agent.learn(steps=1500)
    agent.policy.save(tmp_path)
    assert evaluate(load(tmp_path), envs, 64).mean == 1


def test_a_replay_with_another_layout_is_refilled_after_a_warning():
    fixed, eager = (tiny("c51", ENVS["CartPole"](), "cpu", graphs=graphs) for graphs in (True, False))
    fixed.learn(steps=100)
    with pytest.warns(UserWarning, match="fills a new one"):
        eager.load_replay(fixed.replay_state())
    assert eager.learn(steps=200).losses


@pytest.mark.gpu
def test_a_game_and_an_agent_on_different_devices_are_refused():
    with pytest.raises(ValueError, match="give both the same device"):
        tiny("ppo", ENVS["2048 on device"](), "cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["ppo", "c51", "gail"])
def test_memory_stays_flat_once_the_graphs_are_captured(kind):
    updates = tiny(kind, ENVS["2048 on device"](), "cuda").train(steps=10**6)
    reserved = [torch.cuda.memory_reserved() for _ in zip(range(30), updates, strict=False)]
    assert reserved[-1] == reserved[10]


@pytest.mark.parametrize(
    ("part", "unit"),
    [("simulation", "steps/s"), ("loop", "steps/s"), ("score", "±"), ("pixels", "pipes"), ("driving", "steps/s")],
)
def test_a_part_of_the_gpu_benchmark_runs(part, unit, monkeypatch):
    pretend_cuda(monkeypatch)
    monkeypatch.setattr(benchmark, "DEVICE", "cpu")
    assert unit in benchmark.PARTS[part](benchmark.Scale(time=1e-4, batch=1e-3))
