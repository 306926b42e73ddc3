"""Advantages from the batch equal a plain loop over each agent's episode."""

import os
import signal
from collections import defaultdict
from functools import partial

import gymnasium
import numpy as np
import pytest
from mpe2 import simple_adversary_v3
from pettingzoo.classic.connect_four import connect_four

import parenv
from parenv.agents import PPO, PPOConfig
from parenv.agents.ppo import losses
from tests.toys import Counter, Village

GAMMA, LAMBDA, STEPS = 0.9, 0.8, 15


class Recorder(parenv.SubprocVecEnv):
    """This vector env keeps every row's time steps as the envs gave them."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, context="fork", **kwargs)
        self.steps = defaultdict(list)

    def reset(self, **arguments):
        result = super().reset(**arguments)
        self._keep(range(self.num_envs), *np.zeros((3, self.num_envs)))
        return result

    def step(self, actions):
        result = super().step(actions)
        self._keep(range(self.num_envs), *result[1:4])
        return result

    def recv(self):
        result = super().recv()
        self._keep(result[4]["rows"], *result[1:4])
        return result

    def _keep(self, rows, *outcomes):
        for row, *outcome in zip(rows, *outcomes, strict=True):
            self.steps[row].append((self.active[row], *outcome))


def by_loop(steps, values):
    """Return {step: advantage} for one row, from its (active, reward, terminated, truncated) time steps."""
    episodes = [[]]
    for step, (active, _, terminated, truncated) in enumerate(steps):
        if active or terminated or truncated:
            episodes[-1].append(step)
        if terminated or truncated:
            episodes.append([])
    result = {}
    for episode in episodes:
        deltas = [
            steps[end][1] + GAMMA * (0 if steps[end][2] else values[end]) - values[start]
            for start, end in zip(episode, episode[1:], strict=False)  # noqa: RUF007
        ]
        for index in range(len(deltas)):
            result[episode[index]] = sum((GAMMA * LAMBDA) ** k * delta for k, delta in enumerate(deltas[index:]))
    return result


@pytest.fixture
def estimates(monkeypatch):
    """Record the values, the advantages and the valid transitions that each update computes."""
    calls, gae = [], losses.gae

    def spy(reward, value, *rest):
        result = gae(reward, value, *rest)
        calls.append([each.numpy().copy() for each in (value, *result)])
        return result

    monkeypatch.setattr(losses, "gae", spy)
    return calls


def agent_for(envs, **changes):
    config = PPOConfig(
        rollout_steps=STEPS, gamma=GAMMA, gae_lambda=LAMBDA, normalize_rewards=False, epochs=1, **changes
    )
    return PPO(envs, config, seed=0, device="cpu")


@pytest.mark.parametrize("first_ready", [False, True], ids=["lock-step", "first-ready"])
@pytest.mark.parametrize(
    ("factory", "max_agents"),
    [
        (partial(gymnasium.make, "CartPole-v1", max_episode_steps=11), None),
        (partial(Village, length=6), 8),
        (partial(simple_adversary_v3.parallel_env, max_cycles=6), None),
        (connect_four.env, None),
    ],
    ids=["cartpole", "births and deaths", "groups", "turns"],
)
def test_advantages_equal_a_loop_over_each_episode(factory, max_agents, first_ready, estimates):
    with Recorder([factory] * 5, num_workers=3, max_agents=max_agents) as envs:
        updates = agent_for(envs, first_ready=first_ready).train(steps=10**6)
        for _ in range(3):
            next(updates)
        used = 0
        for index, group in enumerate(envs.groups.values()):
            for update, (values, advantage, valid) in enumerate(estimates[index :: len(envs.groups)]):
                for column, row in enumerate(group.rows):
                    history = envs.steps[row][: (update + 1) * STEPS + 1]
                    steps = history[-STEPS - 1 :]
                    latest = next(
                        (step for step in history[-STEPS - 1 :: -1] if step[0] or step[2] or step[3]), steps[0]
                    )
                    steps[0] = latest if latest[0] else steps[0]  # An action was waiting for its outcome.
                    expected = by_loop(steps, values[:, column])
                    assert np.flatnonzero(valid[:, column]).tolist() == sorted(expected)
                    assert advantage[list(expected), column] == pytest.approx(list(expected.values()), abs=1e-4)
                    used += len(expected)
        actions = sum(step[0] for steps in envs.steps.values() for step in steps)
        assert actions - envs.num_envs <= used <= actions  # Only each row's last has no outcome yet.


@pytest.mark.filterwarnings("ignore:restart")
def test_training_goes_on_through_a_kill_and_drops_the_transition_that_it_cut(estimates):
    with Recorder([Counter] * 2, num_workers=2, on_error="restart") as envs:
        updates = agent_for(envs).train(steps=10**6)
        next(updates)
        os.kill(envs.worker_pids[1], signal.SIGKILL)
        assert next(updates).episodes == 0
    valid = estimates[1][2]
    assert valid[:-1, 0].all()
    assert valid[:-1, 1].tolist() == [False, False] + [True] * (STEPS - 2)


@pytest.mark.parametrize("rnn", [None, "gru"])
def test_asking_for_the_transitions_before_they_are_found_is_an_error(rnn):
    with parenv.make_vec("CartPole-v1", 2, "serial") as envs:
        agent = PPO(envs, PPOConfig(rollout_steps=4, rnn=rnn), seed=0)
        agent.reset(0)
        (buffer,) = agent.collector.collect().values()
        with pytest.raises(RuntimeError, match="compute_gae"):
            buffer.valid_indices()
        buffer.compute_gae(0.9, 0.9)
        assert len(buffer.valid_indices()) == 8
