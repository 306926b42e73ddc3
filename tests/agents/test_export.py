"""Exported policies, run by onnxruntime on observations from their envs."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from pettingzoo.classic import connect_four_v3
from torch import nn

import parenv
from parenv.agents import C51, PPO, C51Config, PPOConfig
from tests.agents.memory_games import Alone, TakingTurns
from tests.agents.test_spaces import MASKS, Hybrid


class Noise(gymnasium.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(1000)))
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), self.np_random.random(), False, False, {}


IMAGES = spaces.Box(0, 255, (4, 36, 36), np.uint8)
MIXED = spaces.Dict(cell=spaces.MultiDiscrete([3, 4]), pose=spaces.Box(-50, 50, (3,), np.float64))
CASES = {
    "mlp": ("CartPole-v1", {}, PPOConfig(), ["obs"]),
    "cnn": (Noise, {"observations": IMAGES, "actions": spaces.MultiDiscrete([3, 2])}, PPOConfig(), ["obs"]),
    "dict": (Noise, {"observations": MIXED, "actions": spaces.Box(2, 4, (2,))}, PPOConfig(), ["obs.cell", "obs.pose"]),
    "masks": ("parenv/2048-v0", {}, PPOConfig(), ["obs", "action_mask"]),
    "n-tuple": ("parenv/2048-v0", {}, PPOConfig(net="afterstates"), ["obs", "action_mask"]),
    "c51": ("parenv/2048-v0", {}, C51Config(), ["obs", "action_mask"]),
    "n-tuple c51": ("parenv/2048-v0", {}, C51Config(net="afterstates", atoms=4), ["obs", "action_mask"]),
    "own masks": (connect_four_v3.env, {}, PPOConfig(), ["obs.action_mask", "obs.observation"]),
    "nested actions": (Hybrid, {"mask": MASKS["joined"]}, PPOConfig(), ["obs", "action_mask"]),
    "lstm": (Alone, {}, PPOConfig(rnn="lstm"), ["obs", "action_mask", "state"]),
    "gru": ("CartPole-v1", {}, PPOConfig(rnn="gru", share_trunk=True), ["obs", "state"]),
}


def named(value, name):
    if isinstance(value, dict | tuple):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return {path: leaf for key, part in parts for path, leaf in named(part, f"{name}.{key}").items()}
    return {name: value}


@pytest.mark.parametrize("case", CASES)
def test_onnxruntime_takes_the_policys_actions_at_any_batch_size(case, tmp_path):
    env, arguments, config, inputs = CASES[case]
    with parenv.make_vec(env, 4, "serial", **arguments) as envs:
        agent = (C51 if isinstance(config, C51Config) else PPO)(envs, config, seed=0)
        agent.learn(steps=200)
    for parameter in agent.policy.parameters():  # The actions then depend on the observations.
        parameter.data += 0.1 * torch.randn(parameter.shape, generator=agent.generator)
        if case.startswith("n-tuple"):  # Symmetric moves tie, so their sums must be exact in any order.
            parameter.data = (parameter.data * 1024).round() / 1024
    session = onnxruntime.InferenceSession(agent.policy.export(tmp_path / "policy.onnx"))
    assert [each.name for each in session.get_inputs()] == inputs
    for size in (1, 7):
        with parenv.make_vec(env, size, "serial", **arguments) as envs:
            obs, info = envs.reset(seed=size)
            state, theirs = None, {"next_state": np.zeros((size, agent.policy.models[0].state_size), np.float32)}
            for _ in range(12):
                decision = agent.policy.decide(obs, mask := info.get("action_mask"), state=state)
                given = named(obs, "obs") | {"action_mask": np.array(mask, bool), "state": theirs.get("next_state")}
                results = session.run(None, {name: given[name] for name in inputs})
                theirs = dict(zip([each.name for each in session.get_outputs()], results, strict=True))
                rows = envs.active  # A waiting row's own mask differs from the one in the infos.
                for name, actions in named(decision.actions, "action").items():
                    assert theirs[name].dtype == actions.dtype
                    np.testing.assert_allclose(theirs[name][rows], actions[rows], atol=1e-5)
                state = decision.state
                obs, *_, info = envs.step(decision.actions)


def test_a_network_that_fixes_the_batch_size_and_a_policy_with_several_models_are_refused(tmp_path):
    class Fixed(nn.Linear):
        def forward(self, obs):
            return super().forward(obs.view(len(obs), -1))

    with parenv.make_vec("CartPole-v1", 2, "serial") as envs, pytest.raises(ValueError, match=r"x\.shape\[0\]"):
        PPO(envs, network=Fixed(4, 8)).policy.export(tmp_path / "policy.onnx")
    with parenv.make_vec(TakingTurns, 1, "serial") as envs, pytest.raises(ValueError, match=r"part\(name\)"):
        PPO(envs, policy_mapping=str).policy.export(tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())
