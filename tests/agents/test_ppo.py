"""Short seeded runs in which PPO must learn."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv

import parenv
from parenv.agents import PPO, PPOConfig, evaluate, load
from parenv.tools.play import RandomPlayer
from tests.agents.cues import CUES, DISCRETE, Cue
from tests.toys import Counter, returning
from tests.zoo import speaker_listener, tictactoe

QUICK = {"rollout_steps": 8, "minibatch_size": 64, "learning_rate": 3e-3}


def learn_cue(name, device="cpu", network=None):
    *cue, changes = CUES[name]
    envs = parenv.SerialVecEnv([partial(Cue, *cue)] * 32)
    agent = PPO(envs, PPOConfig(**QUICK | changes), seed=0, device=device, network=network)
    agent.learn(steps=2500)
    return agent, envs


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", CUES)
def test_every_kind_of_space_and_network_learns_and_is_saved_whole(name, device, tmp_path):
    agent, envs = learn_cue(name, device)
    agent.policy.save(tmp_path)
    assert evaluate(load(tmp_path), envs, 64).mean > 0.85  # Ignoring the cue gives 0.5 at best.


def test_the_users_own_network_learns_and_must_be_passed_again(tmp_path):
    def network(space):
        return torch.nn.Sequential(torch.nn.Linear(space.shape[0], 16), torch.nn.ReLU())

    agent, envs = learn_cue("discrete", network=network)
    agent.policy.save(tmp_path)
    assert evaluate(load(tmp_path, network=network), envs, 64).mean == 1
    with pytest.raises(ValueError, match="your own network; pass that function"):
        load(tmp_path)
    with pytest.raises(ValueError, match="do not fit"):
        load(tmp_path, network=lambda space: torch.nn.Linear(1, 3))


def test_it_balances_cartpole_through_any_gymnasium_vector_env():
    envs = gymnasium.make_vec("CartPole-v1", 16, "sync")
    agent = PPO(envs, seed=0, device="cpu")
    agent.learn(steps=25_000)
    assert evaluate(agent, envs, 16).mean > 200  # Random play scores 22.


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_it_learns_2048_and_never_samples_an_illegal_action(device):
    class Strict(gymnasium.vector.VectorWrapper):
        masks = None
        checked = 0

        def step(self, actions):
            if self.masks is not None:
                assert self.masks[np.arange(len(actions)), actions].all()
                self.checked += len(actions)
            result = super().step(actions)
            self.masks = result[4]["action_mask"]
            return result

    envs = Strict(parenv.make_vec("parenv/2048-v0", 256))
    agent = PPO(envs, seed=0, device=device)
    agent.learn(steps=250_000)
    assert envs.checked > 240_000
    result = evaluate(agent, parenv.make_vec("parenv/2048-v0", 200), 200)
    assert result.mean > 2500  # Random play scores 1,100.
    assert (result.infos["score"] == result.returns).all()


def test_self_play_learns_tic_tac_toe():
    envs = parenv.SerialVecEnv([tictactoe] * 32)
    agent = PPO(envs, PPOConfig.tuned("connect_four_v3", rollout_steps=8, hidden=(128, 64)), seed=0, device="cpu")
    agent.learn(steps=100_000)
    opponent, ours = RandomPlayer(envs, 0), np.isin(np.arange(64) % 4, (0, 3))

    class Match:
        def act(self, obs, action_mask):
            return np.where(ours, agent.act(obs, action_mask), opponent.act(obs, action_mask))

    result = evaluate(Match(), envs, 300)
    assert result.returns[ours[result.rows]].mean() > 0.25  # Moving first in half of the games, random play gets 0.


class Secret(ParallelEnv):
    """Two kinds of agent each earn 1 for their last action, and a bonus that only `state()` shows."""

    possible_agents = ("small", "large")
    metadata = {"name": "secret"}  # noqa: RUF012
    state_space = spaces.Box(0, 1, (1,))

    def observation_space(self, agent):
        return spaces.Discrete(1)

    def action_space(self, agent):
        return spaces.Discrete(2 if agent == "small" else 4)

    def reset(self, seed=None, options=None):
        self.generator = getattr(self, "generator", np.random.default_rng(seed))
        self.agents, self.bonus = list(self.possible_agents), self.generator.integers(2)
        return dict.fromkeys(self.agents, 0), {}

    def state(self):
        return np.array([self.bonus], np.float32)

    def step(self, actions):
        rewards = {
            agent: float(action == self.action_space(agent).n - 1) + 2 * self.bonus for agent, action in actions.items()
        }
        self.agents = []
        return dict.fromkeys(actions, 0), rewards, dict.fromkeys(actions, True), {}, {}


@pytest.mark.parametrize("first_ready", [False, True])
def test_each_group_learns_and_a_central_critic_uses_the_state(first_ready, tmp_path):
    value_losses = []
    with parenv.ThreadVecEnv([Secret] * 16, num_workers=2) as envs:
        for central in (False, True):
            config = PPOConfig(**QUICK, central_critic=central, first_ready=first_ready, normalize_rewards=False)
            agent = PPO(envs, config, seed=0, device="cpu")
            value_losses.append(agent.learn(steps=4000).losses["large/value"])
            policy = load(agent.policy.save(tmp_path / str(central)))
            actions = policy.act({"small": np.zeros(1, int), "large": np.zeros(2, int)})
            assert {name: batch.tolist() for name, batch in actions.items()} == {"small": [1], "large": [3, 3]}
    assert value_losses[1] < 0.1 < 0.4 < value_losses[0]  # Half the bonus's variance is 0.5.


def test_a_real_env_with_groups_and_continuous_actions_trains():
    envs = parenv.SerialVecEnv([partial(speaker_listener, continuous_actions=True)] * 2)
    agent = PPO(envs, PPOConfig(rollout_steps=30, central_critic=True), seed=0, device="cpu")
    assert agent.learn(steps=100).episodes == 4
    assert agent.act(envs.reset()[0]) in envs.action_space


def test_a_seed_repeats_a_run_and_leaves_torchs_generator_alone():
    before = torch.get_rng_state()
    first, second = (learn_cue("box")[0] for _ in range(2))
    torch.testing.assert_close(first.policy.state_dict(), second.policy.state_dict(), rtol=0, atol=0)
    assert (torch.get_rng_state() == before).all()


def test_its_state_can_be_handed_to_another_agent():
    agent, envs = learn_cue("discrete")
    other = PPO(envs, agent.config, seed=1, device="cpu")
    other.load_state_dict(agent.state_dict())
    assert evaluate(other, envs, 32).mean == 1
    torch.testing.assert_close(*(each.state_dict()["optimizers"]["agent"]["state"] for each in (other, agent)))


def test_evaluation_scores_the_first_episodes_to_start():
    envs = parenv.SerialVecEnv([partial(Counter, length=1), partial(Counter, length=50)])
    result = evaluate(RandomPlayer(envs, 0), envs, 5)
    assert sorted(result.returns) == sorted(result.lengths) == [1, 1, 1, 50, 50]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda envs: PPO(Counter()), TypeError, "needs a vector env"),
        (lambda envs: PPO(parenv.SerialVecEnv([Counter], autoreset_mode="SameStep")), ValueError, "next step"),
        (lambda envs: PPO(parenv.SerialVecEnv([partial(Counter, space=spaces.Text(2))])), ValueError, "fixed size"),
        (lambda envs: PPO(envs, PPOConfig(net="transformer")), ValueError, "needs a board"),
        (lambda envs: PPO(envs, PPOConfig(central_critic=True)), ValueError, "state_space"),
        (lambda envs: PPO(envs, device="cuda:99"), ValueError, "no device 'cuda:99'"),
        (lambda envs: PPO(envs, device="gpu"), ValueError, "device must be"),
        (lambda envs: PPO(envs).train(), ValueError, "budget"),
        (lambda envs: PPO(envs).train(minutes=-1), ValueError, "positive"),
        (lambda envs: PPOConfig(gamma=99), ValueError, "gamma must be a number from 0 to 1"),
        (lambda envs: PPOConfig.tuned("CartPole-v1", gama=1), TypeError, "did you mean 'gamma'"),
        (
            lambda envs: PPO(parenv.SerialVecEnv([partial(Counter, returning(1, np.nan))])).learn(steps=1),
            FloatingPointError,
            "a reward",
        ),
    ],
)
def test_a_mistake_gets_one_clear_error(make, error, message):
    with pytest.raises(error, match=message):
        make(parenv.SerialVecEnv([Counter]))


def test_nearness_tells_apart_small_distances_that_standardising_alone_does_not(tmp_path):
    class Range(Cue):
        """Half the readings are far away, and say nothing."""

        def reset(self, *, seed=None, options=None):
            near = super().reset(seed=seed)[0]
            return near if self.np_random.random() < 0.5 else self.np_random.uniform(0.5, 1, 1).astype(np.float32), {}

    shown = np.array([[0.001], [0.004]], np.float32)
    envs = parenv.SerialVecEnv([partial(Range, spaces.Box(0, 1, (1,)), shown, *DISCRETE)] * 32)
    actions = {}
    for nearness in (0.0, 0.003):
        agent = PPO(envs, PPOConfig(**QUICK, nearness=nearness), seed=0, device="cpu")
        agent.learn(steps=5000)
        agent.policy.save(tmp_path, overwrite=True)
        actions[nearness] = load(tmp_path).act(shown).tolist()
    assert actions[0.003] == [5, 6] != actions[0.0]


@pytest.mark.parametrize(("max_reward", "expected"), [(None, 1), (1.0, 0)])
def test_a_capped_reward_makes_a_gamble_not_worth_its_penalty(max_reward, expected):
    class Gamble(gymnasium.Env):
        """Action 0 pays 0.5. Action 1 pays 10 or -4 at random, a mean of 3, or of -1.5 when capped."""

        observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return np.zeros(1, np.float32), {}

        def step(self, action):
            return np.zeros(1, np.float32), self.np_random.choice([10.0, -4.0]) if action else 0.5, True, False, {}

    agent = PPO(parenv.SerialVecEnv([Gamble] * 32), PPOConfig(**QUICK, max_reward=max_reward), seed=0, device="cpu")
    agent.learn(steps=2000)
    assert agent.act(np.zeros((1, 1), np.float32)).tolist() == [expected]


def test_the_noise_falls_to_its_final_size_though_entropy_pushes_it_up():
    envs, taken = parenv.make_vec("Pendulum-v1", 64, "serial"), []
    spied = gymnasium.wrappers.vector.TransformAction(envs, lambda actions: taken.append(actions.copy()) or actions)
    config = PPOConfig(rollout_steps=2, learning_rate=1e-6, entropy_weight=10.0, final_noise=0.05)
    PPO(spied, config, seed=0, device="cpu").learn(steps=64 * 100)
    torques = [np.std(taken[step]) for step in (0, 50, -1)]  # Torques run from -2 to 2.
    assert torques == pytest.approx([2 * 0.5, 2 * (0.5 * 0.05) ** 0.5, 2 * 0.05], rel=0.25)
