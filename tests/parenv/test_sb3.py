"""`parenv.sb3` against Stable-Baselines3's own `DummyVecEnv`, and under its algorithms."""

import sys
from functools import partial

import gymnasium
import numpy as np
import pytest
import stable_baselines3
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from sb3_contrib.common.envs import InvalidActionEnvDiscrete
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack, VecNormalize

import parenv
from parenv.sb3 import SubprocVecEnv
from tests.helpers import FAST_START, assert_identical
from tests.toys import Counter, Sampler, Village, returning

FORKED = partial(SubprocVecEnv, start_method=FAST_START)
SHORT_POLE = partial(gymnasium.make, "CartPole-v1", max_episode_steps=12)


@pytest.mark.parametrize(
    "make", [FORKED, lambda env_fns: parenv.ThreadVecEnv(env_fns).as_sb3()], ids=["subproc", "as_sb3"]
)
@pytest.mark.parametrize(
    ("factory", "wrap"),
    [
        (SHORT_POLE, lambda envs: envs),
        (SHORT_POLE, VecNormalize),
        (SHORT_POLE, partial(VecFrameStack, n_stack=3)),
        (
            partial(Sampler, spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(0, 1, (2,))), spaces.Discrete(2)),
            lambda e: e,
        ),
    ],
    ids=["plain", "normalize", "frame_stack", "infos"],
)
def test_results_equal_dummy_vec_envs(make, factory, wrap):
    envs, reference = wrap(make([factory] * 3)), wrap(DummyVecEnv([factory] * 3))
    assert isinstance(envs, VecEnv)
    for each in (envs, reference):
        each.seed(3)
        each.set_options([{"low": -0.01, "high": 0.0}, {}, {}])
    np.testing.assert_equal(envs.reset(), dict(reference.reset()) if "Sampler" in repr(factory) else reference.reset())
    for actions in np.random.default_rng(0).integers(2, size=(40, 3)):
        actual, expected = envs.step(actions), reference.step(actions)
        np.testing.assert_equal(actual, expected)
        assert_identical(actual[1:3], expected[1:3])
        np.testing.assert_equal(envs.unwrapped.reset_infos, reference.unwrapped.reset_infos)
    envs.close()


def test_infos_keep_their_own_types():
    given = [{"n": 2**60 + 1, "flag": True}, {"n": np.float32(0.5), "flag": 2}]
    envs = FORKED([partial(Counter, returning(4, info)) for info in given])
    envs.reset()
    assert_identical(envs.step(np.zeros(2, int))[3], [info | {"TimeLimit.truncated": False} for info in given])
    envs.close()


def test_a_compiled_games_final_info_arrives():
    envs = parenv.make_vec("parenv/2048-v0", 2, max_episode_steps=1).as_sb3()
    envs.reset()
    assert {"score", "terminal_observation", "TimeLimit.truncated"} <= envs.step(np.zeros(2, int))[3][1].keys()


def test_methods_take_indices():
    envs = FORKED([partial(Counter, length=1), lambda: Monitor(Counter(length=2)), partial(Counter, length=3)])
    assert envs.get_attr("length", [2, 0, 2]) == [3, 1, 3]
    envs.set_attr("length", 9, indices=1)
    assert (envs.get_attr("length"), envs.get_attr("length", -1)) == ([1, 9, 3], [3])
    assert envs.env_method("run", function=lambda: "ran", indices=[0, 1]) == ["ran", "ran"]
    assert envs.env_is_wrapped(Monitor) == [False, True, False]
    assert (envs.has_attr("run"), envs.has_attr("absent")) == (True, False)
    envs.close()


def test_frames_are_tiled():
    envs = parenv.make_vec("parenv/2048-v0", 4, render_mode="rgb_array").as_sb3()
    envs.reset()
    height, width, _ = envs.get_images()[0].shape
    assert envs.render().shape == (2 * height, 2 * width, 3)


def test_a_pettingzoo_env_is_refused():
    with pytest.raises(ValueError, match=r"parenv\.agents"):
        FORKED([partial(Village, "ab")])


def test_workers_import_neither_it_nor_torch():
    envs = SubprocVecEnv([Counter])
    envs.reset()
    envs.step(np.zeros(1, int))
    assert envs.has_attr("steps")
    assert envs.env_is_wrapped(gymnasium.Wrapper) == [False]
    assert envs.env_method("run", lambda: {"stable_baselines3", "torch"} & set(sys.modules)) == [set()]
    envs.close()


def test_its_ppo_learns_cartpole_with_the_import_changed():
    envs = make_vec_env("CartPole-v1", 16, seed=0, vec_env_cls=SubprocVecEnv)
    model = stable_baselines3.PPO(
        "MlpPolicy", envs, 1e-3, n_steps=32, batch_size=256, gae_lambda=0.8, seed=0, device="cpu"
    )
    model.learn(20_000)
    assert len(model.ep_info_buffer) == 100
    assert evaluate_policy(model, envs, 16)[0] > 150  # random play: 22
    envs.close()


def test_maskable_ppo_sees_the_masks():
    class Strict(InvalidActionEnvDiscrete):
        def step(self, action):
            assert action not in self.invalid_actions
            return super().step(action)

    envs = FORKED([partial(Strict, dim=8, n_invalid_actions=6)] * 2)
    assert MaskablePPO("MlpPolicy", envs, n_steps=64, n_epochs=1, seed=0, device="cpu").learn(256).num_timesteps == 256
    envs.close()


@pytest.mark.parametrize(
    ("space", "actions"),
    [
        (spaces.Box(0, 9, (2,), np.int64), np.array([[0.5, 2.25], [3, 4]], np.float32)),
        (spaces.Box(0, 9, (1,), np.float64), np.array([[0.5], [3]], np.float32)),
        (spaces.MultiBinary(2), np.eye(2, dtype=np.float32)),
        (spaces.Discrete(3), np.array([[1], [2]])),
        (spaces.Discrete(3), [1, 2]),
        (spaces.Dict(a=spaces.Discrete(3)), [{"a": 1}, {"a": 2}]),
        (spaces.Tuple([spaces.Discrete(3)] * 2), [(0, 1), (2, 2)]),
    ],
    ids=str,
)
def test_each_env_gets_its_action_as_from_its_own_class(space, actions):
    env_fns = [partial(Sampler, spaces.Discrete(2), space)] * 2
    envs, reference = FORKED(env_fns), DummyVecEnv(env_fns)
    envs.reset(), reference.reset()
    given, expected = ([info["action"] for info in each.step(actions)[3]] for each in (envs, reference))
    assert given == expected
    with pytest.raises(ValueError, match="action"):
        envs.step(actions[:1])
    envs.close()


def test_an_env_whose_reset_takes_no_options_runs_inside_a_monitor():
    class SeedOnly(Counter):
        def reset(self, seed=None):
            return super().reset(seed=seed)

    envs = make_vec_env(SeedOnly, 2, env_kwargs={"length": 1}, vec_env_cls=FORKED)
    envs.reset()
    assert [info["episode"]["l"] for info in envs.step(np.zeros(2, int))[3]] == [1, 1]
    envs.close()


def test_its_video_recorder_finds_the_frame_rate(tmp_path):
    envs = FORKED([partial(gymnasium.make, "CartPole-v1", render_mode="rgb_array")])
    assert envs.metadata["render_fps"] == gymnasium.make("CartPole-v1").metadata["render_fps"]
    assert "rgb_array" in envs.metadata["render_modes"]
    envs.close()


def test_an_env_of_the_old_gym_package_goes_to_its_own_adapter():
    old_env = type("Env", (), {"__module__": "gym.core"})
    with pytest.raises(ValueError, match="we expect OpenAI Gym to be installed"):
        FORKED([lambda: type("Old", (old_env,), {})()])
