"""The optional sensors in logged scenes, and a user's own observations and rewards, in both simulators."""

import numpy as np
import pytest
from shapely import Polygon

import parenv
from parenv.envs import drive
from parenv.envs.scenes import COAST, recorded_drives
from tests.envs.logs import FAR, FRAMES, line, scene, track, write
from tests.envs.test_scene_benchmark import SIMULATORS

NO_BEAMS = {"beams": (0, 0, 0)}
OWN = 12
"""The number of values that every observation starts with."""


def first_observation(make, folder, **options):
    env = make(scenes=folder, **NO_BEAMS, **options)
    obs = env.reset(seed=0)[0]["agent0"]
    env.close()
    logged = next(recorded_drives(folder, **NO_BEAMS, **options).iterate_episodes()).observations[0]
    np.testing.assert_allclose(logged, obs, atol=1e-6)
    return obs[OWN:]


@SIMULATORS
def test_edge_beams_see_the_roads_edges_and_not_its_paint(make, tmp_path):
    lines = {
        "left": line("ROAD_EDGE_BOUNDARY", (-40, 6), (60, 6)),
        "right": line("ROAD_EDGE_MEDIAN", (-40, -3), (60, -3)),
    }
    lines["paint"] = line("ROAD_LINE_SOLID_SINGLE_WHITE", (-40, 2), (60, 2))
    seen = first_observation(make, write(tmp_path, scene(track(0, 0, 5), features=lines)), edge_beams=5)
    sines = np.sin(np.radians([72, 36]))
    assert 30 * seen == pytest.approx([*6 / sines, 30, *3 / sines[::-1]], abs=0.1)


def outline(place, heading, size):
    corners = (
        place + np.exp(1j * heading) * (np.array([1, 1, -1, -1]) * size[0] + np.array([1j, -1j, -1j, 1j]) * size[1]) / 2
    )
    return Polygon(np.c_[corners.real, corners.imag])


def test_collision_times_are_when_the_outlines_first_meet(tmp_path):
    random, hits = np.random.default_rng(0), 0
    for case in range(12):
        x, y, speed, heading = random.uniform([7, -7, 1, -3], [25, 7, 8, 3])
        logs = track(0, 0, 8, heading=0.2), track(x, y, speed, heading, size=(7, 2.5))
        seen = first_observation(drive.parallel_env, write(tmp_path / str(case), scene(*logs)), collision_times=True)
        velocities = [(ahead + 0.7j * left) * np.exp(0.2j) for ahead in (5, 8, 11) for left in range(-2, 3)]
        for value, velocity in zip(seen, velocities, strict=True):
            meetings = (
                time
                for time in np.arange(0, 4, 0.02)
                if outline(velocity * time, 0.2, (4, 2)).intersects(
                    outline(x + 1j * y + speed * time * np.exp(1j * heading), heading, (7, 2.5))
                )
            )
            assert 4 * (1 - value) == pytest.approx(next(meetings, 4), abs=0.03)
            hits += value > 0
    assert hits > 30


@SIMULATORS
def test_a_car_that_sees_the_time_left_terminates_when_it_runs_out(make, tmp_path):
    folder = write(tmp_path, scene(track(0, 0, 1, gain=1)))
    distance = 5.9 + 5.9**2 / 2
    expected = [6 / (6 + 5), distance / 6 / 40, 2 * (distance - 6) / 36 / 4]
    assert first_observation(make, folder, time_left=True) == pytest.approx(expected, abs=1e-3)
    for time_left in (False, True):
        env = make(scenes=folder, time_left=time_left)
        env.reset(seed=0)
        *_, (_, _, terminated, truncated, _) = (env.step({"agent0": (0, COAST)}) for _ in range(FRAMES - 1))
        env.close()
        assert (terminated["agent0"], truncated["agent0"]) == (time_left, True)


def place(cars):
    return np.c_[cars.x - FAR[0], cars.frame, cars.track, cars.obs[:, OWN + 2] * 50]


def bonus(cars, actions):
    return 100 * cars.obs[:, OWN + 1] + actions[:, 0]


EXTRAS = {"extra_observation": place, "extra_reward": bonus, "nearest_vehicles": 1, **NO_BEAMS}


@SIMULATORS
def test_a_users_observation_and_reward_are_the_same_in_the_env_and_the_demonstrations(make, tmp_path):
    folder = write(tmp_path, scene(track(0, 0, 10), track(0, 5, 10, first=3)))
    env, logs = make(scenes=folder, **EXTRAS), list(recorded_drives(folder, **EXTRAS).iterate_episodes())
    assert env.observation_space("agent0").layout == recorded_drives(folder, **EXTRAS).observation_space.layout
    env.reset(seed=0)
    for frame in range(1, 6):
        obs, rewards, *_ = env.step(dict.fromkeys(env.agents, (0, COAST)))
        assert obs["agent0"][OWN : OWN + 4] == pytest.approx([frame, frame, 0, 5 * (frame >= 3)], abs=0.02)
        assert rewards["agent0"] == pytest.approx(1 + 100 * frame, abs=0.02)
        assert rewards.get("agent1", 0) == pytest.approx((1 + 100 * frame) * (frame > 3), abs=0.02)
        assert logs[0].observations[frame] == pytest.approx(obs["agent0"], abs=0.02)
        assert logs[0].rewards[frame - 1] == pytest.approx(rewards["agent0"], abs=0.02)
    assert obs["agent1"][OWN : OWN + 4] == pytest.approx([2, 5, 1, -5], abs=0.02)
    env.close()


@pytest.mark.parametrize("backend", ["auto", "subproc"])
def test_a_users_reward_gets_the_controls_of_each_worlds_discrete_actions(backend, tmp_path):
    folder = write(tmp_path, scene(track(0, 0, 10)))
    options = {"extra_reward": lambda cars, actions: actions @ [10, 1], "driving_reward": 0, "discrete_action": True}
    with parenv.make_vec("parenv/Drive-v0", 2, backend, scenes=folder, **options) as envs:
        envs.reset(seed=0)
        assert envs.step(np.array([4, 16]))[1] == pytest.approx([10 - 1, -5 + 0.5])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extra_observation": lambda cars: 1.0}, r"array \[cars, values\]"),
        ({"extra_observation": lambda cars: cars.x[:1]}, r"shape \(2, 1\) for 2 cars"),
        ({"extra_observation": lambda cars: cars.x * np.nan}, "NaN"),
        ({"extra_reward": lambda cars, actions: actions}, r"shape \(2,\) for 2 cars"),
        ({"extra_reward": "mine:reward"}, "give it from Python"),
    ],
)
def test_a_wrong_function_is_named(options, message, tmp_path):
    folder = write(tmp_path, scene(track(0, 0, 10), track(0, 5, 10)))

    def drive_once():
        env = drive.parallel_env(scenes=folder, **options)
        env.step(dict.fromkeys(env.reset(seed=0)[0], (0, 0)))

    with pytest.raises((ValueError, TypeError), match=message):
        drive_once()
