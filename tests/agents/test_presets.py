"""The one table of presets, and what a user's own network is given under it."""

import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
from gymnasium import spaces
from torch import nn

import parenv
from parenv.agents import C51, PPO, C51Config, GAILConfig, Job, PPOConfig, Run, load
from parenv.agents.presets import TABLE
from parenv.envs import drive
from tests.agents.cli.conftest import parenv as command  # noqa: F401
from tests.agents.runs.small import quiet
from tests.toys import Counter

pytestmark = pytest.mark.usefixtures("command")


@pytest.mark.parametrize("kind", [PPOConfig, C51Config, GAILConfig])
def test_every_record_is_valid_and_has_no_misspelt_key(kind):
    for name, record in TABLE.items():
        assert record.get("variant_of", "*") in ("*", *TABLE)
        assert Job(env=name).preset.algorithms.keys() <= {"ppo", "c51", "gail"}
        config = kind.tuned(name)
        for setting, value in record.get(kind.AGENT.lower(), {}).items():
            if setting not in ("like", "gamma_exponent"):
                assert getattr(config, setting) == (tuple(value) if isinstance(value, list) else value)


@pytest.mark.parametrize(
    ("kind", "env", "arguments", "expected"),
    [
        (PPO, "Pendulum-v1", {}, {"epochs": 8}),
        (PPO, "parenv/FlappyBird-v0", {"obs_type": "pixels"}, {"hidden": (32, 128)}),
        (PPO, "parenv/Drive-v0", {"num_agents": 2}, {"nearness": 0.1}),
        (C51, "parenv/FlappyBird-v0", {"frame_skip": 3}, {"gamma": 0.99**3}),
        (C51, "parenv/2048-v0", {"shaped_reward": True}, {"v_max": 0.5}),
    ],
)
def test_the_command_its_help_and_python_take_the_same_settings(kind, env, arguments, expected, command, monkeypatch):  # noqa: F811
    monkeypatch.setenv("COLUMNS", "400")
    line = f"train --agent {kind.__name__.lower()} {env} --num-envs 1 --backend serial --steps 1 --out run"
    line += "".join(f" --env-arg {key}={value}" for key, value in arguments.items())
    shown = command(f"{line} --help")
    command(line)
    assert load("run").config == kind(parenv.make_vec(env, 1, "serial", **arguments)).config
    for name, value in expected.items():
        assert getattr(load("run").config, name) == value
        default = " ".join(map(str, value)) if isinstance(value, tuple) else value
        assert re.search(rf"--{name.replace('_', '-')} [^(]*(\([^d][^(]*)*\(default: {default}\)", shown), shown


def test_the_command_takes_a_preset_by_its_name(command):  # noqa: F811
    command("train flappy --agent c51 --preset classic --batch-size 8 --steps 5 --out run")
    Path("classic.toml").write_text('env = "flappy"\nagent = "c51"\npreset = "classic"\nbatch_size = 8')
    command("train --settings classic.toml --steps 5 --out from-file")
    config = load("run").config
    assert (config.train_every, config.batch_size, config) == (1, 8, load("from-file").config)
    assert json.loads(Path("run/settings.json").read_text())["num_envs"] == 1
    assert "is C51's; drop --preset, or use --agent c51" in command("train flappy --preset classic")
    assert "no preset named 'clasic'; use classic" in command("train flappy --agent c51 --preset clasic")
    assert "2048 has no preset named 'classic'; drop" in command("train 2048 --preset classic")
    assert "drop --preset" in command("train --resume run --preset classic")


def test_the_settings_for_large_tuples_apply_only_to_an_n_tuple_network():
    assert PPOConfig.tuned("2048", tuple_cells=6) == replace(PPOConfig.tuned("2048"), tuple_cells=6)
    small, large = (PPOConfig.tuned("2048", net="afterstates", tuple_cells=cells) for cells in (5, 6))
    assert large == replace(small, tuple_cells=6, learning_rate=2 * small.learning_rate)


def test_a_given_reference_weight_replaces_the_presets_pull_towards_a_clone():
    assert GAILConfig.tuned("drive").clone_kl_weight > 0
    assert GAILConfig.tuned("drive", reference_kl_weight=0).clone_kl_weight == 0


@pytest.mark.parametrize("map", ["roundabout", "intersection", "bottleneck", "tollgate", "parking_lot", "procedural"])
def test_c51s_support_covers_each_ending_on_a_map(map):
    job = Job(env="drive", agent="c51", env_args={"map": map}).with_preset()
    config, rewards = job.config(job.preset), job.train_args
    assert config.v_min < -max(rewards["crash_vehicle_penalty"], rewards["out_of_road_penalty"])
    assert config.v_max > rewards["success_reward"]


@pytest.mark.parametrize("rnn", [None, "gru"])
def test_a_bird_starts_out_gliding_unless_its_actions_are_others(rnn):
    envs = parenv.make_vec("parenv/FlappyBird-v0", 2000)
    policy = PPO(envs, PPOConfig.tuned(envs, rnn=rnn), seed=0).policy
    assert torch.softmax(policy.models[0].actor.bias, 0).tolist() == pytest.approx([0.94, 0.06])
    envs.single_action_space = spaces.Discrete(3)
    assert PPOConfig.tuned(envs).initial_probabilities == ()
    with pytest.raises(ValueError, match=r"is for 2 discrete actions, not for Discrete\(4\)"):
        PPO(parenv.make_vec("parenv/2048-v0", 1), PPOConfig(initial_probabilities=(0.5, 0.5)))
    with pytest.raises(ValueError, match="add up to 1"):
        PPOConfig(initial_probabilities=(0.5, 0.6))


def test_help_shows_the_number_of_envs_the_budget_and_the_training_arguments(command, monkeypatch):  # noqa: F811
    monkeypatch.setenv("COLUMNS", "400")
    assert re.search(r"(?s)--num-envs [^(]*\(default: 512\).*--minutes [^(]*\(default: 2.0\)", command("train 2048 -h"))
    assert "idle_penalty=0.11" in command("train drive --help")


@pytest.mark.parametrize("flags", ["--no-normalize-observations", "--central-critic", "--env-arg bogus=1"])
def test_an_error_never_blames_the_presets_own_options(flags, command):  # noqa: F811
    said = command(f"train drive --num-envs 1 --env-arg num_agents=2 --steps 1 {flags}")
    assert not re.search("nearness|share_trunk|idle_penalty.:|vary.:", said), said
    assert ("Saved the run" in said) == ("normalize" in flags)


def test_a_run_from_python_records_its_seed_env_and_count_and_keeps_them(command):  # noqa: F811
    Run(PPO(parenv.make_vec("CartPole-v1", 3, "serial"), seed=7), quiet(steps=1), "run").train()
    Run.reopen(PPO(parenv.make_vec("CartPole-v1", 2, "serial")), "run", steps=300).train()
    settings = json.loads(Path("run/settings.json").read_text())
    assert (settings["seed"], settings["env"], settings["num_envs"]) == (7, "CartPole-v1", 3)
    assert "give --env (it was trained on CartPole-v1" in command("eval run")


def test_a_stored_run_keeps_its_settings_and_arguments_when_its_preset_changes(command, monkeypatch):  # noqa: F811
    make = partial(parenv.make_vec, "parenv/2048-v0", 2)
    command("train 2048 --num-envs 2 --steps 1 --out command")
    Run(PPO(make()), quiet(steps=1), "python").train()
    old = load("python").config
    changed = {"ppo": {"hidden": [5], "rollout_steps": 3}, "train_args": {"score_features": True}}
    monkeypatch.setitem(TABLE, "parenv/2048-v0", changed)
    assert PPO(make()).config.hidden == (5,)
    assert "Saved the run" in command("train --resume command --steps 100")
    assert Run.reopen(PPO(make()), "python", steps=100).train().steps >= 100
    assert load("command").config == load("python").config == old
    with pytest.warns(UserWarning, match=r"keeps its own \['hidden', 'rollout_steps'\]"):
        assert Run.reopen(PPO(make(), replace(old, hidden=(5,), rollout_steps=3)), "python").agent.config == old
    with pytest.warns(UserWarning, match="clip=0.1"):
        agent = Run.reopen(PPO(envs := make(), PPOConfig.tuned(envs, clip=0.1)), "python").agent
    assert agent.config == replace(old, clip=0.1)


class Spy(nn.Module):
    """Takes any input, and checks that it has the shapes of the space that it was told of."""

    def __init__(self, space):
        super().__init__()
        self.space, self.calls, self.gain = space, 0, nn.Parameter(torch.ones(2))

    def forward(self, obs):
        pairs = [(self.space[key], obs[key]) for key in obs] if isinstance(obs, dict) else [(self.space, obs)]
        self.calls += all(space.shape == batch.shape[1:] for space, batch in pairs) or -1000
        return self.gain.expand(len(pairs[0][1]), 2)


@pytest.mark.parametrize(
    ("make", "changes", "told"),
    [
        (partial(drive.make, num_worlds=1, num_agents=2), {}, (91,)),
        (partial(drive.make, num_worlds=1, num_agents=2), {"nearness": 0.2}, (182,)),
        (partial(parenv.make_vec, "FrozenLake-v1", 2, "serial"), {}, (16,)),
        (partial(parenv.make_vec, "parenv/2048-v0", 2), {}, (4, 4, 18)),
        (partial(parenv.make_vec, "parenv/2048-v0", 2, score_features=True), {}, None),
    ],
)
def test_a_users_network_gets_exactly_the_inputs_that_it_is_told_of(make, changes, told):
    agent = PPO(envs := make(), PPOConfig.tuned(envs, **changes), network=Spy)
    agent.learn(steps=1)
    for policy in (agent.policy, load(agent.policy.save("run"), network=Spy)):
        spy = policy.models[0].trunk.module
        assert (spy.space.shape, spy.calls > 0) == (told, True)


@pytest.mark.parametrize(("inputs", "nearness"), [(91, 0), (182, 0.1)])
def test_a_module_for_the_observations_or_for_the_presets_features_fits(inputs, nearness):
    assert PPO(drive.make(num_worlds=1), network=nn.Linear(inputs, 4)).config.nearness == nearness


def test_a_function_of_the_envs_own_space_still_works_and_a_misfit_is_explained():
    envs = parenv.SerialVecEnv([partial(Counter, space=spaces.Discrete(5))])
    assert PPO(envs, network=lambda space: nn.Linear(space.n, 4)).policy.models[0].trunk.module.in_features == 5
    with pytest.raises(ValueError, match=r"cannot take a batch from Box\(0.0, 1.0, \(5,\).*sizes it from the space"):
        PPO(envs, network=nn.Linear(1, 4))
