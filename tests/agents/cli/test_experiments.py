"""The commands on other people's envs, and the flags that make a run into an experiment."""

import json
import shutil
from pathlib import Path

import ale_py
import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch

from parenv import make_vec
from parenv.agents import C51, PPO, Job, evaluate, load
from parenv.agents.cli.envs import make_envs
from parenv.agents.runs.curves import mean_curve
from parenv.agents.runs.logging import read_metrics

SHORT = "--backend serial --num-envs 2 --rollout-steps 8 --display none"
OWN_CODE = """
import gymnasium, torch

seeds, records = [], []
log = records.append

class Seeds(gymnasium.Wrapper):
    def reset(self, *, seed=None, options=None):
        seeds.extend([] if seed is None else [seed])
        return super().reset(seed=seed, options=options)

def torso(space, width=5):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(gymnasium.spaces.flatdim(space), width))
"""


@pytest.fixture
def own(parenv, tmp_path, monkeypatch, request):
    """A module of the user's, whose name is new in each test."""
    name = f"own_{request.node.originalname}"
    (tmp_path / f"{name}.py").write_text(OWN_CODE)
    monkeypatch.syspath_prepend(tmp_path)
    return __import__(name)


def test_an_atari_game_gets_the_frames_of_gymnasiums_wrappers_and_keeps_its_own_rewards():
    gymnasium.register_envs(ale_py)
    reference = gymnasium.wrappers.AtariPreprocessing(gymnasium.make("ALE/Asterix-v5", frameskip=1))
    reference = gymnasium.wrappers.FrameStackObservation(reference, 4)
    with make_envs(Job(env="ALE/Asterix-v5", backend="serial").with_preset(), 1) as envs:
        np.testing.assert_array_equal(envs.reset(seed=3)[0][0], reference.reset(seed=3)[0])
        rewards = []
        for action in np.random.default_rng(0).integers(9, size=150):
            obs, reward, *_ = envs.step(action[None])
            np.testing.assert_equal((obs[0], reward[0]), reference.step(action)[:2])
            rewards.append(reward[0])
    assert obs.shape == (1, 4, 84, 84)
    assert max(rewards) == 50


@pytest.mark.parametrize("kind", [PPO, C51])
def test_an_agent_learns_from_clipped_rewards_and_reports_the_envs_own(kind):
    wrappers = [lambda env: gymnasium.wrappers.TransformReward(env, lambda _: -7.0)]
    with make_vec("CartPole-v1", 2, "serial", wrappers=wrappers, max_episode_steps=3) as envs:
        agent = kind(envs, kind.config_class(clip_rewards=True), seed=0)
        assert agent.learn(steps=50).mean_return == -21
    learned = agent.buffers["agent"].reward if kind is PPO else agent.learners["agent"].replay.sample(20, 1, 1.0).reward
    assert learned.min() == -1


def test_pong_trains_by_name_and_a_run_from_before_the_preprocessing_keeps_its_raw_frames(parenv):
    assert "Saved the run" in parenv(f"train ALE/Pong-v5 {SHORT} --steps 10 --out new")
    assert load("new").models[0].spaces.observation.shape == (4, 84, 84)
    assert "Mean return" in parenv("eval new --episodes 1 --max-steps 3")
    assert "Wrote" in parenv("play new --steps 3 --sample")

    Path("raw.toml").write_text('preprocessing = "none"')
    parenv(f"train ALE/Pong-v5 {SHORT} --steps 10 --out old --settings raw.toml --hidden 8")
    settings = json.loads(Path("old/settings.json").read_text())
    del settings["job"]["preprocessing"], settings["job"]["wrappers"]
    Path("old/settings.json").write_text(json.dumps(settings | {"version": 2}))
    assert "Saved the run" in parenv("train --resume old --steps 40")
    assert load("old").models[0].spaces.observation.shape == (210, 160, 3)
    assert "cannot change" in parenv("train --resume old --steps 80 --preprocessing atari")


@pytest.mark.filterwarnings("ignore:no network takes")
@pytest.mark.parametrize("env", ["ALE/Pong-v5 --env-arg obs_type=ram", "Walker2d-v5", "MiniGrid-MemoryS7-v0 --rnn gru"])
def test_other_libraries_envs_train_by_name(env, parenv):
    assert "Saved the run" in parenv(f"train {env} {SHORT} --steps 10 --out run")
    assert "Mean return" in parenv("eval run --episodes 1 --max-steps 5 --sample")


def test_wrappers_and_a_network_are_used_in_order_and_must_be_named_again(parenv, own):
    code = "--wrapper gymnasium.wrappers:TimeAwareObservation --wrapper 'gymnasium.wrappers:FrameStackObservation(3)'"
    code += f" --network '{own.__name__}:torso(width=6)'"
    assert code in parenv(f"train CartPole-v1 {SHORT} --steps 20 --out run {code}")
    assert load("run", network=lambda space: own.torso(space, 6)).models[0].spaces.observation.shape == (3, 5)
    for command in ("eval run --episodes 2", "train --resume run --steps 60", "record run --episodes 1 --out demos"):
        assert f"if you trust it, add {code}" in parenv(command)
        assert "error" not in parenv(f"{command} {code}")
    assert "--network module:name" in parenv("export run --out policy.onnx")
    assert "Wrote" in parenv(f"export run --out policy.onnx --network '{own.__name__}:torso(6)'")
    actions = onnxruntime.InferenceSession("policy.onnx").run(None, {"obs": np.zeros((5, 3, 5))})[0]
    assert actions.shape == (5,)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--wrapper FrameStackObservation", "takes module:name"),
        ("--wrapper gymnasium.wrappers:FrameStackObservation", "stack_size"),
        ("--wrapper 'gymnasium.wrappers:TimeLimit(print(1))'", "literal values"),
        ("--preprocessing atari", "for ALE's games"),
        ("--policies red", "PATTERN=NAME"),
        ("--policies '*=red'", "needs a PettingZoo env"),
        ("--seed 499500000 --seeds 2", "lower --seed"),
        ("--preprocessing atari --wrapper gymnasium.wrappers:AtariPreprocessing", "add --preprocessing none"),
        ("--preprocessing atari --env-arg obs_type=rgb", "add --preprocessing none"),
        ("--seeds 0", "--seeds must be"),
    ],
)
def test_a_mistake_is_named_before_training(flags, message, parenv):
    assert message in parenv(f"train CartPole-v1 {SHORT} --steps 20 --out run {flags}")
    assert not Path("run").exists()


def test_evaluations_pick_the_best_checkpoint_and_numbered_ones_are_kept(parenv):
    flags = "--steps 1000 --eval-every 100 --keep-every 100 --greedy-envs 2"
    parenv(f"train CartPole-v1 {SHORT} --out run {flags} --eval-episodes 4 --env-arg max_episode_steps=60")
    logged = {record["steps"]: record.get("greedy_return") for record in read_metrics(Path("run/metrics.jsonl"))}
    kept = {int(path.stem.removeprefix("step-")): path for path in sorted(Path("run").glob("step-*"))}
    assert [steps // 100 for steps in kept] == list(range(1, 11))
    with make_vec("CartPole-v1", 2, "serial", max_episode_steps=60) as envs:
        scores = {steps: evaluate(load(path), envs, 4, seed=5 * 10**8).mean for steps, path in kept.items()}
    assert scores == {steps: score for steps, score in logged.items() if score is not None}
    best = max(reversed(scores), key=scores.get)
    torch.testing.assert_close(load("run/best.safetensors").state_dict(), load(kept[best]).state_dict())
    assert "Mean return" in parenv(f"eval {kept[best].as_posix()} --episodes 2")


def test_several_seeds_share_no_env_seed_and_are_drawn_as_one_curve(parenv, own):
    code = f"--wrapper {own.__name__}:Seeds --logger {own.__name__}:log"
    assert "parenv plot runs" in parenv(f"train CartPole-v1 {SHORT} --steps 200 --seeds 3 --out runs {code}")
    assert len(own.seeds) == len(set(own.seeds)) == 6
    assert own.records == [each for log in sorted(Path("runs").glob("*/metrics.jsonl")) for each in read_metrics(log)]
    assert "Wrote" in parenv("plot runs --out curves.svg")
    assert "runs (mean ± s.d. of 3)" in Path("curves.svg").read_text("utf-8")
    assert "seed-0" in parenv("eval runs")
    assert "already holds a run" in parenv(f"train CartPole-v1 {SHORT} --seeds 2 --out runs")


def test_a_mean_curve_interpolates_over_the_range_that_all_runs_cover():
    runs = [[{"steps": x, "y": y} for x, y in points] for points in ([(0, 0), (10, 10)], [(4, 6), (8, 6), (12, 14)])]
    x, mean, std = mean_curve(runs, "y", "steps")
    assert (x.tolist(), mean.tolist()) == ([4, 8, 10], [5, 7, 10])
    assert std == pytest.approx([2**0.5, 2**0.5, 0])


def test_a_run_against_a_frozen_policy_resumes_without_that_run_and_plays_head_to_head(parenv):
    env, policies = "mpe2.simple_tag_v4:parallel_env", "--policies 'adversary_*=predator' '*=prey'"
    parenv(f"train {env} {SHORT} --steps 50 --out first")
    parenv(f"train {env} {SHORT} --steps 50 --out second {policies} --frozen prey=first")
    prey = load("first").by_group()["agent"].state_dict()
    assert " wins, " in parenv(f"eval second --env {env} --episodes 2 --against first")
    shutil.rmtree("first")
    assert "Saved the run" in parenv(f"train {env} --resume second --steps 200")
    torch.testing.assert_close(load("second").part("prey").models[0].state_dict(), prey, rtol=0, atol=0)
    assert "\npredator: " in parenv(f"eval second --env {env} --episodes 2")
    assert " losses" in parenv(f"eval second --env {env} --episodes 2 --against random")
    assert "--policy NAME" in parenv("export second --out policy.onnx")
