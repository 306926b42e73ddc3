"""The driving simulator in logged scenes."""

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test

from parenv import snapshots
from parenv.agents import GAIL, GAILConfig, evaluate, from_dataset
from parenv.envs import drive
from parenv.envs.scenes import recorded_drives, write_crossroads
from tests.envs.logs import FRAMES, light, line, real, scene, track, write
from tests.envs.metadrive.test_in_scenes import play
from tests.helpers import assert_identical


@pytest.fixture(scope="module")
def crossroads(tmp_path_factory):
    return write_crossroads(tmp_path_factory.mktemp("scenes") / "crossroads", 3)


def test_each_car_appears_as_logged_and_ends_as_arithmetic_says(tmp_path):
    logs = [
        track(0, 0, 9),  # 53.1 m, and so within 2 m after 57 steps
        track(0, 20, 10, bend=0.05),  # going straight on, its nose meets the parked car's tail after 26.5 m
        track(0, 60, 10, bend=0.1),  # the log turns away from the edge
        track(0, 100, 1, gain=1),
        track(0, 120, 9, first=12, last=32),  # it appears on top of a parked car
    ]
    edge = {"1": line("ROAD_EDGE_BOUNDARY", (20.5, 51), (20.5, 69))}
    env = drive.parallel_env(scenes=write(tmp_path, scene(*logs, track(30.5, 20), track(1, 120), features=edge)))
    assert list(play(env)[1].values()) == [
        (0, 57, "arrive_dest"),
        (0, 27, "crash_vehicle"),
        (0, 21, "out_of_road"),
        (0, FRAMES - 1, "max_step"),
        (12, 30, "arrive_dest"),
    ]


def test_a_coasting_car_sees_the_lights_and_the_replayed_traffic_as_its_log_did(tmp_path):
    states = ["LANE_STATE_STOP"] * 20 + ["LANE_STATE_GO"] * (FRAMES - 20)
    others = track(30, 9, 1, -1.5, kind="PEDESTRIAN", size=(1, 1)), track(20, -4), track(40, 4, first=9, last=30)
    lane = {"1": line("LANE_SURFACE_STREET", (-5, 0), (70, 0))}
    filler = scene(track(0, 0, 5), features={"1": line("ROAD_EDGE_BOUNDARY", (0, 3), (40, 3))})
    folder = write(
        tmp_path, filler, scene(track(0, 0, 9), *others, features=lane, lights=[light("1", (45, 0), states)])
    )
    _, logged = recorded_drives(folder, nearest_vehicles=2).iterate_episodes()
    obs = np.array([each["agent0"] for each in play(drive.parallel_env(scenes=folder, nearest_vehicles=2), seed=1)[0]])
    assert np.isclose(obs, logged.observations, atol=1e-3).mean() > 0.999
    assert (obs[19, 8], obs[20, 10]) == (1, 1)


def test_a_seed_picks_the_scene_and_time_with_no_agent_is_skipped(tmp_path):
    relay = scene(track(0, 0, 10, first=5, last=15), track(0, 9, 10, first=40, last=50))
    folder = write(tmp_path, scene(track(0, 0)), relay, scene(*(track(0, 9 * row, 5) for row in range(4))))
    assert drive.make(scenes=folder, num_worlds=4).reset(seed=0)[1]["active"].reshape(4, 4).sum(1).tolist() == [
        1,
        1,
        4,
        1,
    ]
    episodes = play(drive.parallel_env(scenes=folder), seed=1)[1]
    assert episodes["agent1"][0] == episodes["agent0"][1] < 10
    for options, count in (({"replay_share": 0.5}, 2), ({"replay_share": 1}, 1), ({"num_agents": 3}, 3)):
        assert len(drive.parallel_env(scenes=folder, **options).reset(seed=2)[0]) == count


def test_one_world_passes_pettingzoos_own_test_and_is_drawn(crossroads):
    parallel_api_test(env := drive.parallel_env(scenes=crossroads, render_mode="rgb_array"), 100)
    assert env.render().shape == (800, 800, 3)


def test_a_snapshot_goes_on_exactly(crossroads):
    first, second = (drive.make(scenes=crossroads, num_worlds=3, num_workers=workers, vary=0.1) for workers in (1, 2))
    first.reset(seed=0)
    actions = np.tile([0, 0.3], (first.num_envs, 1))
    for _ in range(30):
        first.step(actions)
    assert snapshots.restore(second, snapshots.snapshot(first))
    for _ in range(200):
        assert_identical(second.step(actions), first.step(actions))


def test_gail_learns_from_the_logged_drivers(tmp_path):
    folder = write(tmp_path, scene(*(track(0, 40 * row, 1 + row, gain=2) for row in range(4))))
    envs = drive.make(scenes=folder, num_worlds=8, num_workers=1, beams=(0, 0, 0))
    demos = from_dataset(recorded_drives(folder, beams=(0, 0, 0)))
    config = GAILConfig.tuned(envs, hidden=(32,), learning_rate=2e-3, rollout_steps=16, minibatch_size=128, gamma=0.9)
    agent = GAIL(envs, demos, config, seed=0, device="cpu")
    before = evaluate(agent, envs, 1).infos["displacement"].mean()
    agent.learn(steps=40_000)
    assert evaluate(agent, envs, 1).infos["displacement"].mean() < before / 2


@pytest.mark.parametrize("name", ["waymo", "nuscenes"])
def test_real_recordings_start_as_their_logs_do(name):
    env = drive.parallel_env(scenes=real(name), scene_range=(0, 1), nearest_vehicles=3)
    first, logs = env.reset(seed=0)[0], recorded_drives(real(name), scene_range=(0, 1), nearest_vehicles=3)
    assert first
    for obs, logged in zip(first.values(), logs.iterate_episodes(), strict=False):
        np.testing.assert_allclose(obs, logged.observations[0], atol=1e-6)
    episodes = play(env)[1]
    assert episodes.keys() >= first.keys()
    assert all(last > start for start, last, _ in episodes.values())
