"""The MetaDrive envs as a user meets them."""

import hashlib
import itertools
import os
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ClosedEnvironmentError, ResetNeeded
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test

from benchmarks.drivers import careless_driver, layout_of
from parenv.envs.metadrive import ending_rates, single_env
from parenv.envs.metadrive.settings import MAPS
from tests.helpers import run_script

SHORT = {"map_config": {"exit_length": 30}}


def play(env, seed, steps):
    results = [env.reset(seed=seed)]
    drive = careless_driver(env, 0)
    while env.agents and len(results) <= steps:
        results.append(env.step(drive(results[-1][0])))
    return results


def fingerprint(env, seed, steps):
    results = play(env, seed, steps)
    numbers = [[(agent, obs.tobytes()) for agent, obs in result[0].items()] for result in results]
    return hashlib.sha256(repr(numbers).encode()).hexdigest()


@pytest.mark.filterwarnings("ignore:No agents present but not all possible_agents")  # they are an upper bound
@pytest.mark.parametrize(("map", "fast"), [*itertools.product(MAPS, [True]), ("roundabout", False)])
def test_it_passes_pettingzoos_api_test(make, map, fast):
    parallel_api_test(make(map, 4, fast, horizon=30, delay_done=2), num_cycles=70)


@pytest.mark.parametrize(
    ("map", "cars", "width"),
    [
        ("roundabout", 40, 91),
        ("intersection", 30, 91),
        ("tollgate", 40, 156),
        ("bottleneck", 20, 96),
        ("parking_lot", 10, 91),
    ],
)
def test_the_defaults_are_metadrives(make, map, cars, width):
    env = make(map)
    observations, _ = env.reset(seed=np.int64(2**40), options={"unused": 1})
    assert len(observations) == cars
    assert env.observation_space("agent0").shape == (width,)
    assert all(env.observation_space(agent).contains(obs) for agent, obs in observations.items())


SEEDED = """
from parenv.envs.metadrive import parallel_env
from tests.envs.metadrive.test_env import fingerprint
noisy = {"vehicle_config": {"lidar": {"gaussian_noise": 0.1, "dropout_prob": 0.1}}, "fast": False, "num_agents": 2}
cases = [
    {"map": "parking_lot"},
    {"map": "intersection", "num_agents": 16, "map_config": {"exit_length": 30}},
    {"map": "OX", "num_agents": 3, "traffic_density": 0.03, "random_traffic": True},
    noisy,
]
for case in cases[::ORDER]:
    env = parallel_env(**case)
    if ORDER < 0:
        fingerprint(env, 1, 40)
    print(fingerprint(env, 10**12, 150))
    env.close()
"""


def test_a_seed_repeats_in_another_process_whatever_ran_there_before(tmp_path):
    first, second = (
        run_script(tmp_path, f"ORDER = {order}\n{SEEDED}", env=os.environ | {"PYTHONHASHSEED": str(2 + order)}).split()
        for order in (1, -1)
    )
    assert len(set(first)) == 4
    assert first == second[::-1]


def test_other_seeds_and_later_episodes_differ_and_follow_from_the_seed(make):
    env = make("intersection", 4)
    first, again = ([fingerprint(env, seed, 0) for seed in (3, None, None, 1003)] for _ in range(2))
    assert first == again
    assert len(set(first)) == 4


def test_running_out_of_time_truncates_and_a_crash_terminates(make):
    env = make("roundabout", 2, horizon=40, allow_respawn=False)
    env.reset(seed=0)
    endings = {}
    while env.agents:
        _, _, terminated, truncated, infos = env.step({"agent0": [0, 0], "agent1": [1, 1]})
        endings |= {a: (terminated[a], truncated[a], infos[a]["episode_length"] == 40) for a in infos}
    assert endings == {"agent0": (False, True, True), "agent1": (True, False, False)}
    with pytest.raises(ResetNeeded):
        env.step({})


@pytest.mark.parametrize("fast", [True, False])
def test_sensor_every_holds_the_beams_and_nothing_else(make, fast):
    options = {"map": "intersection", "num_agents": 8, "fast": fast, "beams": 52, **SHORT}
    fresh, held = (
        np.array([list(result[0].values()) for result in play(make(sensor_every=every, **options), 0, 10)])
        for every in (1, 4)
    )
    is_ray = layout_of(make(**options)).ranges > 0
    assert is_ray.sum() == 52
    np.testing.assert_array_equal(held[..., ~is_ray], fresh[..., ~is_ray])
    np.testing.assert_array_equal(held[..., is_ray], fresh[np.arange(11) // 4 * 4][..., is_ray])
    assert (held != fresh).any()


@pytest.mark.parametrize("fast", [True, False])
def test_reward_sharing_mixes_in_the_neighbours_mean(make, fast):
    env = make("intersection", 10, fast, reward_sharing=0.25, sharing_radius=9, **SHORT)
    *_, before, (_, rewards, _, _, infos) = play(env, 0, 6)
    places = {agent: np.array(car.position) for agent, car in env._world._engine.env.agents.items()}
    own = {agent: info["episode_reward"] - before[4][agent]["episode_reward"] for agent, info in infos.items()}
    neighbour_counts = set()
    for agent, place in places.items():
        near = [own[other] for other in places if other != agent and np.linalg.norm(places[other] - place) <= 9]
        assert rewards[agent] == pytest.approx(0.75 * own[agent] + 0.25 * np.mean(near or [own[agent]]))
        neighbour_counts.add(min(len(near), 2))
    assert len(neighbour_counts) > 1


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (
            {"vehicle_config": {"lidar": {"num_others": 2}}, "random_agent_model": True},
            "num_others, random_agent_model",
        ),
        ({"map": "bottleneck", "beams": (10, 0, 0)}, "no side beams"),
    ],
)
def test_a_setting_that_the_fast_path_lacks_runs_as_stock_with_one_warning(make, options, named):
    with pytest.warns(UserWarning, match="does not cover") as caught:
        env = make(num_agents=2, **options)
    assert [named in str(warning.message) for warning in caught] == [True]
    assert not env.fast
    assert fingerprint(env, 0, 5) == fingerprint(make(num_agents=2, fast=False, **options), 0, 5)


def test_a_setting_at_its_default_keeps_the_fast_path(make):
    assert make(num_agents=1, random_agent_model=False, vehicle_config={"lidar": {"num_others": 0}}).fast


def test_the_view_from_above_shows_the_cars_move(make):
    env = make("intersection", 8, render_mode="rgb_array")
    with pytest.raises(ResetNeeded):
        env.render()
    frames = [(play(env, 0, steps), env.render())[1] for steps in (0, 20)]
    assert (frames[0].dtype, frames[0].shape[2], max(frames[0].shape)) == (np.uint8, 3, 800)
    coloured = [np.ptp(frame, axis=2) > 40 for frame in frames]
    assert 8 * 100 < np.count_nonzero(coloured[0] != coloured[1]) < 8 * 600  # a car covers about 190 pixels


def test_resets_leave_nothing_behind(make):
    import gc

    from metadrive.component.map.base_map import BaseMap
    from metadrive.component.vehicle.base_vehicle import BaseVehicle

    def census():
        gc.collect()
        return [sum(issubclass(type(each), kind) for each in gc.get_objects()) for kind in (BaseMap, BaseVehicle)]

    for map in ("parking_lot", "S"):
        env, counts = make(map, 5), []
        for seed in range(5):
            play(env, seed, 30)
            env.reset(seed=0)
            counts.append(census())
        assert counts[-1] == counts[1]


def test_the_gymnasium_form_passes_its_checker_and_ends():
    env = gymnasium.make("parenv/MetaDrive-v0", map="S", horizon=200)
    try:
        check_env(env.unwrapped, skip_render_check=True, skip_close_check=True)
        env.reset(seed=0)
        for _ in range(200):
            *_, terminated, truncated, info = env.step([0, 0.3])
            if terminated or truncated:
                break
        assert env.unwrapped.fast
        assert terminated
        assert info["arrive_dest"] or info["crash_vehicle"]
    finally:
        env.close()


def test_each_episode_counts_under_one_ending():
    keys = "arrive_dest", "crash_vehicle", "crash_building", "out_of_road", "max_step"
    episodes = np.array([[1, 1, 0, 0, 0], [0, 1, 0, 1, 0], [0, 0, 1, 0, 0], [0, 0, 0, 1, 1], [0, 0, 0, 0, 1]])
    rates = ending_rates(dict(zip(keys, episodes.T, strict=True)))
    assert rates == {"success": 0.2, "crash": 0.4, "out of road": 0.2, "time-out": 0.2}


# Mistakes


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"map": "roundbout"}, ValueError, "did you mean 'roundabout'"),
        ({"map": 0}, ValueError, "map must be one of roundabout"),
        ({"map": "own.npz"}, ValueError, "cannot load the exported map"),
        ({"num_agents": 49}, ValueError, "holds 48 cars, not 49; lower num_agents, or set .*'exit_length': 70"),
        ({"physics_world_step_size": 0}, ValueError, "physics_world_step_size must be a number of at least"),
        ({"start_seed": -5}, ValueError, "start_seed must be a whole number of at least 0"),
        ({"start_seed": 1.5}, ValueError, "start_seed must be a whole number"),
        ({"scene_range": (0, 1)}, TypeError, "give scenes=DIR"),
        ({"is_multi_agent": False}, ValueError, "use single_env"),
        ({"discrete_steering_dim": 1}, ValueError, "discrete_steering_dim must be a whole number of at least 2"),
        ({"vehicle_config": {"vehicle_model": "foo"}}, ValueError, "vehicle_model must be one of"),
        ({"image_observation": True}, ValueError, "MetaDrive refused a setting.*rgb_camera"),
        ({"map": "parking_lot", "num_agents": 10**9}, ValueError, "holds 11 cars.*parking_space_num"),
        ({"num_agents": -1}, ValueError, "num_agents must be a whole number"),
        ({"horizen": 5}, TypeError, "no setting 'horizen'; did you mean 'horizon'"),
        ({"vehicle_config": {"lidar": {"lasers": 5}}}, TypeError, "'vehicle_config.lidar.lasers'; did you mean"),
        ({"delay_done": "long"}, ValueError, "MetaDrive refused a setting.*delay_done"),
        ({"beams": 50}, ValueError, "beams must be 52, 100, or three counts"),
        ({"beams": 52, "vehicle_config": {"lidar": {"num_lasers": 9}}}, ValueError, "give only one"),
        ({"reward_sharing": 2}, ValueError, "from 0 to 1"),
        ({"sensor_every": 0}, ValueError, "sensor_every must be"),
    ],
)
def test_a_bad_argument_says_what_to_do_and_leaves_the_engine_free(make, options, error, message):
    with pytest.raises(error, match=message):
        make(**options)
    make(num_agents=1)


def test_3d_names_what_it_lacks(make, monkeypatch, tmp_path):
    from metadrive.engine.asset_loader import AssetLoader

    monkeypatch.setattr(AssetLoader, "asset_path", tmp_path)
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.delenv("DISPLAY", raising=False)
    with pytest.raises(OSError, match="needs a display"):
        make(render_mode="human")
    monkeypatch.setenv("DISPLAY", ":unused")
    with pytest.raises(FileNotFoundError, match=r"python -m metadrive\.pull_asset"):
        make(render_mode="human")


@pytest.mark.parametrize("fast", [True, False])
def test_a_bad_action_is_refused_and_the_episode_goes_on_unharmed(make, fast):
    env = make("intersection", 2, fast)
    good = {"agent0": [0, 1], "agent1": [0, 1]}
    env.reset(seed=0)
    expected = env.step(good)
    env.reset(seed=0)
    for bad in ([np.nan, 0], [0, np.inf], [0, 0, 0], 0.5, None, "left"):
        with pytest.raises(ValueError, match=r"the action for 'agent1' is .*two finite numbers"):
            env.step(good | {"agent1": bad})
    with pytest.raises(ValueError, match="no action for 'agent1'"):
        env.step({"agent0": [0, 1]})
    np.testing.assert_equal(env.step(good), expected)
    env.close()
    with pytest.raises(ClosedEnvironmentError):
        env.step(good)


def test_a_discrete_action_must_be_in_range(make):
    env = make("intersection", 1, discrete_action=True)
    env.reset()
    for bad in (25, -1, 1.5):
        with pytest.raises(ValueError, match=r"a member of Discrete\(25\)"):
            env.step({"agent0": bad})


@pytest.mark.parametrize("options", [{"num_agents": 2}, {"scenes": "folder"}], ids=str)
def test_single_env_refuses_more_cars_and_scenes(options):
    with pytest.raises(TypeError, match="use parallel_env"):
        single_env(**options)


LACKING = """
import importlib.metadata, pathlib, sys
from parenv.envs.metadrive import parallel_env

def complaint():
    try:
        parallel_env()
    except ImportError as error:
        print(error)

version = importlib.metadata.version
importlib.metadata.version = lambda name: "0.2.6"
complaint()
importlib.metadata.version = version
pathlib.Path("cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file: No such file')")
importlib.invalidate_caches()
complaint()
sys.modules["cv2"] = None
complaint()
sys.modules["metadrive"] = None
complaint()
"""


def test_what_the_machine_lacks_is_named_with_a_hint(tmp_path):
    hints = [
        "metadrive-simulator==0.4.3",
        "libGL.so.1, even with no display",
        "lacks cv2: run `python -m parenv.envs.metadrive.install`",
        "not installed: run `python -m parenv.envs.metadrive.install`",
    ]
    for line, hint in zip(run_script(tmp_path, LACKING).splitlines(), hints, strict=True):
        assert hint in line
