"""Users' own compiled games, against the same rules written as an ordinary Gymnasium env."""

import copy
import math

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

import parenv
from parenv.agents import PPO, PPOConfig, Run, RunConfig
from parenv.envs.games import random_below, random_float, register_game, rule

STATE = [("place", np.int64), ("visits", np.uint8, (5,)), ("action_mask", np.bool_, (2,))]
SPACES = {"observation_space": spaces.Box(0, 255, (2, 5), np.uint8), "action_space": spaces.Discrete(2)}


@rule
def arrive(world, place):
    world.place = place
    world.visits[place] += 1
    world.action_mask[0], world.action_mask[1] = place > 0, True


def step(world, action):
    arrive(world, max(world.place + 2 * action - 1, 0))
    return -world.place, world.place == 4


def observe(world, out):
    out[0, world.place] = 1
    for place in range(5):
        out[1, place] = world.visits[place]


def corridor(name, **changes):
    rules = {"state": STATE, "reset": lambda world: arrive(world, 1), "step": step, "observe": observe, **SPACES}
    register_game(name, **rules | {"max_episode_steps": 6, "infos": ["place", "action_mask"]} | changes)
    return name


class Corridor(gymnasium.Env):
    observation_space, action_space = SPACES.values()

    def reset(self, *, seed=None, options=None):
        self.path = [1]
        return self.look()

    def step(self, action):
        self.path.append(self.path[-1] + 1 if action else max(self.path[-1] - 1, 0))
        observation, info = self.look()
        return observation, -self.path[-1], self.path[-1] == 4, len(self.path) > 6, info

    def look(self):
        place = self.path[-1]
        observation = np.array([np.arange(5) == place, np.bincount(self.path, minlength=5)], np.uint8)
        return observation, {"place": place, "action_mask": np.array([place > 0, True])}


def random_reset(world):
    arrive(world, random_below(world, 4))


FIXED = corridor("Corridor-v0", render=lambda world: np.full((2, 2, 3), world.place, np.uint8))
RANDOM = corridor("RandomCorridor-v0", reset=random_reset)


def played(envs, steps=40):
    with envs:
        actions = np.random.default_rng(0).integers(2, size=(steps, envs.num_envs))
        return [envs.reset(seed=3), *map(envs.step, actions)]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_it_plays_as_the_python_env_does(mode):
    ours = played(parenv.make_vec(FIXED, 6, autoreset_mode=mode))
    reference = gymnasium.vector.SyncVectorEnv([Corridor] * 6, autoreset_mode=mode)
    actions = np.random.default_rng(0).integers(2, size=(40, 6))
    theirs = [reference.reset(), *map(reference.step, actions)]
    for *_, info in (*ours, *theirs):
        info["final_obs"] = list(info.get("final_obs", ()))
    np.testing.assert_equal(ours, theirs)
    assert any(result[2].any() for result in ours[1:])
    assert any(result[3].any() for result in ours[1:])


@pytest.mark.parametrize(
    "options", [{"backend": "thread"}, {"backend": "subproc"}, {"wrappers": [gymnasium.Wrapper]}], ids=str
)
def test_a_world_depends_on_its_seed_alone(options):
    expected = played(parenv.make_vec(RANDOM, 6))
    assert len(set(expected[0][1]["place"])) > 1
    np.testing.assert_equal(played(parenv.make_vec(RANDOM, 6, num_workers=2, **options)), expected)


def test_one_world_is_a_sound_gymnasium_env_that_renders():
    env = gymnasium.make(FIXED, render_mode="rgb_array")
    check_env(env.unwrapped)
    env.reset()
    env.step(1)
    assert (env.render() == 2).all()
    with pytest.raises(ValueError, match="got the action 2"):
        env.step(2)
    with pytest.raises(ValueError, match="with the value -1"), parenv.make_vec(FIXED, 2) as envs:
        envs.reset(), envs.step([0, -1])


def test_a_copy_of_a_world_can_be_seeded_again():
    env = gymnasium.make(RANDOM)
    starts = [[each.reset(seed=seed)[1]["place"] for seed in range(20)] for each in (env, copy.deepcopy(env))]
    assert starts[0] == starts[1]


def test_any_nonzero_byte_in_a_boolean_info_is_true():
    def reset(world):
        world.action_mask[1] = 2

    with parenv.make_vec(corridor("Bytes-v0", reset=reset), 2) as envs:
        assert envs.reset(seed=0)[1]["action_mask"].view(np.uint8).tolist() == [[0, 1]] * 2


def test_box_actions_arrive_and_random_numbers_are_uniform():
    def draw(world, action):
        world.drawn[0], world.drawn[1] = random_float(world), random_below(world, 6)
        return math.hypot(action[0], action[1]), False

    def show(world, out):
        out[0], out[1] = world.drawn[0], world.drawn[1]

    box = spaces.Box(0, 6, (2,))
    changes = {"state": [("drawn", float, 2)], "observation_space": box, "action_space": box, "infos": ()}
    with parenv.make_vec(corridor("Dice-v0", reset=lambda _: None, step=draw, observe=show, **changes), 9000) as envs:
        envs.reset(seed=0)
        drawn, rewards, *_ = envs.step(np.tile([3, 4], (9000, 1)))
    assert (rewards == 5).all()
    for faces in (6 * drawn[:, 0], drawn[:, 1]):
        np.testing.assert_allclose(np.bincount(faces.astype(int)), [1500] * 6, atol=4 * math.sqrt(1500 * 5 / 6))


def test_a_run_on_it_resumes_bit_for_bit(tmp_path):
    def agent():
        return PPO(parenv.make_vec(RANDOM, 8), PPOConfig(rollout_steps=5), seed=0, device="cpu")

    config = RunConfig(steps=200, display="none")
    (whole := Run(agent(), config, tmp_path / "whole")).train()
    half = Run(agent(), config, tmp_path / "halves", on_update=lambda now: now.steps > 80 and half.stop())
    assert half.train().steps < 200
    (rest := Run.reopen(agent(), half.path)).train()
    for name, weights in whole.agent.policy.state_dict().items():
        assert weights.equal(rest.agent.policy.state_dict()[name])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"state": np.int64}, "state must list numeric fields"),
        ({"state": [("name", "U4")]}, "state must list numeric fields"),
        ({"infos": ["plaice"]}, "did you mean 'place'"),
        ({"observation_space": spaces.Discrete(3)}, "observes one array"),
        ({"action_space": spaces.Text(3)}, "Discrete or Box"),
        ({"step": lambda world, action: 1.0}, r"step\(world, action\) -> \(reward, terminated\)"),
        ({"reset": lambda world: world.plaice}, "field 'plaice'.*did you mean 'place'"),
    ],
)
def test_a_mistake_in_a_game_is_named(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        parenv.make_vec(corridor("Broken-v0", **changes), 2)
    gymnasium.registry.pop("Broken-v0", None)


def test_an_index_out_of_range_is_an_error_even_in_a_helper():
    with parenv.make_vec(corridor("Overrun-v0", reset=lambda world: arrive(world, 5)), 2) as envs:
        gymnasium.registry.pop("Overrun-v0")
        with pytest.raises(ValueError, match="an index outside a field"):
            envs.reset(seed=0)


def test_a_game_with_no_render_function_says_so():
    with pytest.raises(ValueError, match="give register_game a render function"):
        parenv.make_vec(RANDOM, 1, render_mode="rgb_array")
