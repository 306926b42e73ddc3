"""The driving simulator on pools of maps and in the parking lot, and the penalties that it adds for training."""

import shutil

import numpy as np
import pytest

from benchmarks.drivers import follow_road
from parenv import snapshots
from parenv.envs import drive
from parenv.envs.drive.map_files import FOLDER, PROCEDURAL_SEEDS, load_pool
from parenv.envs.drive.slots import ENDED, SPAWNED
from parenv.envs.jit.streams import GOLDEN_GAMMA
from tests.helpers import assert_identical


def pool_of(folder, *names):
    for name in names:
        shutil.copy(FOLDER / f"{name}.npz", folder)
    return folder


def test_a_map_in_a_pool_is_driven_as_it_is_alone(tmp_path):
    pooled = drive.parallel_env(pool_of(tmp_path, "intersection", "procedural/1003", "roundabout"), 10, horizon=80)
    by_name = {path.stem: drive.parallel_env(path, 10, horizon=80) for path in sorted(tmp_path.iterdir())}
    drawn = set()
    for seed in range(14):
        obs, _ = pooled.reset(seed=seed)
        number = pooled._batch._params.map_of_lane[pooled._batch._state.cars[0, 0]["lane"]]
        name, alone = list(by_name.items())[number]
        drawn.add(name)
        alone.reset(seed=seed)
        # The pool spends one draw on its choice of a map, so the single map skips one too.
        alone._batch.seed({0: seed})
        alone._batch._streams += GOLDEN_GAMMA
        np.testing.assert_allclose([*alone.reset()[0].values()], [*obs.values()], atol=1e-5)
        while pooled.agents:
            actions = {agent: follow_road(obs[agent][None], 2, 9, 0.5)[0] for agent in pooled.agents}
            (obs, rewards, *endings, _), (their_obs, their_rewards, *their_endings, _) = (
                env.step(actions) for env in (pooled, alone)
            )
            np.testing.assert_allclose([*their_obs.values()], [*obs.values()], atol=1e-4)
            assert (rewards, endings) == (pytest.approx(their_rewards, abs=1e-4), their_endings)
    assert drawn == by_name.keys()


def test_the_shipped_pool_draws_each_worlds_own_map_and_goes_on_from_a_snapshot():
    assert len(load_pool("procedural")) == len(PROCEDURAL_SEEDS)
    first, second = (drive.make("procedural", 2, horizon=20, render_mode="rgb_array") for _ in range(2))
    first.reset(seed=0)
    assert np.not_equal(*first.render()).mean() > 0.05
    assert snapshots.restore(second, snapshots.snapshot(first))
    for actions in np.random.default_rng(0).uniform(-1, 1, (70, first.num_envs, 2)):
        assert_identical(first.step(actions), second.step(actions))


def test_a_folder_that_is_no_pool_is_explained(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"holds no \.npz file"):
        drive.make(tmp_path)
    with pytest.raises(ValueError, match=r"tollgate.npz and roundabout.npz .* differ in their sensors or rules"):
        drive.make(pool_of(tmp_path, "roundabout", "tollgate"))


def test_no_two_cars_head_for_one_parking_space():
    env, most = drive.parallel_env("parking_lot", horizon=300, delay_done=0), 0
    obs, _ = env.reset(seed=0)
    state, params = env._batch._state, env._batch._params
    while env.agents:
        status, cars = state.shared.slots["status"][0], state.cars[0]
        ends = params.layout.routes[(cars["route"] + cars["legs"] - 1)[(status >= SPAWNED) & (status < ENDED)]]
        spaces = ends[np.isin(ends, params.space_of_journey)].tolist()
        assert len(set(spaces)) == len(spaces)
        most = max(most, len(spaces))
        obs, *_ = env.step({agent: follow_road(obs[agent][None], 2, 9, 0.1)[0] for agent in env.agents})
    assert most >= 5


def extra_rewards(map, throttle, **penalties):
    """Drive straight on. Return what the penalties take from each step of each car, with its speed and its info."""
    plain, charged = (drive.parallel_env(map, 8, allow_respawn=False, **each) for each in ({}, penalties))
    plain.reset(seed=0), charged.reset(seed=0)
    steps = []
    while plain.agents:
        actions = dict.fromkeys(plain.agents, (0.0, throttle))
        (_, rewards, ended, _, infos), (_, lower, *_) = plain.step(actions), charged.step(actions)
        steps += [(rewards[agent] - lower[agent], ended[agent], infos[agent]) for agent in actions]
    return steps


def test_speeding_costs_in_proportion_to_the_excess():
    steps = extra_rewards("roundabout", 1.0, speed_limit=5, speeding_penalty=0.5)
    costs = [cost for cost, *_ in steps]
    assert costs == pytest.approx([0.5 * max(info["velocity"] - 5, 0) for *_, info in steps], abs=1e-5)
    assert min(costs) == 0 < 1 < max(costs)


def test_the_booths_have_a_speed_limit_that_takes_a_car_through_in_three_seconds():
    steps = extra_rewards("tollgate", 0.3, speed_limit=100, speeding_penalty=1.0)
    limits = [info["velocity"] - cost for cost, _, info in steps if cost]
    assert limits == pytest.approx([10 / 3] * len(limits), abs=1e-4)
    assert limits


def test_the_toll_penalty_is_paid_once_for_a_booth_and_for_rushing():
    paid = [(cost, ended, info) for cost, ended, info in extra_rewards("tollgate", 0.3, toll_penalty=7) if cost]
    assert all(cost == pytest.approx(7) and ended for cost, ended, _ in paid)
    assert {(info["crash_building"], info["out_of_road"]) for *_, info in paid} == {(True, False), (False, True)}


def test_crossing_the_middle_of_the_plaza_ends_a_car_only_on_request():
    def last_y(**options):
        """Steer a car that starts in the west gently to the left, once it is in the plaza."""
        env = drive.parallel_env("tollgate", 1, allow_respawn=False, **options)
        (car,), seeds = env._batch._state.cars[0], iter(range(100))
        env.reset(seed=next(seeds))
        while car["ahead_x"] < 0:
            env.reset(seed=next(seeds))
        while env.agents:
            *_, infos = env.step({"agent0": (0.2 * (car["x"] > 75 and car["heading"] < 0.6), 0.3)})
        return car["y"], infos["agent0"]["out_of_road"]

    middle = 8.75  # The outermost of three lanes of 3.5 m has its centre at y = 0.
    assert last_y(wrong_way_done=True) == (pytest.approx(middle + 0.5, abs=0.5), True)
    assert last_y()[0] > middle + 3
