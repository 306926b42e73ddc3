"""A network runs on the rows that have agents, however many empty ones there are."""

import pytest
import torch

import parenv
from parenv.agents import C51, GAIL, PPO, C51Config, GAILConfig, PPOConfig, RandomPlayer, evaluate, record
from tests.agents.memory_games import ComingAndGoing

SMALL = {"rollout_steps": 8, "epochs": 1, "hidden": (8,)}


class Counting(torch.nn.Linear):
    """This network counts its samples, and refuses the zeros of an empty row."""

    def __init__(self):
        super().__init__(6, 8)
        self.samples = []

    def forward(self, obs):
        self.samples.append(len(obs))
        assert len(obs) == 1 or obs.any(dim=1).all()
        return super().forward(obs)


def make(kind, envs, network):
    common = {"normalize_observations": False}
    if kind == "c51":
        return C51(envs, C51Config(learning_starts=20, batch_size=8, **common), seed=0, network=network)
    if kind == "gail":
        demonstrations = record(RandomPlayer(envs, 0), envs, 2)
        return GAIL(envs, demonstrations, GAILConfig(**SMALL, **common), seed=0, network=network)
    config = PPOConfig(**SMALL, **common, rnn="gru" if kind == "recurrent" else None, first_ready=kind == "first-ready")
    return PPO(envs, config, seed=0, network=network)


@pytest.mark.parametrize("kind", ["ppo", "recurrent", "first-ready", "gail", "c51"])
def test_training_and_evaluating_cost_the_same_with_many_more_rows(kind):
    totals = []
    for max_agents in (7, 100):
        network = Counting()
        with parenv.make_vec(ComingAndGoing, 3, "serial", max_agents=max_agents) as envs:
            agent = make(kind, envs, network)
            steps = agent.learn(steps=400).steps
            evaluate(agent.policy, envs, 3)
        totals.append(sum(network.samples) / steps)
    assert totals[1] == pytest.approx(totals[0], rel=0.15)


def test_a_rollout_stores_an_observation_only_where_an_agent_acts_or_ends():
    with parenv.make_vec(ComingAndGoing, 3, "serial", max_agents=100) as envs:
        agent = PPO(envs, PPOConfig(**SMALL), seed=0)
        agent.learn(steps=200)
    (buffer,) = agent.buffers.values()
    assert buffer.size == (buffer.active | buffer.terminated | buffer.truncated).sum() < buffer.capacity / 20
