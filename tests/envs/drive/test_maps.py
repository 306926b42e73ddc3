"""The driving simulator on maps, as a batch and as a PettingZoo env."""

import pickle
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo.test import parallel_api_test

import parenv
from benchmarks.drivers import follow_road
from parenv import snapshots
from parenv.agents import C51, PPO, C51Config, PPOConfig, evaluate
from parenv.envs import drive
from parenv.envs.drive import spatial_hash
from parenv.envs.drive.map_files import SHIPPED, load_map
from parenv.envs.drive.map_rules import MAP_STEP
from parenv.envs.drive.scene_rules import SCENE_STEP
from parenv.envs.traffic.records import BODY
from parenv.envs.traffic.roadmap import FORMAT_VERSION
from parenv.jit.cache import KernelCache
from parenv.jit.fingerprint import fingerprints
from tests.helpers import ROOT, assert_identical, run_script

SMALL = {"map": "intersection", "num_agents": 12, "horizon": 260, "vary": 0.2}


def follow(obs):
    return follow_road(obs, 2, 9, 0.3)


def rollout(envs, count, seed=0):
    result = envs.reset(seed=seed)
    for _ in range(count):
        yield (result := envs.step(follow(result[0])))


def test_it_keeps_the_row_contract():
    envs, returns, ends, names = drive.make(num_worlds=2, **SMALL), {}, [], [None] * 26
    obs, info = envs.reset(seed=0)
    was_over = np.zeros(26, bool)
    for _ in range(600):
        was_active, earlier = envs.active, envs.agent_ids
        obs, rewards, terminated, truncated, info = envs.step(follow(obs))
        names, over = envs.agent_ids, terminated | truncated
        empty = np.array([name is None for name in names])
        np.testing.assert_array_equal(info["active"], ~empty & ~over)
        np.testing.assert_array_equal(info["_velocity"], ~empty)
        assert not any(part.any() for part in (obs[empty], rewards[~was_active], over[~was_active]))
        assert all(names[row] == earlier[row] for row in np.flatnonzero(was_active))
        assert obs in envs.observation_space
        for row in np.flatnonzero(was_active):
            returns[row] = returns.get(row, 0) + rewards[row]
            if over[row]:
                assert returns.pop(row) == pytest.approx(info["episode_reward"][row])
                ends += [key for key in ("arrive_dest", "crash_vehicle", "out_of_road") if info[key][row]]
        was_over |= ~info["active"].reshape(2, -1).any(axis=1).repeat(13)
    assert {"arrive_dest", "crash_vehicle"} <= set(ends)
    assert was_over.all()


@pytest.mark.parametrize("options", [{"num_workers": 2}, {"backend": "subproc", "context": "fork", "num_workers": 3}])
def test_a_world_depends_on_its_seed_alone_and_equals_its_pettingzoo_view(options):
    views = parenv.make_vec(drive.parallel_env, 3, "serial", **SMALL)
    with drive.make(num_worlds=3, **SMALL | options) as envs:
        for ours, theirs in zip(rollout(envs, 150), rollout(views, 150), strict=True):
            by_name = [
                {
                    (row // 13, name): [part[row] for part in result[:4]]
                    for row, name in enumerate(each.agent_ids)
                    if name
                }
                for each, result in ((envs, ours), (views, theirs))
            ]
            np.testing.assert_equal(*by_name)


def test_one_world_passes_pettingzoos_own_test():
    parallel_api_test(drive.parallel_env("bottleneck", 6, horizon=60), 200)


def test_a_wreck_lingers_and_then_its_place_is_filled():
    env = drive.parallel_env(num_agents=1, delay_done=7)
    pair = drive.parallel_env(num_agents=2, delay_done=7)
    for world in (env, pair):
        world.reset(seed=0)
    counts = []
    while len(counts) < 60:
        pair.step({name: (1.0, 1.0) if name == "agent0" else (0.0, 0.0) for name in pair.agents})
        counts.append(len(pair.agents))
    assert counts.count(1) == 7
    assert pair.agents == ["agent2", "agent1"]
    while env.agents:
        *_, info = env.step({"agent0": (1.0, 1.0)})
    assert info["agent0"]["out_of_road"]


def test_cars_differ_only_when_asked():
    speeds = {}
    for vary in (0.0, 0.2):
        envs = drive.make(num_worlds=1, vary=vary)
        envs.reset(seed=0)
        speeds[vary] = [envs.step(np.tile([0, 1], (41, 1)))[4]["velocity"][:40] for _ in range(10)][-1]
    assert speeds[0.0] == pytest.approx(2.87 * 0.86, abs=0.02)
    assert 0.8 <= min(speeds[0.2] / speeds[0.0]) < 0.9 < 1.1 < max(speeds[0.2] / speeds[0.0]) <= 1.2


def test_discrete_actions_and_shared_rewards_are_metadrives():
    plain, other = drive.make(num_worlds=1), drive.make(num_worlds=1, discrete_action=True, reward_sharing=0.4)
    for envs in (plain, other):
        envs.reset(seed=0)
    levels = np.arange(41) % 25
    for _ in range(10):
        obs, own, *_ = plain.step(np.c_[levels % 5, levels // 5] / 2 - 1)
        other_obs, mixed, *_ = other.step(levels)
    np.testing.assert_array_equal(other_obs, obs)
    bodies = plain._pool.handles[0].worker.runner.batch._state.shared.grid.bodies[0, :40]
    for car, body in enumerate(bodies):
        near = np.flatnonzero(np.hypot(bodies["x"] - body["x"], bodies["y"] - body["y"]) <= 10)
        neighbours = [own[each] for each in near if each != car] or [own[car]]
        assert mixed[car] == pytest.approx(0.6 * own[car] + 0.4 * np.mean(neighbours))
    assert not np.allclose(mixed, own)


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.sampled_from([20, 300, 3000]), st.sampled_from([3, 45, 1000]))
def test_the_grid_finds_just_those_within_reach(seed, spread, reach):
    bodies, scratch = np.zeros(200, BODY), np.zeros(200, np.int32)
    bodies["x"], bodies["y"] = np.random.default_rng(seed).normal(0, spread, (2, 200))
    heads, links = np.zeros((1, spatial_hash.SIDE, spatial_hash.SIDE), np.int32), np.zeros((1, 200), np.int32)
    grid = spatial_hash.SpatialHash(bodies[None], heads, links)
    spatial_hash.clear(grid, 0)
    for index in range(200):
        spatial_hash.insert(grid, 0, index)
    x, y = bodies["x"][0], bodies["y"][0]
    found = scratch[: spatial_hash.find_nearby(grid, 0, x, y, float(reach), 0, scratch)]
    assert sorted(found) == np.flatnonzero(np.hypot(bodies["x"] - x, bodies["y"] - y) <= reach)[1:].tolist()


def test_a_snapshot_goes_on_exactly_and_fits_only_its_own_map():
    first, second = (drive.make(num_worlds=2, num_workers=workers, **SMALL) for workers in (1, 2))
    *_, last = rollout(first, 130)
    assert snapshots.restore(second, saved := snapshots.snapshot(first))
    for _ in range(40):
        assert_identical(second.step(follow(last[0])), last := first.step(follow(last[0])))
    assert second.agent_ids == first.agent_ids
    assert not snapshots.restore(drive.make(num_worlds=2, **SMALL | {"map": "roundabout"}), saved)


@pytest.mark.parametrize("map", ["roundabout", "intersection", "bottleneck", "tollgate"])
def test_a_snapshot_from_the_first_release_continues_with_the_same_observations(map):
    """The fixture holds that release's snapshot of each map, and the observations that it gave 20 steps later."""
    with np.load(ROOT / "tests/fixtures/drive-snapshots-v1.npz") as file:
        saved = {name.removeprefix(f"{map}:"): file[name] for name in file if name.startswith(f"{map}:")}
        expected = file[map]
    envs = drive.make(map, 1, num_agents=4)
    assert snapshots.restore(envs, saved)
    for _ in range(20):
        obs, *_ = envs.step([[0, 0.5]] * envs.num_envs)
    np.testing.assert_allclose(obs, expected, atol=1e-6)


@pytest.mark.parametrize("map", SHIPPED)
def test_a_map_is_drawn_with_its_cars(map):
    envs = drive.make(map, 2, render_mode="rgb_array")
    envs.reset(seed=0)
    first, second = envs.render()
    assert (first.shape, first.dtype) == ((800, 800, 3), np.uint8)
    assert 0 < (first != second).mean() < 0.05


def test_a_snapshot_with_more_cars_does_not_fit_as_many_slots():
    full = drive.make(num_worlds=1, num_agents=np.int8(7), allow_respawn=False)
    full.reset(seed=0)
    assert not snapshots.restore(drive.make(num_worlds=1, num_agents=6), snapshots.snapshot(full))


def test_only_a_slow_car_pays_for_idling():
    plain, charged = (drive.make(num_worlds=1, num_agents=1, idle_penalty=cost) for cost in (0, 0.25))
    plain.reset(seed=0), charged.reset(seed=0)
    extra = [charged.step([[0, pedal]] * 2)[1] - plain.step([[0, pedal]] * 2)[1] for pedal in [0] * 3 + [1] * 20]
    assert extra[2] == pytest.approx([-0.25, 0], abs=0.01)
    assert extra[-1].tolist() == [0, 0]


@pytest.mark.parametrize("step", [MAP_STEP, SCENE_STEP], ids=["map", "scenes"])
def test_the_steps_kernel_can_be_cached_on_disk(step):
    kernel, _ = step
    assert isinstance(kernel._cache, KernelCache)
    assert kernel in fingerprints(kernel)


def test_it_runs_without_metadrive_or_torch(tmp_path):
    source = """
        sys.modules["metadrive"] = sys.modules["torch"] = None
        from parenv.envs import drive
        print(drive.make("tollgate", 2).reset()[0].shape)
    """
    assert run_script(tmp_path, source) == "(82, 156)\n"


@pytest.mark.parametrize("kind", ["ppo", "c51"])
def test_an_agent_learns_to_drive_on(kind):
    envs = drive.make(num_worlds=16, num_workers=1, num_agents=4, horizon=60, discrete_action=kind == "c51")
    if kind == "ppo":
        agent = PPO(envs, PPOConfig.tuned(envs, minibatch_size=256, hidden=(32,), learning_rate=2e-3), seed=0)
    else:
        agent = C51(envs, C51Config.tuned(envs, hidden=(64,), train_every=32, batch_size=64, v_max=50.0), seed=0)
    agent.learn(steps=80_000)
    assert evaluate(agent, envs, 16).mean > 10  # a car that stands earns 0, and one that swerves less


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"map": "roundabuot"}, "did you mean 'roundabout'"),
        ({"num_agents": 49}, "holds 48 cars"),
        ({"num_worlds": 0}, "num_worlds must"),
        ({"traffic_density": 0.1}, "no option 'traffic_density'"),
        ({"scene_range": (0, 1)}, "give scenes=DIR"),
        ({"max_agents": 5}, "use num_agents"),
        ({"map": "bottleneck", "beams": (72, 0, 0)}, "needs side beams"),
        ({"speeding_penalty": -1}, "speeding_penalty must be a finite number of 0 or more"),
        ({"vary": 2}, "from 0 to 0.5"),
        ({"success_reward": float("nan")}, "a finite number"),
        ({"delay_done": -1}, "steps that a wreck stays"),
        ({"device": "cuda:99"}, "finds no device"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
        drive.make(**options)


def test_a_nan_action_is_refused_only_from_a_car_that_drives():
    envs = drive.make(num_worlds=1, num_agents=1)
    envs.reset(seed=0)
    assert np.isfinite(envs.step([[0, 1], [np.nan, 0]])[0]).all()
    with pytest.raises(ValueError, match="'agent0' in world 0 is"):
        envs.step([[np.nan, 1], [0, 0]])
    with pytest.raises(TypeError, match="use make_vec"):
        gymnasium.make("parenv/Drive-v0")


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_map_of_every_format_version_is_driven_to_its_end(version):
    envs = drive.make(ROOT / f"tests/fixtures/straight-map-v{version}.npz", 1, num_agents=2)
    assert sum(info["arrive_dest"].sum() for *_, info in rollout(envs, 300)) >= 2


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def rewritten(**changes):
    return lambda path: np.savez(path, **dict(np.load(path)) | changes)


def filled(name, value):
    return lambda path: rewritten(**{name: np.full(len(np.load(path)[name]), value)})(path)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (lambda path: path.write_bytes(pickle.dumps(Trap())), "damaged"),
        (rewritten(version=np.array(Trap())), "damaged"),
        (rewritten(version=9), "version 9.*upgrade"),
        (rewritten(**{"routes/road": [999]}), "routes point outside"),
        (rewritten(**{"lines/x": np.full(1, np.nan)}), "damaged"),
        (rewritten(version=np.inf), "damaged"),
        (rewritten(version=-3), "damaged"),
        (rewritten(**{"lanes/y": np.zeros(1)}), "wrong length or type"),
        (filled("routes/road", 0.5), "wrong length or type"),
        (rewritten(version=2, **{"parking_spaces/road": [999]}), "parking spaces are on no route"),
        (filled("lanes/turn", 1), "lanes have no size"),
        (filled("journeys/length", 0.0), "journeys have no size"),
        (filled("lines/half_length", -1.0), "no size"),
        (filled("lines/ux", 4000.0), "not of length 1"),
        (filled("scoring/driving_reward", np.nan), "driving_reward is not within"),
    ],
)
def test_a_bad_map_file_is_named_and_never_run(corrupt, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    corrupt(Path(shutil.copy(ROOT / "tests/fixtures/straight-map-v1.npz", "map.npz")))
    with pytest.raises(ValueError, match=f"map.npz .*{message}"):
        load_map("map.npz")
    assert not Path("sprung").exists()


def test_the_threads_of_one_step_change_nothing(monkeypatch):
    monkeypatch.setattr("parenv.envs.drive.batch.CARS_PER_WAKE", 0.1)
    monkeypatch.setattr("parenv.envs.drive.factory.usable_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    threaded, plain = drive.make(num_worlds=7, **SMALL), drive.make(num_worlds=7, num_workers=1, **SMALL)
    assert (threaded.metadata["num_threads"], plain.metadata["num_threads"]) == (3, 1)
    assert_identical(threaded.reset(seed=0), plain.reset(seed=0))
    for actions in np.random.default_rng(0).uniform(-0.5, 1, (150, plain.num_envs, 2)).astype(np.float32):
        obs, _, terminated, truncated, info = result = threaded.step(actions)
        assert_identical(result, plain.step(actions))
        assert not obs[~(info["active"] | terminated | truncated)].any()
