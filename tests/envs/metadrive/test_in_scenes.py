"""Driving in logged scenes."""

import pickle

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test

import parenv
from benchmarks.scenes import Script, replay_errors
from parenv.envs.metadrive import parallel_env
from parenv.envs.scenes import write_crossroads
from parenv.envs.scenes.dataset import SUMMARY, SceneSet
from parenv.envs.scenes.dynamics import COAST
from parenv.envs.scenes.unpickle import read_pickle
from tests.envs.logs import FRAMES, line, real, scene, track, write

ENDINGS = ("arrive_dest", "crash_vehicle", "crash_object", "out_of_road", "max_step")


@pytest.fixture(scope="module")
def crossroads(tmp_path_factory):
    return write_crossroads(tmp_path_factory.mktemp("scenes") / "crossroads", 3)


def play(env, drive=None, seed=0):
    """Return each step's observations, and for each car the steps on which it spawned and ended, and how."""
    observations, infos = env.reset(seed=seed)
    steps, episodes = [observations], dict.fromkeys(observations, (0,))
    while env.agents:
        actions = drive(env.agents, infos) if drive else dict.fromkeys(env.agents, (0, COAST))
        observations, _, terminations, truncations, infos = env.step(actions)
        for agent in observations:
            episodes.setdefault(agent, (len(steps),))
            if terminations[agent] or truncations[agent]:
                assert (terminations[agent], truncations[agent]) == (
                    not infos[agent]["max_step"],
                    infos[agent]["max_step"],
                )
                episodes[agent] += (len(steps), *(key for key in ENDINGS if infos[agent][key]))
        steps.append(observations)
    return steps, episodes


def test_each_car_appears_as_logged_and_ends_as_arithmetic_says(make, tmp_path):
    edges = {name: line("ROAD_EDGE_BOUNDARY", (20.5, y - 9), (20.5, y + 9)) for name, y in (("1", 60), ("2", 80))}
    logs = [
        track(0, 0, 9),  # 53.1 m, and so within 2 m after 57 steps
        track(0, 20, 10, bend=0.05),  # going straight on, its nose meets the parked car's tail after 26.5 m
        track(0, 40, 10, bend=0.05),
        track(0, 60, 10, bend=0.1),  # the log turns away from the edge
        track(0, 80, 9),  # the log crosses it too
        track(0, 100, 1, gain=1),
        track(0, 120, 9, first=12, last=32),  # it appears on top of a parked car
    ]
    still = track(30.5, 20), track(20, 40, kind="PEDESTRIAN", size=(1, 1)), track(1, 120)
    env = make(scenes=write(tmp_path, scene(*logs, *still, features=edges)))
    assert play(env)[1] == {
        "agent0": (0, 57, "arrive_dest"),
        "agent1": (0, 27, "crash_vehicle"),
        "agent2": (0, 18, "crash_object"),
        "agent3": (0, 21, "out_of_road"),
        "agent4": (0, 57, "arrive_dest"),
        "agent5": (0, FRAMES - 1, "max_step"),
        "agent6": (12, 30, "arrive_dest"),
    }


def test_reward_is_progress_and_displacement_is_from_the_log(make, tmp_path):
    env = make(scenes=write(tmp_path, scene(track(0, 0, 5, gain=1))))
    env.reset(seed=0)
    for _ in range(10):
        _, rewards, _, _, infos = env.step({"agent0": (0, COAST)})
    lags = 0.5 * (np.arange(1, 11) / 10) ** 2
    assert (rewards["agent0"], infos["agent0"]["displacement"]) == pytest.approx((0.5, lags.mean()), abs=1e-3)


def test_time_with_no_car_in_it_is_skipped_and_so_is_a_scene(make, tmp_path):
    late = scene(track(0, 0, 9, first=5, last=15), track(0, 9, 9, first=40, last=50))
    env = make(scenes=write(tmp_path, scene(track(0, 0)), late))
    assert play(env)[1] == {"agent0": (0, 8, "arrive_dest"), "agent1": (8, 16, "arrive_dest")}
    with pytest.raises(ValueError, match="no vehicle moves"):
        make(scenes=tmp_path, scene_range=(0, 1)).reset()


@pytest.mark.parametrize(
    ("options", "agents"), [({"replay_share": 0.5}, 2), ({"replay_share": 1}, 1), ({"num_agents": 3}, 3)]
)
def test_the_vehicles_that_are_not_agents_follow_the_log(make, tmp_path, options, agents):
    env = make(
        scenes=write(tmp_path, scene(*(track(0, 5 * lane, 9) for lane in range(4)))), nearest_vehicles=5, **options
    )
    steps, episodes = play(env)
    assert len(episodes) == agents
    others = steps[30]["agent0"][112:].reshape(5, 7)
    assert others[:, :2] == pytest.approx(np.array([[1, 0]] * 3 + [[0, 0]] * 2), abs=1e-3)  # all are still abreast


def test_recovered_actions_retrace_the_log_and_see_what_the_demonstrations_hold(make, tmp_path):
    logs = track(0, 0, 12, gain=-1.5), track(0, 9, 3, 0.3, gain=2), track(0, -9, 9, 3.0, bend=0.01)
    folder = write(tmp_path, scene(*logs, features={"1": line("ROAD_EDGE_BOUNDARY", (-5, 4), (90, 4))}))
    script = Script(folder, 0)
    steps, episodes = play(make(scenes=folder), script)
    assert [episode[2] for episode in episodes.values()] == ["arrive_dest"] * 3
    for agent, drive in script.drives.items():
        assert (steps[0][agent] == drive.observations[0]).all()
        assert np.abs(np.array([step[agent] for step in steps[:20]]) - drive.observations[:20]).mean() < 2e-3


@pytest.mark.parametrize("name", ["waymo", "waymo_old_layout", "nuscenes"])
def test_recovered_actions_retrace_real_logs(name):
    assert np.median(replay_errors(real(name))[:, 0]) < 0.5


@pytest.mark.parametrize(("name", "index"), [("crossroads", 0), ("waymo", 1), ("nuscenes", 0)])
def test_the_fast_sensors_agree_with_metadrives_own(make, crossroads, name, index):
    folder, obs = crossroads if name == "crossroads" else real(name), []
    script = Script(folder, index)
    for fast in (True, False):
        env = make(scenes=folder, fast=fast)
        results = [env.reset(seed=index)]
        while len(results) < 40:
            results.append(env.step(script(env.agents, results[-1][-1])))
        obs.append(np.array([each for result in results for each in result[0].values()]))
    ours, theirs = obs
    assert (ours[:, :12] == theirs[:, :12]).all()
    assert theirs[:, 8:11].any() == (name != "nuscenes")
    for beams, reach in ((slice(12, 92), 30), (slice(92, 102), 8), (slice(102, 112), 3)):
        hits = (ours[:, beams] < 1) | (theirs[:, beams] < 1)
        assert (np.abs(ours - theirs)[:, beams][hits] * reach < 0.05).mean() > 0.97


def test_an_episode_repeats_from_its_seed_whatever_came_before(make, crossroads):
    env, rng = make(scenes=crossroads, replay_share=0.3, cache_size=1), np.random.default_rng(0)

    def steady(agents, infos):
        return dict.fromkeys(agents, (0.02, 0.3))

    first = play(env, steady, seed=4)
    for seed in range(5):
        play(env, lambda agents, _: {agent: rng.uniform(-1, 1, 2) for agent in agents}, seed)
    np.testing.assert_equal(play(env, steady, seed=4), first)
    assert play(env, steady, seed=7)[1] != first[1]  # the same scene, with other vehicles replayed


@pytest.mark.filterwarnings("ignore:No agents present but not all possible_agents")  # they are an upper bound
def test_it_passes_pettingzoos_api_test_and_is_drawn(make, crossroads):
    env = make(scenes=crossroads, render_mode="rgb_array")
    parallel_api_test(env, num_cycles=220)
    env.reset(seed=0)
    before = env.render()
    env.step(dict.fromkeys(env.agents, (0, 1)))
    assert before.shape == (800, 800, 3)
    assert 0 < (before != env.render()).any(axis=2).mean() < 0.01


def test_worlds_in_workers_equal_a_lone_one(make, crossroads):
    with parenv.make_vec(parallel_env, 2, scenes=crossroads) as envs:
        rows = envs.reset(seed=0)[0]
        for _ in range(5):
            rows = envs.step(np.tile([0, COAST], (envs.num_envs, 1)))[0]
        second = rows[envs.num_envs // 2 :][envs.active[envs.num_envs // 2 :]]
    assert second == pytest.approx(np.array(list(play(make(scenes=crossroads), seed=1)[0][5].values())), abs=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"map": "tollgate"}, "do not go with scenes"),
        ({"horizon": 5}, "no option 'horizon', only"),
        ({"replay_share": 50}, "from 0 to 1"),
        ({"nearest_vehicles": True}, "such as 10"),
    ],
)
def test_a_wrong_option_is_named(make, crossroads, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make(scenes=crossroads, **options)


def test_a_range_picks_the_scenes_that_it_holds(crossroads):
    assert [len(SceneSet(crossroads, each)) for each in (range(1, 3), range(3))] == [2, 3]
    with pytest.raises(ValueError, match="scene_range must be"):
        SceneSet(crossroads, range(0, 3, 2))


def test_made_up_scenes_never_replace_a_folders_files(crossroads):
    with pytest.raises(FileExistsError, match="is not empty; choose another"):
        write_crossroads(crossroads, 1)


def test_an_index_that_undercounts_is_named(make, tmp_path):
    index = write_crossroads(tmp_path, 1) / SUMMARY
    (name,) = read_pickle(index)
    index.write_bytes(pickle.dumps({name: {"object_summary": {"0": {"type": "VEHICLE"}}}}))
    with pytest.raises(ValueError, match="more than its index says; give num_agents="):
        make(scenes=tmp_path).reset(seed=0)
