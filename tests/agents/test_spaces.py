"""Nested actions, observations with parts that no network takes, and sampled actions."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from torch.distributions import Bernoulli, Categorical, Normal

import parenv
from parenv.agents import (
    C51,
    GAIL,
    PPO,
    C51Config,
    Demonstrations,
    GAILConfig,
    Player,
    PPOConfig,
    evaluate,
    load,
    record,
)
from parenv.agents.nets.distributions import build_distribution
from parenv.agents.nets.encoders import Encoder

NESTED = spaces.Dict(
    kind=spaces.Discrete(3, start=1),
    rest=spaces.Tuple((spaces.Box(2, 4, (1,)), spaces.MultiBinary(2), spaces.Discrete(2))),
)
QUICK = {"rollout_steps": 16, "learning_rate": 1e-2, "hidden": (16,), "entropy_weight": 0.0}
QUICK_C51 = C51Config(hidden=(16,), learning_starts=100, batch_size=32, learning_rate=1e-2, v_min=0.0, v_max=1.0)
MASKS = {
    "none": None,
    "nested": {"kind": np.array([1, 1, 0], np.int8), "rest": (None, None, np.array([1, 0], np.int8))},
    "joined": np.array([1, 1, 0, 1, 0], np.int8),
}


class Hybrid(gymnasium.Env):
    """In its one step, each part of the action earns a quarter for matching the bit that is shown."""

    observation_space, action_space = spaces.Discrete(2), NESTED

    def __init__(self, mask=None):
        self.info = {} if mask is None else {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = int(self.np_random.integers(2))
        return self.bit, self.info

    def step(self, action):
        assert action in NESTED
        amount, bits, choice = action["rest"]
        assert not self.info or (action["kind"] != 3 and choice == 0)
        parts = action["kind"] == 1 + self.bit, 1 - abs(amount[0] - 2.5 - self.bit), (bits == self.bit).mean(), choice
        return 0, sum(map(float, parts)) / 4, True, False, self.info


def test_a_nested_distribution_is_the_product_of_its_parts():
    head, random = build_distribution(NESTED), torch.Generator().manual_seed(0)
    outputs, mask = torch.randn(8, generator=random).expand(20_000, 8), torch.ones(20_000, 5, dtype=torch.bool)
    head.draw_noise(noise := torch.empty(20_000, *head.noise_shape), random)
    actions = head.sample(outputs, mask, noise).detach()
    kind, amount = Categorical(logits=outputs[:, :3]), Normal(outputs[:, 3], 0.5)
    bits, choice = Bernoulli(logits=outputs[:, 4:6]), Categorical(logits=outputs[:, 6:])
    log_prob = kind.log_prob(actions[:, 0]) + amount.log_prob(actions[:, 1]) + choice.log_prob(actions[:, 4])
    entropy = kind.entropy() + amount.entropy() + bits.entropy().sum(1) + choice.entropy()
    expected = log_prob + bits.log_prob(actions[:, 2:4]).sum(1), entropy
    torch.testing.assert_close(head.log_prob_and_entropy(outputs, mask, actions), expected)
    means = torch.hstack([kind.probs[0] @ torch.arange(3.0), outputs[0, 3], bits.probs[0], choice.probs[0, 1]])
    torch.testing.assert_close(actions.mean(0), means, atol=0.02, rtol=0)


@pytest.mark.parametrize(("mask", "first_ready"), [("none", True), ("nested", False), ("joined", False)])
def test_ppo_learns_every_part_of_a_nested_action_within_its_masks(mask, first_ready, tmp_path):
    with parenv.make_vec(Hybrid, 32, "thread", num_workers=2, mask=MASKS[mask]) as envs:
        agent = PPO(envs, PPOConfig(**QUICK, first_ready=first_ready), seed=0)
        agent.learn(steps=5000)
        agent.policy.save(tmp_path)
        assert evaluate(load(tmp_path), envs, 64).mean == pytest.approx(1 if mask == "none" else 0.75, abs=0.04)


def test_nested_actions_are_recorded_stored_and_imitated(tmp_path):
    class Expert:
        def act(self, obs, action_mask=None):
            return {"kind": 1 + obs, "rest": (np.float32(2.5 + obs[:, None]), np.int8([obs, obs]).T, np.ones_like(obs))}

    with parenv.make_vec(Hybrid, 16, "serial") as envs:
        record(Expert(), envs, 64).save(tmp_path / "demos")
        demos = Demonstrations.load(tmp_path / "demos")
        (own,) = demos.groups.values()
        np.testing.assert_equal(own.actions, Expert().act(own.observations))
        agent = GAIL(envs, demos, GAILConfig(**QUICK | {"learning_rate": 1e-4}), seed=0)
        agent.clone(200)
        assert "discriminator" in agent.learn(steps=300).losses
        assert evaluate(agent, envs, 32).mean > 0.95


def test_actions_that_cannot_be_learned_are_refused_with_what_to_use():
    with parenv.make_vec(Hybrid, 2, "serial") as envs, pytest.raises(ValueError, match="use PPO"):
        C51(envs)
    with pytest.raises(ValueError, match="ActionWrapper"):
        build_distribution(spaces.Tuple((spaces.Discrete(2), spaces.Text(4))))


class Chatty(gymnasium.Env):
    """The bit to repeat comes after some text, in a tuple in a dictionary."""

    observation_space = spaces.Dict(a=spaces.Text(5), b=spaces.Tuple((spaces.Text(5), spaces.Discrete(2))))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = {"a": "go", "b": ("now", int(self.np_random.integers(2)))}
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action == self.obs["b"][1]), True, False, {}


@pytest.mark.parametrize(("kind", "config"), [(PPO, PPOConfig(**QUICK)), (C51, QUICK_C51)])
def test_an_agent_learns_from_the_rest_of_an_observation_after_one_warning(kind, config, tmp_path):
    with parenv.make_vec(Chatty, 16, "serial") as envs:
        with pytest.warns(UserWarning, match=r"\['a'\], \['b'\]\[0\]") as warned:
            (agent := kind(envs, config, seed=0)).learn(steps=3000)
        assert len(warned) == 1
        agent.policy.save(tmp_path)
        assert evaluate(load(tmp_path), envs, 32).mean == 1
        with pytest.warns(UserWarning, match="learns from the rest"):
            GAIL(envs, record(agent, envs, 16)).learn(steps=1)


def test_an_observation_that_is_all_text_is_refused():
    def wordy():
        return gymnasium.wrappers.TransformObservation(Chatty(), lambda obs: obs["a"], spaces.Text(5))

    with parenv.make_vec(wordy, 2, "serial") as envs, pytest.raises(ValueError, match="wrap the env"):
        PPO(envs)


def test_sampled_actions_have_the_frequencies_that_their_log_probabilities_say():
    with parenv.make_vec("parenv/2048-v0", 1) as envs:
        policy, obs = PPO(envs, seed=0).policy, envs.reset(seed=0)[0].repeat(20_000, axis=0)
    actor = policy.by_group()["agent"].actor
    actor.weight.data.zero_()
    actor.bias.data = torch.tensor([1.0, 2.0, 9.0, 7.0]).log()
    mask, probs = np.tile([True, True, False, True], (len(obs), 1)), np.array([0.1, 0.2, 0.0, 0.7])
    decision = policy.decide(obs, mask, deterministic=False, generator=torch.Generator().manual_seed(0))
    np.testing.assert_allclose(np.bincount(decision.actions) / len(obs), probs, atol=0.01)
    np.testing.assert_allclose(np.exp(decision.log_probs), probs[decision.actions], rtol=1e-5)
    again = policy.act(obs, mask, deterministic=False, generator=torch.Generator().manual_seed(0))
    np.testing.assert_array_equal(again, decision.actions)
    assert (policy.act(obs, mask) == 3).all()


def test_values_are_in_the_units_of_the_rewards():
    def paying():
        return gymnasium.wrappers.TransformReward(Hybrid(), lambda reward: 100 * reward)

    with parenv.make_vec(paying, 32, "serial") as envs:
        agent = PPO(envs, PPOConfig(**QUICK), seed=0)
        agent.learn(steps=8000)
        mean = evaluate(agent, envs, 200, deterministic=False).mean
    assert agent.policy.decide(np.array([0, 1])).values.mean() == pytest.approx(mean, rel=0.1)


def test_a_sampled_evaluation_repeats_with_its_seed_and_c51_has_none():
    with parenv.make_vec("CartPole-v1", 4, "serial") as envs:
        agent = PPO(envs, seed=0)
        first, second, greedy = (evaluate(agent, envs, 12, deterministic=flag).returns for flag in (False, False, True))
        assert first.tolist() == second.tolist() != greedy.tolist()
        with pytest.raises(ValueError, match="play greedily"):
            evaluate(C51(envs), envs, deterministic=False)


@pytest.mark.parametrize(
    ("shape", "setting", "expected"),
    [
        ((20, 20), {"normalize_images": True}, lambda values: values.float()),
        ((2, 2), {"categories": 3}, lambda values: torch.nn.functional.one_hot(values.long()).float()),
    ],
)
def test_pixels_and_codes_are_standardised_on_request(shape, setting, expected):
    encoder = Encoder(spaces.Box(0, 255, shape, np.uint8), PPOConfig(**setting))
    values = torch.randint(3, (14_000, *shape), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    encoder.update([values])
    std, mean = torch.std_mean(features := expected(values), dim=0)
    torch.testing.assert_close(encoder([values])[0], (features - mean) / std, atol=0.15, rtol=0)


class MaskedByMethod(Hybrid):
    def action_masks(self):
        return MASKS["joined"]

    def step(self, action):
        assert action["kind"] != 3
        assert action["rest"][2] == 0
        return super().step(action)


@pytest.mark.parametrize(
    "make", [partial(parenv.make_vec, MaskedByMethod, 8, "serial"), partial(SyncVectorEnv, [MaskedByMethod] * 8)]
)
def test_masks_from_a_method_hold_in_training_and_for_a_player_in_new_envs(make):
    (agent := PPO(make(), PPOConfig(**QUICK), seed=0)).learn(steps=1)
    result = (envs := make()).reset(seed=0)
    player = Player(agent, envs, deterministic=False, seed=0)
    decision, kinds = player.reset(*result), set()
    for _ in range(10):
        kinds |= set(decision.actions["kind"].tolist())
        decision = player.step(*envs.step(decision.actions))
    assert kinds == {1, 2}


@pytest.mark.parametrize("mask", [{"Kind": np.ones(3, np.int8)}, [np.ones(3, np.int8), None]])
def test_a_mask_that_is_not_nested_as_the_actions_are_is_refused(mask):
    with parenv.make_vec(Hybrid, 2, "serial", mask=mask) as envs, pytest.raises(ValueError, match="'kind', 'rest'"):
        PPO(envs).learn(steps=1)
