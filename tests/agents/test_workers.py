"""Rollouts that are collected in the workers are those that central collection would give."""

import os
import threading
import time
import warnings
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from mpe2 import simple_adversary_v3, simple_spread_v4
from pettingzoo.classic.tictactoe import tictactoe

import parenv
from parenv import WorkerError
from parenv.agents import PPO, PPOConfig, Run, evaluate, load
from parenv.agents.ppo.workers import WorkerRolloutCollector
from tests.agents.memory_games import ComingAndGoing, TakingTurns
from tests.agents.runs.small import quiet, small
from tests.toys import Counter, at_step, returning, sleep_forever

IN_WORKERS = partial(PPOConfig, collect_in_workers=True, rollout_steps=8, hidden=(8,), epochs=1)
CARTPOLE = partial(gymnasium.make, "CartPole-v1", max_episode_steps=11)
CASES = {
    "cartpole": (CARTPOLE, {}),
    "continuous": (partial(gymnasium.make, "Pendulum-v1", max_episode_steps=7), {"nearness": 0.3}),
    "autograd": (CARTPOLE, {"accelerate": False, "share_trunk": True}),
    "turns": (TakingTurns, {}),
    "births, recurrent": (ComingAndGoing, {"rnn": "lstm"}),
    "groups": (partial(simple_adversary_v3.parallel_env, max_cycles=6), {}),
    "central critic": (partial(simple_spread_v4.parallel_env, max_cycles=6), {"central_critic": True}),
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_agrees_with_the_central_policy(agent):
    """Compare each rollout with what this process's reference code gives for the same weights."""
    agent.learn(steps=100)  # The normalisers and the weights are no longer those that the workers began with.
    agent.reset(0)
    for _ in range(3):
        for buffer in agent.collector.collect().values():
            buffer.compute_gae(0.9, 0.9)
            batch = buffer.minibatch(buffer.valid_indices())
            log_prob, _, value = buffer.model.evaluate_actions(batch.obs, batch.mask, batch.action)
            assert len(value) >= 20
            torch.testing.assert_close((batch.log_prob, batch.value), (log_prob, value), atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_log_probabilities_and_values_are_those_of_the_central_policy(case):
    factory, changes = CASES[case]
    with parenv.make_vec(factory, 5, "thread", num_workers=3) as envs:
        assert_agrees_with_the_central_policy(PPO(envs, IN_WORKERS(learning_rate=0.02, **changes), seed=0))


@pytest.mark.parametrize("case", ["cartpole", "turns", "births, recurrent", "groups"])
@pytest.mark.parametrize("job_seconds", [1.0, 1e-4])
def test_with_the_same_actions_the_rollouts_and_statistics_are_those_of_central_collection(
    case, job_seconds, monkeypatch
):
    monkeypatch.setattr("parenv.workers.protocol.JOB_SECONDS", job_seconds)
    monkeypatch.setattr("parenv.agents.nets.distributions.Categorical.draw_noise", lambda _, out, __: out.zero_())
    factory, changes = CASES[case]
    results = []
    for in_workers in (False, True):
        with parenv.make_vec(factory, 5, "serial", num_workers=3) as envs:
            agent = PPO(envs, IN_WORKERS(collect_in_workers=in_workers, **changes), seed=0)
            finished = agent.episode_stats.finished = []
            agent.choose_path()
            agent.reset(0)
            rollouts = []
            for _ in range(4):
                for buffer in agent.collector.collect().values():
                    buffer.compute_gae(0.9, 0.9)
                    rollouts.append([buffer.flags.clone(), *buffer.minibatch(buffer.valid_indices())])
            episodes = sorted(each for batch in finished for each in zip(*batch[:3], strict=True))
            results.append((rollouts, [agent.episode_stats.steps, episodes, envs.active.tolist(), envs.agent_ids]))
    torch.testing.assert_close(results[1][0], results[0][0])
    assert results[1][1] == results[0][1]
    assert len(results[0][1][1]) >= 5


@pytest.mark.parametrize("setting", ["collect_in_workers", "overlap"])
def test_it_learns_in_worker_processes(setting):
    with parenv.make_vec("CartPole-v1", 16, num_workers=2) as envs:
        agent = PPO(envs, PPOConfig(**{setting: True}), seed=0)
        agent.learn(steps=30_000)
        assert evaluate(agent.policy, envs, 16).mean > 200  # Random play gets 22.


def test_overlapped_rollouts_come_from_the_weights_of_one_update_earlier():
    policies, batches = [], []

    class Watching(PPO):
        def update_policy(self, group):
            policies.append(self.policy.part(group).models[0])
            buffer = self.buffers[group]
            batches.append(buffer.minibatch(buffer.active[:-1].flatten().nonzero()[:, 0]))
            super().update_policy(group)

    with parenv.make_vec(CARTPOLE, 4, "thread", num_workers=2) as envs:
        Watching(envs, IN_WORKERS(overlap=True, learning_rate=0.05), seed=0).learn(steps=200)
    assert len(batches) > 3
    for older, newer, batch in zip(policies, policies[1:], batches[1:], strict=False):
        old, new = (each.evaluate_actions(batch.obs, batch.mask, batch.action)[2] for each in (older, newer))
        torch.testing.assert_close(batch.value, old)
        assert not torch.allclose(batch.value, new, atol=1e-3)


def test_overlapped_workers_go_on_for_as_long_as_the_policy_learns(monkeypatch):
    monkeypatch.setattr("parenv.workers.protocol.JOB_SECONDS", 1e-4)
    monkeypatch.setattr("parenv.jobs.JOB_SECONDS", 1e-4)

    class Slow(PPO):
        def gradient_step(self, group, indices):
            time.sleep(0.03)

        def update(self):  # It leaves out the collector's `wait`, which the next `collect` makes up for.
            self.collector.collect()
            self.update_policy("agent")

    env = Counter(lambda *_: time.sleep(0.001))
    with parenv.ThreadVecEnv([lambda: env]) as envs:
        updates = Slow(envs, IN_WORKERS(overlap=True, epochs=60), seed=0).train(steps=100)
        for rollouts in (2, 3):
            next(updates)
            assert env.steps == 8 * rollouts


class Scaled(torch.nn.Linear):
    def __init__(self):
        super().__init__(4, 8)
        self.scale = 1.0
        self.register_buffer("offset", torch.ones(1, dtype=torch.bfloat16))

    def forward(self, obs):
        return super().forward(obs) * self.scale + self.offset


def test_the_workers_follow_every_change_to_a_users_network():
    with parenv.make_vec(CARTPOLE, 5, "serial", num_workers=2) as envs:
        agent = PPO(envs, IN_WORKERS(), seed=0, network=(network := Scaled()))
        agent.learn(steps=100)
        network.scale = 3.0
        assert_agrees_with_the_central_policy(agent)


@pytest.mark.parametrize("kind", ["ppo", "gail"])
def test_a_run_on_a_compiled_game_resumes_bit_for_bit(kind):
    make = partial(small, kind, settings={"collect_in_workers": True}, num_workers=2, max_episode_steps=23)
    Run(make(), quiet(steps=600), "whole").train()
    run = Run(make(), quiet(steps=600), "halves", on_update=lambda now: now.steps >= 300 and run.stop())
    assert run.train().steps < 600
    Run.reopen(make(seed=1), "halves").train()
    torch.testing.assert_close(load("halves").state_dict(), load("whole").state_dict(), rtol=0, atol=0)


def test_a_zero_sum_game_is_recognised_and_rated():
    with parenv.make_vec(tictactoe.raw_env, 8, "serial", num_workers=8) as envs:
        run = Run(PPO(envs, IN_WORKERS(), seed=0), quiet(steps=400), "run")
        run.train()
    assert run.measure == "rating"


def assert_no_broken_transition(buffer):
    """A `Counter`'s next observation is the same episode's, one step on."""
    steps, rows = buffer.valid.nonzero(as_tuple=True)
    obs, next_obs = (buffer.obs[0][buffer.entry[steps + later, rows]] for later in (0, 1))
    torch.testing.assert_close(next_obs, obs + torch.tensor([1.0, 0.0]), rtol=0, atol=0)
    assert len(obs) >= buffer.valid[:-1].numel() - 2 * buffer.num_rows


def once(marker, action):
    if not marker.exists():
        marker.touch()
        action()


@pytest.mark.parametrize("step", [3, 13], ids=["first rollout", "later rollout"])
@pytest.mark.parametrize(
    "fault", [partial(os._exit, 1), sleep_forever, partial(divmod, 1, 0)], ids=["dies", "hangs", "raises"]
)
def test_a_worker_that_fails_in_mid_rollout_is_replaced_and_breaks_no_transition(fault, step, tmp_path):
    faulty = partial(Counter, at_step(step, partial(once, tmp_path / "failed", fault)))
    with parenv.SubprocVecEnv([Counter, faulty], num_workers=2, on_error="restart", timeout=1) as envs:
        agent = PPO(envs, IN_WORKERS(), seed=0)
        run = Run(
            agent, quiet(steps=80), "run", on_update=lambda _: assert_no_broken_transition(agent.buffers["agent"])
        )
        with pytest.warns(RuntimeWarning, match="restart 1"):
            progress = run.train()
        assert (envs.restarts, progress.episodes) == (1, 0)


def test_the_timeout_is_for_a_step_and_not_for_a_rollout():
    slow = partial(Counter, lambda env, _: sleep_forever() if env.steps == 12 else time.sleep(0.4))
    with parenv.SubprocVecEnv([slow], timeout=1) as envs:
        updates = PPO(envs, IN_WORKERS(), seed=0).train(steps=100)
        assert next(updates).steps == 8
        with pytest.raises(WorkerError, match=r"hung during rollout(.|\n)*sleep_forever"):
            next(updates)


def test_an_envs_error_names_the_env_and_a_bad_number_restarts_nothing():
    envs = parenv.SerialVecEnv([Counter, Counter, partial(Counter, at_step(3, partial(divmod, 1, 0)))], num_workers=2)
    with pytest.raises(ZeroDivisionError, match="env 2"):
        PPO(envs, IN_WORKERS()).learn(steps=100)
    envs = parenv.SerialVecEnv([partial(Counter, returning(1, np.nan))], on_error="restart")
    with pytest.raises(FloatingPointError, match="a reward that is NaN"):
        PPO(envs, IN_WORKERS()).learn(steps=100)
    assert envs.restarts == 0


@pytest.mark.parametrize(
    ("make", "changes", "obstacle"),
    [
        (lambda: gymnasium.make_vec("CartPole-v1", 2, "sync"), {}, "none of parenv's workers"),
        (lambda: parenv.make_vec(Counter, 1, recycle_after=2), {}, "recycle_after"),
        (lambda: parenv.make_vec(tictactoe.raw_env, 2, "serial"), {"pool_size": 2}, "a pool"),
    ],
)
def test_it_is_refused_where_it_cannot_work(make, changes, obstacle):
    envs = make()
    with pytest.raises(ValueError, match=f"collect_in_workers does not work with .*{obstacle}"):
        PPO(envs, IN_WORKERS(**changes))
    envs.close()


class OnlyHere(torch.nn.Linear):
    """This network cannot be rebuilt in another process, as if its module were missing there."""

    pid = None

    def __setstate__(self, state):
        if state["pid"] != os.getpid():
            raise ModuleNotFoundError("No module named 'my_networks'")
        super().__setstate__(state)


@pytest.mark.ray
class TestOnRay:
    def test_the_workers_collect_by_default_and_agree_with_the_central_policy(self):
        with parenv.make_vec(TakingTurns, 5, "ray") as envs:
            agent = PPO(envs, PPOConfig(rollout_steps=8, hidden=(8,), learning_rate=0.02), seed=0)
            assert isinstance(agent.collector, WorkerRolloutCollector)
            assert_agrees_with_the_central_policy(agent)

    def test_a_node_that_is_lost_in_mid_rollout_breaks_no_transition(self, two_nodes, tmp_path):
        begun = tmp_path / "begun"

        def hold(env, _):
            if env.steps == 13 and not (tmp_path / "lost").exists():
                begun.touch()
                while not (tmp_path / "lost").exists():
                    time.sleep(0.05)

        def lose_a_node():
            while not begun.exists():
                time.sleep(0.05)
            two_nodes.kill_far_node()
            (tmp_path / "lost").touch()

        with parenv.RayVecEnv([partial(Counter, hold, length=10**6)] * 4, on_error="restart") as envs:
            agent = PPO(envs, PPOConfig(rollout_steps=8, hidden=(4,)), seed=0)
            check = partial(assert_no_broken_transition, agent.buffers["agent"])
            run = Run(agent, quiet(steps=300), tmp_path / "run", on_update=lambda _: check())
            (killer := threading.Thread(target=lose_a_node, daemon=True)).start()
            try:
                with pytest.warns(RuntimeWarning, match="restart 1: .* was lost during rollout"):
                    run.train()
            finally:
                killer.join(60)
                two_nodes.add_far_node()
        assert (run.status, run.progress.episodes) == ("finished", 0)

    def test_by_default_it_falls_back_if_the_workers_cannot_run_the_policy(self):
        network = OnlyHere(2, 4)
        network.pid = os.getpid()
        with parenv.make_vec(Counter, 2, "ray") as envs:
            with pytest.warns(UserWarning, match="cannot run the policy.*my_networks"):
                assert PPO(envs, PPOConfig(rollout_steps=4), network=network).learn(steps=16).steps >= 16
            with pytest.raises(ModuleNotFoundError, match="leave collect_in_workers"):
                PPO(envs, IN_WORKERS(), network=network).learn(steps=16)

    def test_by_default_it_falls_back_if_an_env_fails_more_often_than_rollouts_end(self, monkeypatch):
        monkeypatch.setattr("parenv.workers.restart.MAX_FAILURES", 2)
        fragile = partial(Counter, at_step(30, partial(divmod, 1, 0)))
        with parenv.RayVecEnv([fragile], on_error="restart") as envs, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert PPO(envs, PPOConfig(rollout_steps=40, hidden=(4,))).learn(steps=30).steps >= 30
        assert any("keeps failing before its rollout ends" in str(each.message) for each in caught)
