"""The driving simulator against MetaDrive itself, and the export of its maps."""

import math
import zlib
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.drive_agreement import compare
from benchmarks.drive_fit import noisy_driver
from benchmarks.drive_traces import last_errors, windows
from parenv.envs import drive
from parenv.envs.drive.bicycle import Model
from parenv.envs.drive.map_files import PROCEDURAL_SEEDS, SHIPPED, load_map, load_pool
from parenv.envs.scenes import write_crossroads


@pytest.mark.parametrize(
    ("map", "beams"),
    [("roundabout", None), ("intersection", 52), ("tollgate", None), ("bottleneck", None), ("parking_lot", None)],
)
def test_cars_in_the_same_places_see_and_earn_the_same(map, beams):
    result = compare(200, 1, map=map, num_agents=8, beams=beams)
    assert result.rays_within > 0.99
    assert result.rays_that_hit > result.rays / 30
    assert result.reward_error < 0.01
    assert result.observations_off == 0 < result.observations
    close_call = 2 if map == "parking_lot" else 1  # There, it is a contact that ends two cars.
    assert result.endings_differ <= close_call < result.events["ending"]


def test_the_same_actions_take_a_car_to_the_same_place():
    segments = windows(noisy_driver(1), 150, 1, num_agents=10)
    assert np.median(last_errors(Model(), segments)) < 0.2
    assert np.median(last_errors(Model(power=2.0), segments)) > 0.5


def test_a_car_in_the_parking_lot_reverses_as_metadrives_does():
    segments = windows(lambda obs: np.tile([0.2, -0.15], (len(obs), 1)), 35, 1, map="parking_lot")
    assert np.median(last_errors(Model(), segments, reverses=True)) < 0.25
    assert np.median(last_errors(Model(), segments)) > 1


def test_cars_respawn_clear_of_the_others_all_over_metadrives_parking_lot(make):
    env, places = make("parking_lot", fast=False, delay_done=0), set()
    env.reset(seed=0)
    for _ in range(100):
        earlier = set(env.agents)
        env.step(dict.fromkeys(env.agents, (0.0, 1.0)))
        cars = env._world._engine.env.agents
        for new in cars.keys() - earlier:
            places.add(cars[new].config["spawn_lane_index"])
            assert min(math.dist(cars[new].position, cars[other].position) for other in cars.keys() - {new}) > 2
    assert len(places) > 5


@pytest.mark.parametrize(("name", "seed"), [*((name, 0) for name in SHIPPED), ("procedural", PROCEDURAL_SEEDS[-1])])
def test_a_shipped_map_is_what_the_export_gives(name, seed, tmp_path):
    fresh = load_map(drive.export_map(name, tmp_path / "map", seed=seed)).fields()
    shipped = load_pool(name)[-1].fields()
    for key, column in shipped.items():
        np.testing.assert_allclose(fresh[key] * 1.0, column, atol=1e-4, err_msg=key)


def with_another_last_bit(function):
    """Imitate another processor's math library, whose inexact results may be one float higher or lower."""

    def perturbed(*args):
        result = function(*args)
        if np.ndim(result) or 0 in args or abs(result) == 1:
            return result
        direction = (-math.inf, result, math.inf)[zlib.crc32(np.array(args, float).tobytes()) % 3]
        return math.nextafter(result, direction)

    return perturbed


@pytest.mark.parametrize("name", ["bottleneck", "roundabout", "CrRXT"])
def test_the_export_does_not_depend_on_how_the_processor_rounds_trigonometry(name, tmp_path, monkeypatch):
    here = load_map(drive.export_map(name, tmp_path / "here")).fields()
    for function in ("sin", "cos", "tan", "asin", "acos", "atan", "atan2"):
        monkeypatch.setattr(math, function, with_another_last_bit(getattr(math, function)))
    for function in ("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2"):
        monkeypatch.setattr(np, function, with_another_last_bit(getattr(np, function)))
    elsewhere = load_map(drive.export_map(name, tmp_path / "elsewhere")).fields()
    for key, column in here.items():
        np.testing.assert_array_equal(elsewhere[key], column, err_msg=key)


def test_rounding_error_does_not_change_an_outlines_corners_or_their_order():
    from parenv.envs.metadrive.internals.export import _hull

    lane = np.array([(x, y) for x in range(11) for y in (0, 3.5)])
    for noise in np.random.default_rng(0).normal(0, 1e-14, (50, *lane.shape)):
        np.testing.assert_allclose(_hull(lane + noise), [(10, 0), (10, 3.5), (0, 3.5), (0, 0)], atol=1e-12)


def test_a_procedural_map_is_exported_and_driven_on(tmp_path):
    path = drive.export_map("SC", tmp_path / "map.npz", seed=3, lane_num=2)
    assert drive.make(path, 1).reset(seed=0)[1]["active"].sum() == 10
    with pytest.raises(FileExistsError, match="overwrite=True"):
        drive.export_map("SC", path)


def test_what_it_cannot_represent_is_refused_at_export(tmp_path):
    with pytest.raises(ValueError, match="cannot represent merging lanes with no side"):
        drive.export_map("Sy", tmp_path / "map.npz")
    assert not list(tmp_path.iterdir())


def test_a_kind_of_line_that_it_does_not_know_is_never_dropped(tmp_path, monkeypatch):
    from parenv.envs.metadrive.internals.export import LINE_KINDS

    monkeypatch.delitem(LINE_KINDS, "ROAD_LINE_BROKEN_SINGLE_WHITE")
    with pytest.raises(ValueError, match="cannot represent the ROAD_LINE_BROKEN_SINGLE_WHITE in the block"):
        drive.export_map("S", tmp_path / "map.npz")


def test_a_scene_plays_out_as_in_metadrive(make, tmp_path):
    options = {"scenes": write_crossroads(tmp_path / "logs", 2), "nearest_vehicles": 3, "reward_sharing": 0.3}
    ours, theirs = (play_out(env) for env in (drive.parallel_env(**options), make(**options)))
    assert ours.endings.keys() == theirs.endings.keys()
    disputed_steps = set()
    for agent, (step, causes) in theirs.endings.items():
        our_step, our_causes = ours.endings[agent]
        assert our_causes == causes
        assert abs(our_step - step) <= 1  # The cars differ by centimetres, so one may cross its goal a step later.
        if our_step != step:
            disputed_steps |= {step, our_step}
    assert len(disputed_steps) <= 2
    assert {"arrive_dest", "crash", "max_step"} == set().union(*(causes for _, causes in theirs.endings.values()))

    errors, steps_shared_otherwise = [], []
    for step, (our_result, their_result) in enumerate(zip(ours.results, theirs.results, strict=True)):
        if step not in disputed_steps:  # Rewards are shared, so a disputed ending changes the neighbours' too.
            (our_obs, our_rewards), (their_obs, their_rewards) = our_result, their_result
            assert our_obs.keys() == their_obs.keys()
            if our_rewards != pytest.approx(their_rewards, abs=0.02):
                steps_shared_otherwise.append(step)
                assert sum(our_rewards.values()) == pytest.approx(sum(their_rewards.values()), abs=0.02)
            errors += [np.abs(our_obs[agent] - obs) for agent, obs in their_obs.items()]
    assert np.percentile(errors, 99) < 0.01
    assert len(steps_shared_otherwise) <= 1  # Two cars may also cross the sharing radius a step apart.


def play_out(env):
    """Drive a whole episode at low throttle. Return each step's observations and rewards, and each car's ending."""
    results, endings = [(env.reset(seed=1)[0], {})], {}
    while env.agents:
        obs, rewards, terminated, truncated, infos = env.step(dict.fromkeys(env.agents, (0.0, 0.1)))
        for agent in (agent for agent in obs if terminated[agent] or truncated[agent]):
            causes = {key for key in ("arrive_dest", "crash", "out_of_road", "max_step") if infos[agent][key]}
            endings[agent] = len(results), causes
        results.append((obs, rewards))
    return SimpleNamespace(results=results, endings=endings)
