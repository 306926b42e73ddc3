"""One engine for each process, and MetaDrive's cars as rows."""

import gc

import numpy as np
import pytest

import parenv
from benchmarks.drivers import follow_road
from parenv.agents import PPO, evaluate
from parenv.envs.metadrive import parallel_env

SMALL = {"map": "intersection", "num_agents": 3, "horizon": 150, "map_config": {"exit_length": 20}}


def test_a_second_env_is_refused_until_the_first_is_closed_or_dropped(make):
    first = make(**SMALL)
    expected = first.reset(seed=0)[0]
    with pytest.raises(ValueError, match=r"one engine for each process.*close that env first"):
        parallel_env()
    np.testing.assert_equal(first.reset(seed=0)[0], expected)
    first.close()
    parallel_env(**SMALL).reset()
    gc.collect()
    np.testing.assert_equal(make(**SMALL).reset(seed=0)[0], expected)


@pytest.mark.parametrize("backend", ["serial", "thread"])
def test_a_backend_without_processes_holds_one_world_and_says_why_not_two(backend):
    with pytest.raises(ValueError, match=r"one engine for each process.*SubprocVecEnv"):
        parenv.make_vec(parallel_env, 2, backend, **SMALL)
    with parenv.make_vec(parallel_env, 1, backend, **SMALL) as envs:
        envs.reset(seed=0)
        assert envs.step(np.zeros((4, 2)))[4]["active"].tolist() == [True, True, True, False]


def test_each_world_gets_a_worker_and_its_cars_get_rows(make, monkeypatch):
    monkeypatch.setattr(parenv.options, "usable_cores", lambda: 1)
    env, crowded = make(**SMALL), 0
    with parenv.SubprocVecEnv([lambda: parallel_env(**SMALL)] * 2) as envs:
        assert (envs.num_workers, envs.num_envs) == (2, 8)
        rows, expected = envs.reset(seed=0)[0], env.reset(seed=1)[0]
        while env.agents:
            controls, holders = follow_road(rows, 2, 9, pace=0.3), envs.agent_ids[4:]
            expected, rewards, *_ = env.step({agent: controls[4 + holders.index(agent)] for agent in env.agents})
            rows, row_rewards, *_ = envs.step(controls)
            occupied = {agent: row for row, agent in enumerate(envs.agent_ids) if agent and row >= 4}
            np.testing.assert_equal({agent: rows[row] for agent, row in occupied.items()}, expected)
            assert {agent: row_rewards[row] for agent, row in occupied.items()} == rewards
            crowded += len(occupied) == 4
    assert crowded


def test_ppo_learns_to_drive():
    with parenv.make_vec(parallel_env, 1, "serial", map="S", num_agents=10, horizon=100) as envs:
        agent = PPO(envs, seed=0, device="cpu")
        before = evaluate(agent, envs, 1)
        agent.learn(steps=45_000)  # With a third of this, whether it succeeds depends on the seed and on rounding.
        after = evaluate(agent, envs, 1)
    assert before.mean < 5
    assert after.mean > 15
