"""Poses, rewards and the benchmark in logged scenes, against arithmetic, in both simulators."""

import csv

import numpy as np
import pytest
from PIL import Image, ImageSequence
from scipy import stats

import parenv
from parenv.agents import PPO, Job, Player, PPOConfig, Run, RunConfig
from parenv.cli import main
from parenv.envs import drive, metadrive
from parenv.envs.scenes import COAST, ConstantVelocity, evaluate_logs, evaluate_scenes, recorded_drives
from parenv.envs.scenes.metrics import wasserstein_distance
from parenv.envs.traffic.canvas import RED
from tests.envs.logs import FAR, FRAMES, light, line, real, scene, track, write
from tests.helpers import HAS_METADRIVE

needs_metadrive = pytest.mark.skipif(not HAS_METADRIVE, reason="needs `python -m parenv.envs.metadrive.install`")
SIMULATORS = pytest.mark.parametrize(
    "make",
    [drive.parallel_env, pytest.param(metadrive.parallel_env, marks=needs_metadrive)],
    ids=["drive", "metadrive"],
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its scenes have 2, 0, 1, 3 and 1 drivers."""
    lane = {"1": line("LANE_SURFACE_STREET", (-5, 0), (70, 0))}
    red = light("1", (19.25, 0), ["LANE_STATE_STOP"] * 30 + ["LANE_STATE_GO"] * 30)
    scenes = [
        scene(track(0, 0, 9), track(-5, 0, 6), features=lane, lights=[red]),  # The first passes on red.
        scene(track(0, 0)),
        scene(track(0, 0, 1, gain=1)),  # It leaves a coasting car t² / 2 behind.
        scene(track(0, 0, 10, first=5, last=15), track(0, 9, 10, first=40, last=50), track(0, 20, 10, first=45)),
        scene(track(0, 20, 10, bend=0.05), track(30.5, 20)),  # Going straight on, it hits the parked car.
    ]
    return write(tmp_path_factory.mktemp("scenes"), *scenes)


def coast(env, seed):
    """Return each car's rewards and infos."""
    infos = env.reset(seed=seed)[1]
    steps = {agent: [(0.0, info)] for agent, info in infos.items()}
    while env.agents:
        _, rewards, _, _, infos = env.step(dict.fromkeys(env.agents, (0, COAST)))
        for agent, info in infos.items():
            steps.setdefault(agent, []).append((rewards[agent], info))
    env.close()
    return list(steps.values())


@SIMULATORS
def test_a_coasting_cars_poses_are_its_logs_in_the_files_coordinates(make, folder):
    cars = coast(make(scenes=folder, poses=True), seed=3)
    logs = [each.infos for each in recorded_drives(folder).iterate_episodes() if each.infos["scene"][0] == 3]
    for number, (steps, logged, first, y) in enumerate(zip(cars, logs, (5, 40, 45), (0, 9, 20), strict=True)):
        for age, (_, info) in enumerate(steps[: len(logged["x"])]):
            expected = {"x": FAR[0] + age, "y": FAR[1] + y, "heading": 0, "speed": 10}
            expected |= {"frame": first + age, "scene": 3, "track": number}
            assert {key: info[key] for key in expected} == pytest.approx(expected, abs=0.05)
            assert {key: values[age] for key, values in logged.items()} == pytest.approx(expected, abs=1e-6)


@SIMULATORS
def test_the_rewards_are_options_and_a_car_may_drive_on_after_a_crash(make, tmp_path):
    folder = write(tmp_path, scene(track(0, 0, 9), track(20.5, 0)))
    rules = {"driving_reward": 0.5, "success_reward": 3, "crash_penalty": 2}
    ((_, *stopped),), ((_, *onward),) = (
        coast(make(scenes=folder, crash_done=done, **rules), 0) for done in (True, False)
    )
    assert [reward for reward, _ in stopped] == pytest.approx([0.45] * 18 + [-2], abs=0.01)
    assert [reward for reward, _ in onward] == pytest.approx([0.45] * 18 + [-2] + [0.45] * 37 + [3], abs=0.01)
    assert (onward[-1][1]["crash"], onward[-1][1]["arrive_dest"]) == (True, True)


@pytest.mark.parametrize(
    ("env", "num_worlds", "options"),
    [
        *(("parenv/Drive-v0", count, {}) for count in (1, 3, 32)),
        ("parenv/Drive-v0", 1, {"cache_size": 2}),
        pytest.param(metadrive.parallel_env, 3, {}, marks=needs_metadrive),
    ],
)
def test_each_car_is_scored_once_as_arithmetic_says(folder, env, num_worlds, options):
    results = evaluate_scenes(ConstantVelocity(), folder, env, num_worlds, **options)
    assert [f"{car['scene'][3]}/{car['track']}" for car in results.cars] == "0/0 0/1 2/0 3/0 3/1 3/2 4/0".split()  # noqa: SIM905
    summary, lagging = results.summary(), results.cars[2]
    assert [7 * summary[key] for key in ("goals", "collisions", "off-road", "red lights")] == pytest.approx(
        [5, 1, 0, 1]
    )
    errors = (np.arange(1, FRAMES) / 10) ** 2 / 2
    expected = {"ade": errors.mean(), "fde": errors[-1], "ade_3s": errors[:30].mean(), "fde_3s": 4.5, "fde_8s": np.nan}
    assert {key: lagging[key] for key in expected} == pytest.approx(expected, abs=0.1, nan_ok=True)
    assert (results.cars[0]["red_light"], lagging["max_step"]) == (True, True)


def test_the_logs_reach_their_goals_and_are_at_no_distance_from_themselves(folder):
    summary = evaluate_logs(folder).summary()
    expected = {"cars": 7, "goals": 1, "red lights": 1 / 7, "ade": 0, "speed distance": 0, "acceleration distance": 0}
    assert {key: summary[key] for key in expected} == pytest.approx(expected, abs=1e-9)


def test_the_distance_between_distributions_is_scipys():
    ours, theirs = np.random.default_rng(0).normal(size=70), np.random.default_rng(1).exponential(size=31)
    assert wasserstein_distance(ours, theirs) == pytest.approx(stats.wasserstein_distance(ours, theirs))


def test_real_recordings_give_the_same_lines_with_any_number_of_worlds():
    one, many = (evaluate_scenes(ConstantVelocity(), real("waymo"), num_worlds=count, vary=0.1) for count in (1, 5))
    assert len(one.cars) == 218
    np.testing.assert_equal(one.cars, many.cars)


def test_a_recurrent_policy_drives_through_a_player(folder):
    policy = PPO(drive.make(scenes=folder, num_worlds=1), PPOConfig(rnn="gru", hidden=(8,)), seed=0).policy
    one, many = (evaluate_scenes(policy, folder, num_worlds=count, player=Player) for count in (1, 3))
    assert [car["ade"] for car in one.cars] == pytest.approx([car["ade"] for car in many.cars], abs=1e-3)


def test_the_command_writes_a_line_and_a_trajectory_for_each_car(folder, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = Job(env="drive", env_args={"scenes": str(folder), "scene_range": (3, 5), "beams": 52, "num_agents": 1})
    with parenv.make_vec(job.target, 2, **job.env_args) as envs:
        Run(PPO(envs, PPOConfig(hidden=(8,)), seed=0), RunConfig(steps=10, display="none"), "run", job=job).train()
    assert main(["eval", "run"]) == 0
    assert capsys.readouterr().out.splitlines()[2].replace(" ", "") == "|cars|4|"
    assert main(f"eval run --scenes {folder} --csv cars.csv --trajectories cars.npz --baselines".split()) == 0
    out = capsys.readouterr().out
    assert out.splitlines()[2].replace(" ", "") == "|cars|7|7|7|"
    assert "check that these scenes were held out" in out
    cars, stored = list(csv.DictReader((tmp_path / "cars.csv").read_text().splitlines())), np.load("cars.npz")
    assert {"scene", "track", "arrive_dest", "crash", "out_of_road", "ade", "fde"} <= cars[0].keys()
    assert [(car["scene"], car["track"]) for car in cars] == list(zip(stored["scene"], stored["track"], strict=True))
    assert (~np.isnan(stored["poses"][..., 0])).sum(axis=1).tolist() == [int(car["steps"]) + 1 for car in cars]
    assert stored["poses"][4, 40] == pytest.approx([FAR[0], FAR[1] + 9, 0, 10], abs=1e-6)
    with pytest.raises(SystemExit, match="give --scenes DIR"):
        main(["eval", "run", "--episodes", "1", "--csv", "other.csv"])


def test_a_video_shows_the_policys_crash_beside_a_log_that_has_none(folder, tmp_path):
    results = evaluate_scenes(ConstantVelocity(), folder)
    video = Image.open(results.write_video(tmp_path / "drive.gif", "sd_4.pkl"))
    crash_marks = []
    for frame in ImageSequence.Iterator(video):
        is_red = (np.abs(np.asarray(frame.convert("RGB"), int) - RED) < 30).all(axis=2)
        crash_marks.append([half.any() for half in np.hsplit(is_red, 2)])
    assert crash_marks == [[frame >= results.cars[-1]["steps"], False] for frame in range(FRAMES)]
    with pytest.raises(ValueError, match="the track to follow"):
        results.write_video(tmp_path / "drive.gif", 4, follow="1")


def test_the_command_replays_a_log(folder, tmp_path):
    assert main(["scenes", str(folder), "--video", str(tmp_path / "log.gif"), "--scene", "3", "--follow", "1"]) == 0
    video = Image.open(tmp_path / "log.gif")
    assert (video.size, video.n_frames) == ((800, 800), FRAMES)


def test_a_frozen_policys_rolling_statistics_do_not_follow_the_episode_clock(tmp_path):
    """In each scene, ten cars arrive early and ten run out of time."""
    logs = [*(track(0, 9 * y, 10, last=20) for y in range(10)), *(track(0, -9 * y, 1, gain=3) for y in range(1, 11))]
    envs = drive.make(scenes=write(tmp_path / "set", scene(*logs)), num_worlds=16, beams=(0, 0, 0))
    config = PPOConfig(hidden=(8,), rollout_steps=10, learning_rate=0, initial_noise=1e-3, final_noise=1e-3)
    rates = []
    run = Run(
        PPO(envs, config, seed=0),
        RunConfig(episodes=4000, display="none"),
        tmp_path / "run",
        on_update=lambda progress: rates.append(progress.episodes > 2560 and run.statistics.mean_infos["arrive_dest"]),
    )
    run.train()
    assert list(filter(None, rates)) == pytest.approx([0.5] * len(list(filter(None, rates))), abs=0.05)
    assert sum(map(bool, rates)) > 20


def test_options_that_would_score_the_wrong_cars_or_sensors_are_refused(folder):
    policy = PPO(drive.make(scenes=folder, num_worlds=1, beams=(4, 0, 0), edge_beams=2), seed=0).policy
    with pytest.raises(ValueError, match=r"trained on .*\(4, 0, 0\)"):
        evaluate_scenes(policy, folder, beams=(2, 0, 0), edge_beams=4)
    for option in ({"num_agents": 1}, {"replay_share": 0.5}):
        with pytest.raises(ValueError, match="unscored"):
            evaluate_scenes(ConstantVelocity(), folder, **option)
    with pytest.raises(TypeError, match="did you mean 'split'"):
        evaluate_logs(folder, spilt="test")
