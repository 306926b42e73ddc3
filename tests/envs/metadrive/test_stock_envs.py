"""MetaDrive's own envs, and users' subclasses of them, as factories. The reference is the env stepped alone."""

import contextlib
from functools import partial
from unittest import mock

import gymnasium
import numpy as np
import pytest

import parenv
from parenv.agents import PPO, PPOConfig, load
from parenv.cli import main
from tests.envs.logs import real
from tests.helpers import FAST_START

QUIET = {"log_level": 50}
ROAD = QUIET | {"map": 1, "start_seed": 13, "num_scenarios": 4, "horizon": 25}


def single():
    from metadrive import MetaDriveEnv

    return MetaDriveEnv(ROAD)


def subclass():
    from metadrive import MetaDriveEnv

    class Thrifty(MetaDriveEnv):
        def reward_function(self, vehicle_id):
            return -self.agents[vehicle_id].speed, super().reward_function(vehicle_id)[1]

    class Odometer(gymnasium.Wrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(seed=seed)

        def step(self, action):
            *result, info = self.env.step(action)
            return *result, info | {"x": self.env.agent.position[0]}

    return Odometer(Thrifty(ROAD))


def scenario():
    from metadrive.envs.scenario_env import ScenarioEnv

    return ScenarioEnv(QUIET | {"data_directory": str(real("nuscenes")), "num_scenarios": 2, "horizon": 25})


def roundabout():
    from metadrive import MultiAgentRoundaboutEnv

    class Seeded(MultiAgentRoundaboutEnv):
        _DEBUG_RANDOM_SEED = 1  # Otherwise MetaDrive chooses where cars respawn by the system's entropy.

    settings = {"num_agents": 3, "horizon": 60, "delay_done": 0, "force_seed_spawn_manager": True}
    return Seeded(QUIET | settings | {"map_config": {"exit_length": 20}})


@contextlib.contextmanager
def alone(factory):
    from metadrive.component.pgblock.roundabout import Roundabout
    from metadrive.engine.base_engine import BaseEngine

    with (
        mock.patch.object(BaseEngine, "try_pull_asset"),
        mock.patch.object(Roundabout, "EXIT_PART_LENGTH", Roundabout.EXIT_PART_LENGTH),
        mock.patch("direct.task.Task.signal", None),
        contextlib.closing(factory()) as env,
    ):
        yield env


def trains(envs):
    agent = PPO(envs, PPOConfig(rollout_steps=16), seed=0, device="cpu")
    before = [each.clone() for each in agent.policy.parameters()]
    agent.learn(steps=64)
    return all((old != new).any() for old, new in zip(before, agent.policy.parameters(), strict=True))


@pytest.fixture(autouse=True)
def _one_core(monkeypatch):
    pytest.importorskip("metadrive")  # Forked workers then start with it loaded.
    monkeypatch.setattr(parenv.options, "usable_cores", lambda: 1)


@pytest.mark.parametrize(("factory", "scenario_index"), [(single, 13), (subclass, 13), (scenario, 1)])
def test_a_single_agent_env_equals_itself_stepped_alone_and_trains(factory, scenario_index):
    if factory is scenario:
        real("nuscenes")
    actions = np.random.default_rng(0).uniform([-0.2, 0], [0.2, 1], (25, 2, 2)).astype(np.float32)
    with parenv.SubprocVecEnv([factory] * 2, context=FAST_START) as envs:
        assert envs.num_workers == 2
        first, steps = envs.reset(seed=10**9)[0], [envs.step(each) for each in actions]
        assert trains(envs)
    with alone(factory) as env:
        np.testing.assert_array_equal(first[1], env.reset(seed=scenario_index)[0])
        for action, (*ours, info) in zip(actions, steps, strict=True):
            *theirs, their_info = env.step(action[1])
            np.testing.assert_equal([each[1] for each in ours], theirs)
            assert (info["velocity"][1], "x" in info) == (their_info["velocity"], "x" in their_info)
            if theirs[2] or theirs[3]:
                break
    assert theirs[2] or theirs[3]


def test_a_multi_agent_env_equals_itself_stepped_alone_and_trains():
    with parenv.SubprocVecEnv([roundabout] * 2, context=FAST_START) as envs, alone(roundabout) as env:
        assert (envs.multi_agent, envs.num_workers, envs.num_envs) == (True, 2, 12)
        envs.reset(seed=7), env.reset(seed=0)
        names, finished = set(), False
        while env.agents and not finished:
            acting = {envs.agent_ids[row] for row in np.flatnonzero(envs.active) if row >= 6}
            assert acting == set(env.agents)
            ours, theirs = envs.step(np.tile([0.3, 1], (12, 1))), env.step({name: [0.3, 1] for name in acting})
            rows = {name: row for row, name in enumerate(envs.agent_ids) if name and row >= 6}
            assert rows.keys() == theirs[0].keys()
            for part, expected in zip(ours[:4], theirs, strict=False):
                np.testing.assert_equal({name: part[row] for name, row in rows.items()}, {n: expected[n] for n in rows})
            names |= acting
            finished = theirs[2]["__all__"] or theirs[3]["__all__"]
        assert len(names) > 3
        assert not envs.active[6:].any()
        assert trains(envs)


def test_a_seed_fixes_the_scenarios_that_follow_and_one_in_range_is_the_scenario():
    def scenarios(seed):
        envs.reset(seed=seed)
        return [envs.get_attr("current_seed")[0]] + [
            (envs.reset(), *envs.get_attr("current_seed"))[1] for _ in range(6)
        ]

    with parenv.SerialVecEnv([single]) as envs:
        first = scenarios(15)
        assert first[0] == 15
        assert first == scenarios(15) != scenarios(19)
        envs.envs[0].close()  # This is how users free what MetaDrive leaks.
        assert scenarios(15) == first


def test_two_in_one_process_are_refused_and_leave_the_engine_free():
    with pytest.raises(ValueError, match=r"one engine for each process.*SubprocVecEnv"):
        parenv.SerialVecEnv([single] * 2)
    with parenv.SerialVecEnv([single]) as envs:
        assert envs.reset()[0].shape == (1, 259)


def test_stable_baselines3_trains_on_it():
    import stable_baselines3
    from stable_baselines3.common.env_util import make_vec_env

    from parenv.sb3 import SubprocVecEnv

    envs = make_vec_env(single, 2, seed=999, vec_env_cls=partial(SubprocVecEnv, start_method=FAST_START))
    model = stable_baselines3.PPO("MlpPolicy", envs, n_steps=32, seed=999, device="cpu").learn(64)
    assert len(model.ep_info_buffer) >= 2
    envs.close()


def test_the_command_trains_on_a_factory_in_fresh_workers(tmp_path):
    flags = f"--num-envs 2 --steps 60 --rollout-steps 8 --display none --out {tmp_path}"
    assert main(["train", f"{__name__}:roundabout", *flags.split()]) == 0
    assert load(tmp_path).act(np.zeros((1, 91), np.float32)).shape == (1, 2)


def test_a_subclass_sees_the_seed_that_was_given_and_its_sensors_label_its_space():
    from metadrive import MetaDriveEnv

    class Spawner(MetaDriveEnv):
        def reset(self, seed=None):
            self.given = seed
            return super().reset(seed)

    class Holder(gymnasium.Env):
        def __init__(self):
            self.sims = [Spawner(ROAD | {"vehicle_config": {"lidar": {"num_lasers": 30}}})]
            self.observation_space, self.action_space = self.sims[0].observation_space, self.sims[0].action_space

        def reset(self, *, seed=None, options=None):
            return self.sims[0].reset(seed=seed)

        def close(self):
            self.sims[0].close()

    with parenv.SerialVecEnv([Holder]) as envs:
        envs.reset(seed=100)
        assert (envs.envs[0].sims[0].given, envs.envs[0].sims[0].current_seed) == (100, 16)
        assert envs.single_observation_space.layout.startswith("beams=(30, 0, 0)")


@pytest.mark.parametrize("factory", [single, roundabout])
def test_the_checker_plays_it(factory):
    assert "runs" not in parenv.check_env(factory, steps=30).problems
