"""The set encoder, the pull towards a reference policy, and a user's own discriminator."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import parenv
from parenv.agents import C51, GAIL, PPO, C51Config, GAILConfig, PPOConfig, Run, RunConfig, evaluate, load, record
from tests.agents.test_gail import QUICK, Expert


class Crowd(gymnasium.Env):
    """One value of its own, and then five members of two values. The right action says whether any member is large."""

    observation_space = spaces.Box(-1, 1, (11,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = self.np_random.uniform(-1, 0, 11).astype(np.float32)
        self.obs[1 + 2 * self.np_random.integers(5)] += 2 * self.np_random.integers(2)
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action == (self.obs.max() > 0)), True, False, {}


class Bandit(gymnasium.Env):
    """The second arm pays 1, and the first nothing."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action), True, False, {}


def test_a_set_encoder_learns_and_ignores_the_order_of_the_members(tmp_path):
    envs = parenv.SerialVecEnv([Crowd] * 32)
    agent = PPO(envs, PPOConfig(set_shape=(5, 2), nearness=0.1, rollout_steps=8, minibatch_size=64), seed=0)
    agent.learn(steps=8000)
    policy = load(agent.policy.save(tmp_path))
    assert evaluate(policy, envs, 64).mean > 0.95
    (model,), obs = policy.by_group().values(), torch.randn(9, 11)
    torch.testing.assert_close(model([obs]), model([obs[:, [0, 7, 8, 1, 2, 9, 10, 5, 6, 3, 4]]]))
    assert C51(envs, C51Config(set_shape=(5, 2), learning_starts=64), seed=0).learn(steps=400).losses


@pytest.mark.parametrize(
    ("env", "shape", "message"),
    [(Crowd, (6, 2), "only the end"), (Crowd, (5,), "number of members"), ("FrozenLake-v1", (1, 1), "one vector")],
)
def test_a_set_that_does_not_fit_is_refused(env, shape, message):
    with pytest.raises(ValueError, match=message):
        PPO(parenv.make_vec(env, 2, "serial"), PPOConfig(set_shape=shape))


@pytest.mark.parametrize("accelerate", [True, False])
def test_the_pull_settles_where_the_regularised_objective_is_highest(accelerate):
    """With advantages standardised by s = sqrt(p (1 - p)), the optimum has logit(p) = 1 / (s * weight)."""
    settings = {"rollout_steps": 16, "epochs": 1, "entropy_weight": 0, "learning_rate": 0.01, "hidden": (4,)}
    config = PPOConfig(reference_kl_weight=2.5, accelerate=accelerate, **settings)
    agent = PPO(parenv.SerialVecEnv([Bandit] * 64), config, seed=0)
    agent.learn(steps=60_000)
    (model,) = agent.policy.by_group().values()
    p = model.outputs([torch.zeros(1, 1)]).softmax(dim=1)[0, 1].detach()
    assert float(p.logit() * (p * (1 - p)).sqrt()) == pytest.approx(1 / 2.5, abs=0.03)


def test_a_resumed_run_is_pulled_towards_the_same_policy(tmp_path):
    def train(folder, *budgets):
        for index, steps in enumerate(budgets):
            config = PPOConfig(reference_kl_weight=1.0, rollout_steps=8, hidden=(8,), anneal=False)
            agent = PPO(parenv.make_vec("parenv/2048-v0", 16), config, seed=0)
            if index:
                Run.reopen(agent, tmp_path / folder, steps=steps).train()
            else:
                Run(agent, RunConfig(steps=steps, display="none"), tmp_path / folder).train()
        return agent.policy.state_dict()

    torch.testing.assert_close(train("broken", 512, 1024), train("whole", 1024), rtol=0, atol=0)


@pytest.mark.parametrize(("clones", "rnn"), [(True, None), (False, None), (True, "gru")])
def test_the_pull_towards_a_clone_applies_only_to_a_cloned_policy_with_no_memory(clones, rnn):
    envs = parenv.make_vec("parenv/2048-v0", 4)
    demos = record(parenv.agents.RandomPlayer(envs, 0), envs, 4)

    def weights(**settings):
        agent = GAIL(envs, demos, GAILConfig(rollout_steps=8, hidden=(8,), rnn=rnn, **settings), seed=0)
        if clones:
            agent.clone(2)
        agent.learn(steps=200)
        return agent.policy.state_dict()

    expected = weights(reference_kl_weight=1.0) if clones and not rnn else weights()
    torch.testing.assert_close(weights(clone_kl_weight=1.0), expected, rtol=0, atol=0)


class Blinkered(nn.Module):
    """This sees the action, and nothing of the observation."""

    def __init__(self, space=None):
        super().__init__()
        self.layer = nn.Linear(2, 8)

    def forward(self, inputs):
        _obs, action, _is_terminal = inputs
        return self.layer(action).relu()


@pytest.mark.parametrize("make", [Blinkered, lambda: Blinkered], ids=["module", "function"])
def test_gail_learns_from_a_users_own_discriminator(make):
    envs = parenv.SerialVecEnv([Bandit] * 32)
    demonstrations = record(Expert(lambda obs, _: np.zeros(len(obs), int)), envs, 32)
    config = GAILConfig(**QUICK | {"learning_rate": 1e-3, "discriminator_learning_rate": 0.02, "absorbing": False})
    agent = GAIL(envs, demonstrations, config, discriminator=make(), seed=0)
    assert agent.learn(steps=4000).mean_return < 0.15
    (discriminator,) = agent.discriminators.values()
    assert any(isinstance(each, Blinkered) for each in discriminator.modules())
