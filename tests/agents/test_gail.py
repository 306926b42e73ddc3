"""Short seeded runs in which GAIL and behaviour cloning must learn, and GAIL's rewards against arithmetic."""

import math
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers.vector import TransformReward

import parenv
from parenv.agents import GAIL, PPO, GAILConfig, PPOConfig, evaluate, load, record
from parenv.agents.gail.discriminator import Samples, terminal_weight
from parenv.agents.gail.rewards import imitation_reward, move_to_ends
from parenv.tools.play import RandomPlayer
from tests.agents.cues import CUES, Cue
from tests.agents.test_ppo import Secret
from tests.toys import Village
from tests.zoo import tictactoe

QUICK = {"rollout_steps": 8, "minibatch_size": 64, "learning_rate": 3e-3, "discriminator_batch_size": 64}


class Expert:
    def __init__(self, choose):
        self.choose = choose

    def act(self, obs, action_mask=None):
        return self.choose(obs, action_mask)


def cue_task(name):
    *cue, changes = CUES[name]
    envs = parenv.SerialVecEnv([partial(Cue, *cue)] * 32)
    expert = Expert(lambda *_: np.array([cue[3][bit] for bit in envs.get_attr("bit")], cue[2].dtype))
    return envs, record(expert, envs, 64), QUICK | changes


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", ["discrete", "multi_discrete", "multi_binary", "box", "dict", "image", "board_cnn"])
def test_every_kind_of_space_is_imitated_against_the_envs_own_reward(name, device, tmp_path):
    envs, demos, settings = cue_task(name)
    config = GAILConfig(**settings, discriminator_updates=4)
    agent = GAIL(TransformReward(envs, np.negative), demos, config, seed=0, device=device)
    agent.learn(steps=5000 if name == "box" else 2500)
    agent.policy.save(tmp_path)
    assert evaluate(load(tmp_path), envs, 64).mean > 0.85  # Ignoring the cue gives 0.5 at best.


@pytest.mark.parametrize("name", ["discrete", "multi_discrete", "multi_binary", "box", "dict"])
def test_cloning_alone_learns_and_training_goes_on_from_it(name):
    envs, demos, settings = cue_task(name)
    agent = GAIL(envs, demos, GAILConfig(**settings), seed=0, device="cpu")
    agent.clone(150)
    assert evaluate(agent, envs, 64).mean > 0.9
    agent.learn(steps=200)
    assert evaluate(agent, envs, 64).mean > 0.75  # A new discriminator shakes it; ignoring the cue gives 0.5 at best.


def test_the_envs_reward_counts_only_on_request():
    envs, demos, settings = cue_task("discrete")
    config = GAILConfig(**settings, env_reward_weight=100.0)
    agent = GAIL(TransformReward(envs, np.negative), demos, config, seed=0, device="cpu")
    agent.learn(steps=2500)
    assert evaluate(agent, envs, 64).mean == 0


class Corridor(gymnasium.Env):
    """Either end terminates it. The env gives no reward."""

    observation_space, action_space = spaces.Box(-4, 4, (1,)), spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.integers(-1, 2), 0
        return np.array([self.place], np.float32), {}

    def step(self, action):
        self.place, self.time = self.place + action, self.time + 1
        return np.array([self.place], np.float32), 0.0, abs(self.place) == 4, self.time == 20, {"place": self.place}


@pytest.mark.parametrize("settings", [{}, {"use_actions": False}, {"gradient_penalty": 0, "spectral_norm": True}])
@pytest.mark.parametrize("goal", [4, 3])
def test_the_same_settings_learn_to_end_early_or_to_last_as_the_expert_does(goal, settings):
    envs = parenv.SerialVecEnv([Corridor] * 32)
    demos = record(Expert(lambda obs, _: np.sign(goal - obs[:, 0]).astype(int)), envs, 10)
    agent = GAIL(envs, demos, GAILConfig(**QUICK, **settings, gamma=0.9), seed=0, device="cpu")
    progress = list(agent.train(steps=12_000))
    result = evaluate(agent, envs, 32)
    assert (result.infos["place"] == goal).all()
    assert result.lengths.max() == (5 if goal == 4 else 20)
    assert max(min(each.losses["expert_accuracy"], each.losses["policy_accuracy"]) for each in progress[:4]) > 0.55
    assert "expert_accuracy" in str(progress[2])


def test_states_alone_do_not_show_which_action_was_taken():
    envs, demos, settings = cue_task("discrete")
    losses = {}
    for use_actions in (True, False):
        config = GAILConfig(
            **settings | {"learning_rate": 1e-9, "gradient_penalty": 0},
            use_actions=use_actions,
            discriminator_updates=60,
        )
        losses[use_actions] = GAIL(envs, demos, config, seed=0, device="cpu").learn(steps=250).losses["discriminator"]
    assert losses[True] < 1.25 < losses[False] == pytest.approx(2 * math.log(2), abs=0.03)


@pytest.mark.parametrize("first_ready", [False, True])
def test_agents_who_come_and_go_share_a_discriminator(first_ready):
    envs = parenv.ThreadVecEnv([Village] * 8, max_agents=8, num_workers=2)
    demos = record(Expert(lambda obs, _: np.ones(len(obs), int)), envs, 24)
    agent = GAIL(envs, demos, GAILConfig(**QUICK, gamma=0.5, first_ready=first_ready), seed=0, device="cpu")
    agent.learn(steps=3000)
    (group,) = demos.groups.values()
    assert (agent.act(group.observations) == 1).mean() > 0.95
    envs.close()


def test_turn_based_players_imitate_under_masks():
    envs = parenv.SerialVecEnv([tictactoe] * 16)
    demos = record(Expert(lambda obs, mask: 8 - mask[:, ::-1].argmax(axis=1)), envs, 4)
    config = GAILConfig(**QUICK, gamma=0.5)
    agent = GAIL(envs, demos, config, seed=0, device="cpu")
    agent.learn(steps=4000)
    (group,) = demos.groups.values()
    assert (agent.act(group.observations, group.masks) == group.actions).all()


def test_each_group_imitates_its_own_demonstrations():
    envs, wanted = parenv.SerialVecEnv([Secret] * 16), {"small": 0, "large": 2}  # The env pays for 1 and 3.
    demos = record(Expert(lambda *_: {name: np.full(16, action) for name, action in wanted.items()}), envs, 16)
    agent = GAIL(envs, demos, GAILConfig(**QUICK, gamma=0.5), seed=0, device="cpu")
    assert "large/policy_accuracy" in agent.learn(steps=3000).losses
    assert {name: actions[0] for name, actions in agent.act(envs.reset(seed=9)[0]).items()} == wanted


def test_its_state_carries_training_on_exactly():
    envs, demos, settings = cue_task("box")
    first, second = (GAIL(envs, demos, GAILConfig(**settings, spectral_norm=True), seed=0, device="cpu") for _ in "12")
    first.clone(5)
    first.learn(steps=200)
    second.load_state_dict(first.state_dict())
    first._reset_seed = second._reset_seed
    assert first.learn(steps=300).losses == second.learn(steps=300).losses


def test_the_reward_forms_are_the_papers():
    probs = torch.tensor([0.1, 0.5, 0.99], dtype=torch.float64)
    expected = {"positive": -(1 - probs).log(), "negative": probs.log(), "logit": probs.log() - (1 - probs).log()}
    for form, rewards in expected.items():
        assert imitation_reward(probs.logit(), form) == pytest.approx(rewards)


def test_a_transition_is_rewarded_on_the_step_that_ends_it():
    # The row acts, waits twice, acts, ends, is empty, and then has a new agent who acts twice.
    earned = torch.tensor([1.0, 0, 0, 2, 0, 0, 3, 4]).unsqueeze(1)
    ends = torch.tensor([1, 0, 0, 1, 1, 0, 1, 1], dtype=torch.bool).unsqueeze(1)
    assert move_to_ends(earned, ends)[:, 0].tolist() == [0, 0, 0, 1, 2, 0, 0, 3]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda envs, demos: GAIL(envs, GAILConfig()), "takes Demonstrations or a path"),
        (lambda envs, demos: GAIL(envs, demos, PPOConfig()), "as a GAILConfig"),
        (lambda envs, demos: PPO(envs, GAILConfig()), "as a PPOConfig"),
        (lambda envs, demos: GAILConfig(reward_form="airl"), "one of 'logit'"),
        (lambda envs, demos: GAILConfig(gamma=1), "need a gamma between"),
    ],
)
def test_a_mistake_is_named(make, message):
    envs = parenv.SerialVecEnv([Corridor])
    with pytest.raises((TypeError, ValueError), match=message):
        make(envs, record(RandomPlayer(envs, 0), envs, 1))


@pytest.mark.parametrize(("theirs", "ours"), [(0.1, 0.1), (0.1, 0.4), (0.4, 0.1)])
def test_the_discriminator_sees_rare_terminal_states_in_about_their_true_ratio(theirs, ours):
    """`theirs` and `ours` are terminations for each 1,000 pairs, so most rollouts of that length have none."""

    def samples(pairs, terminals):
        is_terminal = torch.arange(pairs + terminals) >= pairs
        return Samples([], ~is_terminal, is_terminal)

    expert, generator, seen = samples(10_000, round(10 * theirs)), torch.Generator().manual_seed(0), torch.zeros(2)
    for count in np.random.default_rng(0).poisson(ours, 2000):
        sides = expert, samples(1000, count)
        drawn = (side.is_terminal[side.draw((1, 256), terminal_weight(*sides), generator)] for side in sides)
        seen += torch.stack([each.sum() for each in drawn])
    assert float(seen[1] / seen[0]) == pytest.approx(ours / theirs, rel=0.2)
