"""The driving simulator for CUDA: run on the mock driver and in Numba's simulator, and trained on by the agents."""

import json

import numpy as np
import pytest
import torch

from parenv.envs import drive
from tests.agents.accel.tape import tape_graphs
from tests.agents.accel.test_graphs import tiny
from tests.envs.cuda.parity import compare_driving
from tests.envs.cuda.test_cuda_games import compared_in_script, needs_mock_driver, simulated
from tests.envs.logs import light, line, scene, track, write
from tests.on_cpu import pretend_cuda

ON_MAPS = (
    {"map": "tollgate", "num_agents": 3, "horizon": 4, "delay_done": 1, "beams": [8, 2, 1], "reward_sharing": 0.5},
    {"map": "roundabout", "num_agents": 2, "horizon": 4, "discrete_action": True},
    {"map": "parking_lot", "num_agents": 4, "horizon": 4, "beams": [4, 0, 0], "speeding_penalty": 1, "speed_limit": 0},
)


@pytest.fixture
def in_scenes(tmp_path):
    lane = {"1": line("LANE_SURFACE_STREET", (0, 0), (40, 0)), "2": line("ROAD_EDGE_BOUNDARY", (0, 2), (40, 2))}
    cars = track(0, 0, 10), track(0, -5, 10, first=7), track(6, 0), track(6, -5)
    folder = write(tmp_path, scene(*cars, features=lane, lights=[light("1", (30, 0), ["LANE_STATE_STOP"] * 60)]))
    return {"scenes": str(folder), "nearest_vehicles": 2, "beams": 52}


@needs_mock_driver
@pytest.mark.timeout(900)
@pytest.mark.parametrize("place", ["map", "scenes"])
def test_the_phases_compiled_for_an_h100_give_what_the_cpus_kernel_does_on_the_mock_driver(place, in_scenes):
    cases = [in_scenes] if place == "scenes" else [ON_MAPS[0], {"map": "intersection", "horizon": 40}]
    assert compared_in_script(*map(json.dumps, cases)) == ["driving is the same"] * len(cases)


def test_the_phases_give_what_the_cpus_kernel_does_in_the_simulator(in_scenes):
    assert simulated(*map(json.dumps, (*ON_MAPS, in_scenes))) == ["driving is the same"] * 4


@pytest.mark.gpu
def test_the_phases_give_what_the_cpus_kernel_does_on_a_gpu(in_scenes):
    for options in (*ON_MAPS, in_scenes, {"map": "intersection", "horizon": 40}):
        compare_driving(64, 60, **options)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("kind", ["ppo", "c51", "gail"])
def test_agents_count_only_the_cars_that_drive(kind, device, monkeypatch):
    if device == "cpu":
        pretend_cuda(monkeypatch)
        tape_graphs(monkeypatch)
    envs = drive.make(num_worlds=2, device="cuda", num_agents=3, horizon=5, delay_done=2, discrete_action=kind == "c51")
    agent = tiny(kind, envs, device)
    agent.episode_stats.finished = []
    progress = agent.learn(steps=600)
    lengths = np.concatenate([each.lengths for each in agent.episode_stats.finished])
    assert progress.episodes == len(lengths)
    assert (lengths == 5).all()
    assert agent.episode_stats.steps == lengths.sum() + agent.episode_stats.running.lengths.sum()


def test_a_nan_action_stops_the_worlds(monkeypatch):
    pretend_cuda(monkeypatch)
    envs = drive.make(num_worlds=1, device="cuda", num_agents=1)
    envs.reset(seed=0)
    assert envs.step(torch.tensor([[0, 1], [torch.nan, 0]]))[1].isfinite().all()  # the second row is empty
    with pytest.raises(ValueError, match="outside Box"):
        envs.step(torch.tensor([[torch.nan, 1], [0, 0]]))
