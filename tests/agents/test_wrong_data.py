"""What would silently train a wrong policy either works or is refused, and whatever trains also loads."""

import enum
import itertools
import json
import os
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import matplotlib
import numpy as np
import psutil
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import parenv
from parenv.agents import (
    C51,
    GAIL,
    PPO,
    C51Config,
    Demonstrations,
    PPOConfig,
    Run,
    evaluate,
    from_dataset,
    load,
    record,
)
from parenv.cli import main
from parenv.envs import drive
from parenv.envs.scenes import recorded_drives
from parenv.tools.play import RandomPlayer
from tests.agents.runs.small import Scripted, quiet, scripted
from tests.envs.logs import scene, track, write
from tests.helpers import FAST_START, FORKED, needs_linux, start_script
from tests.toys import Counter, Sampler, returning

TINY = {
    "ppo": partial(PPO, config=PPOConfig(rollout_steps=8, hidden=(4,)), seed=0),
    "c51": partial(C51, config=C51Config(hidden=(4,), learning_starts=8, batch_size=4, replay_size=99), seed=0),
}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def keyed(order):
    parts = {"a": spaces.Box(0, 1, (1,)), "z": spaces.Box(10, 11, (1,))}
    space = spaces.Dict(outer=spaces.Dict([(key, parts[key]) for key in order]))
    return parenv.SerialVecEnv([partial(Sampler, space, spaces.Discrete(2))] * 2)


def test_demonstrations_are_paired_with_the_envs_observations_by_key():
    record(RandomPlayer(envs := keyed("az"), 0), envs, 4).save("demos")
    agent = GAIL(keyed("za"), "demos", seed=0)
    agent.clone(1)
    means = [part.moments.mean.item() for part in agent.policy.models[0].encoder.parts]
    assert means == pytest.approx([10.5, 0.5], abs=0.5)


def test_a_run_is_not_resumed_on_keys_in_another_order():
    Run(TINY["ppo"](keyed("az")), quiet(steps=1), "run").train()
    with pytest.raises(ValueError, match=r"keys in the order \['a', 'z'\], but this env has \['z', 'a'\]"):
        Run.reopen(TINY["ppo"](keyed("za")), "run")


def test_data_from_other_sensors_of_the_same_width_is_refused():
    folder = write(Path("scenes"), scene(track(0, 0, 9)))
    from_dataset(recorded_drives(folder, beams=(4, 2, 2))).save("demos")
    GAIL(drive.make(scenes=folder, num_worlds=1, beams=(4, 2, 2)), "demos")
    with pytest.raises(ValueError, match=r"beams=\(4, 2, 2\).*the env has beams=\(2, 4, 2\)"):
        GAIL(drive.make(scenes=folder, num_worlds=1, beams=(2, 4, 2)), "demos")
    Run(TINY["ppo"](drive.make(num_worlds=1, beams=(8, 4, 4))), quiet(steps=1), "run").train()
    with pytest.raises(SystemExit, match=r"beams=\(8, 4, 4\).*this env has beams=\(4, 8, 4\)"):
        main(["eval", "run", "--env", "drive", "--env-arg", "beams=(4, 8, 4)"])


@pytest.mark.parametrize("kind", TINY)
@pytest.mark.parametrize(
    ("backend", "meddle"),
    [
        (parenv.SerialVecEnv, lambda agent: evaluate(agent, agent.envs, 2)),
        (parenv.SerialVecEnv, lambda agent: agent.envs.step([0, 0])),
        (parenv.SerialVecEnv, lambda agent: TINY["ppo"](agent.envs).learn(steps=1)),
        (SyncVectorEnv, lambda agent: record(agent, agent.envs, 2)),
    ],
)
def test_using_the_training_envs_between_updates_is_an_error_and_the_run_goes_on_afterwards(kind, backend, meddle):
    agent = TINY[kind](backend([partial(Counter, length=5)] * 2))
    with pytest.raises(RuntimeError, match="evaluate, record and play in other envs"):
        Run(agent, quiet(steps=2000), "run", on_update=lambda _: meddle(agent)).train()
    (run := Run.reopen(agent, "run")).train()
    assert set(run.statistics.returns) == {5}


def test_an_assigned_config_takes_effect_and_is_saved_or_else_is_refused():
    agent = scripted()
    agent.config = replace(agent.config, learning_rate=0.0)
    before = [each.clone() for each in agent.policy.parameters()]
    agent.learn(steps=9)
    assert all(map(torch.equal, before, agent.policy.parameters()))
    assert load(agent.policy.save("saved")).config.learning_rate == 0
    with pytest.raises(ValueError, match="rollout_steps is read when the agent is made"):
        agent.config = replace(agent.config, rollout_steps=99)
    with pytest.raises(AttributeError, match="envs cannot be replaced"):
        agent.envs = parenv.SerialVecEnv([Scripted])


class OneLegalMove(Counter):
    action_space = spaces.Discrete(4)

    def action_masks(self):
        return [action == (self.steps + self.resets) % 4 for action in range(4)]

    def step(self, action):
        assert self.action_masks()[action], "an illegal move"
        return super().step(action)


@pytest.mark.parametrize("kind", TINY)
@pytest.mark.parametrize("backend", [FORKED, SyncVectorEnv, partial(AsyncVectorEnv, context=FAST_START)])
def test_agents_obey_an_envs_action_masks_method(kind, backend):
    envs = backend([lambda: gymnasium.wrappers.TimeLimit(OneLegalMove(), 5)] * 2)
    agent = TINY[kind](envs)
    assert agent.learn(steps=60).mean_return == evaluate(agent, envs, 4).mean == 5
    envs.close()


def test_a_vector_env_whose_spec_is_not_gymnasiums_trains_in_a_run():
    envs = SyncVectorEnv([Scripted])
    envs.spec = SimpleNamespace(config={})
    assert Run(PPO(envs), quiet(steps=1), "run").train().episodes


class Key(enum.Enum):
    LEVEL = 1


@pytest.mark.parametrize("key", [(0, ("x", 1)), np.int64(3), 1.5, None])
def test_any_plain_key_of_a_space_or_an_info_survives_saving(key):
    hook = returning(4, {key: 1.0, Key.LEVEL: 2.0, b"raw": 3.0})
    env_fns = [partial(Counter, hook, 2, spaces.Dict([(key, spaces.Discrete(3))]))]
    Run(TINY["ppo"](parenv.SerialVecEnv(env_fns)), quiet(steps=1), "run").train()
    run = Run.reopen(TINY["ppo"](envs := parenv.SerialVecEnv(env_fns)), "run")
    assert run.statistics.mean_infos == {key: 1, "Key.LEVEL": 2, "b'raw'": 3}
    demos = Demonstrations.load(record(load("run"), envs, 1).save("demos"))
    assert list(demos.groups["agent"].observations) == [key]


def test_a_key_that_no_file_can_hold_is_refused_before_training():
    envs = parenv.SerialVecEnv([partial(Counter, space=spaces.Dict([(Key.LEVEL, spaces.Discrete(3))]))])
    with pytest.raises(ValueError, match=r"the key <Key\.LEVEL: 1> cannot be saved"):
        Run(TINY["ppo"](envs), quiet(steps=99), "run").train()
    assert envs.get_attr("steps") == (0,)


@pytest.mark.parametrize("kind", ["policy", "demonstrations"])
def test_no_changed_byte_of_a_file_goes_unseen(kind):
    agent = scripted()
    path = agent.policy.save(".") if kind == "policy" else record(agent, agent.envs, 1).save("demos")
    good = path.read_bytes()
    retyped = good.replace(b'"F32"', b'"I32"', 1), good.replace(b'"shape":[4,1]', b'"shape":[1,4]', 1)
    flipped = (good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in range(len(good)))
    for damaged in set(itertools.chain(retyped, flipped)) - {good}:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"checksum|damaged"):
            (load if kind == "policy" else Demonstrations.load)(path)


def test_names_in_a_plot_stay_text():
    names = ["_a $x$", r"bid_$5_\$10"]
    for name in names:
        os.mkdir(name)
        Path(name, "metrics.jsonl").write_text(json.dumps({"steps": 1, "env/$ in, $ out": 1}) + "\n")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        main(["plot", *names, "--metric", "env/$ in, $ out", "--out", "a.svg"])
    assert all(f">{text}<" in Path("a.svg").read_text() for text in [*names, "env/$ in, $ out"])


class Wanderer(Scripted):
    def __init__(self):
        super().__init__()
        os.makedirs("deeper", exist_ok=True)
        os.chdir("deeper")


def test_a_run_stays_in_its_folder_when_a_callback_changes_the_working_one(tmp_path):
    run = Run(scripted(), quiet(steps=9), "run", on_update=lambda _: Wanderer())
    assert run.path == Path("run")
    run.train()
    assert load(run.path).names == ["agent"]
    assert [path.parent for path in tmp_path.rglob("latest.safetensors")] == [tmp_path / "run"]


def test_the_commands_paths_keep_their_meaning_when_an_env_changes_the_working_folder(tmp_path):
    env = f"{__name__}:Wanderer"
    train = f"train {env} --backend serial --num-envs 1 --display none"
    for words in (f"{train} --steps 9 --out run", f"{train} --steps 99 --resume run", f"record run {env} --out demos"):
        os.chdir(tmp_path)
        main(words.split())
    assert {path.name for path in tmp_path.iterdir()} == {"deeper", "run", "demos"}
    assert not [path for path in (tmp_path / "deeper").rglob("*") if path.is_file()]


@needs_linux
def test_a_suspension_is_not_charged_to_the_budget_and_a_slow_env_is(tmp_path):
    source = """
        import time, parenv
        from parenv.agents import PPO, PPOConfig
        from tests.toys import Counter, at_step
        def work():
            time.sleep(1.5)
            print("working", flush=True)
            input()
        envs = parenv.SerialVecEnv([lambda: Counter(at_step(5, work))])
        for progress in PPO(envs, PPOConfig(rollout_steps=4)).train(steps=8):
            start, spent, took = time.monotonic(), progress.seconds - globals().get("spent", 0), globals().get("start")
        print(spent, start - took)
    """
    with start_script(tmp_path, source, stdin=-1) as script:
        assert script.stdout.readline() == "working\n"
        (process := psutil.Process(script.pid)).suspend()
        time.sleep(3)
        process.resume()
        spent, wall = map(float, script.communicate("\n", timeout=60)[0].split())
    assert 1.4 < spent < wall - 2


def test_the_statistics_keep_only_the_info_keys_of_their_window():
    levels = itertools.count()
    hook = lambda env, result: (*result[:4], {f"level {next(levels)}": 1.0})  # noqa: E731
    agent = TINY["ppo"](parenv.SerialVecEnv([partial(Counter, hook, 1)] * 2))
    (run := Run(agent, quiet(steps=60, window=3), "run")).train()
    last = next(levels) - 1
    assert list(run.statistics.infos) == [f"level {level}" for level in (last - 2, last - 1, last)]
    np.testing.assert_array_equal(list(run.statistics.infos.values()), np.where(np.eye(3), 1, np.nan))


@pytest.mark.parametrize("kind", TINY)
def test_huge_observations_are_named_and_the_learning_rate_is_not_blamed(kind):
    envs = parenv.SerialVecEnv([partial(Counter, returning(0, np.array([1, -1e30], np.float32)))])
    with pytest.raises(FloatingPointError, match=r"an observation of size 1e\+30.*scale or clip"):
        TINY[kind](envs).learn(steps=99)


@pytest.mark.parametrize("kind", TINY)
@pytest.mark.filterwarnings("ignore:Initializing zero-element")
def test_observations_of_width_zero_train(kind):
    envs = parenv.SerialVecEnv([partial(Counter, length=2, space=spaces.Box(0, 1, (0,)))])
    assert TINY[kind](envs).learn(steps=30).mean_return == 2


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        ({"space": spaces.Dict()}, {}, "has no parts"),
        ({"space": spaces.Discrete(10**9)}, {}, "1,000,000,000 categories"),
        ({"hook": returning(1, 1e18)}, {}, r"a reward of size 1e\+18"),
        ({}, {"hidden": (10**12,)}, "to 1,000,000,000,000 outputs"),
        ({}, {"rollout_steps": 10**12}, "lower rollout_steps"),
        ({}, {"entropy_weight": float("inf")}, "entropy_weight must be a number"),
    ],
)
def test_an_absurd_value_is_named(options, settings, message):
    with pytest.raises((ValueError, MemoryError, FloatingPointError), match=message):
        PPO(parenv.SerialVecEnv([partial(Counter, **options)]), PPOConfig(**settings)).learn(steps=99)
