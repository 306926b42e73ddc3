"""`parenv train`."""

import json
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
import torch

from parenv.agents import C51Config, GAILConfig, PPOConfig, RunConfig, load
from tests.agents.runs.small import logged
from tests.helpers import ROOT, eventually, run_script

TINY = "2048 --num-envs 4 --hidden 8"
TOML = """# A comment
env = "2048"
num_envs = 4
steps = 100
hidden = [8]
learning_rate = 0.002
replay_size = 1000000
agent = "c51"
dueling = false

[env_args]
max_episode_steps = 1000
"""


def settings(run):
    return json.loads(Path(run, "settings.json").read_text())


def test_help_imports_neither_torch_nor_numba(tmp_path):
    source = """
        import contextlib, parenv.cli
        with contextlib.suppress(SystemExit):
            parenv.cli.main(["--help"])
        print("torch" in sys.modules, "numba" in sys.modules)
    """
    assert re.search(r"(?s)train.*eval.*play.*plot.*\nFalse False\n", run_script(tmp_path, source))


@pytest.mark.parametrize("kind", [PPOConfig, C51Config, GAILConfig])
def test_every_setting_is_a_flag_with_help(parenv, kind, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    text = re.sub(r"\x1b\[[\d;]*m|[│\n]", " ", parenv(f"train --agent {kind.AGENT.lower()} --help"))
    for field in (*fields(kind), *fields(RunConfig)):
        flag = field.name.replace("_", "-")
        assert re.search(rf"--{flag}(, --no-{flag}| \S+( \[INT ...\]+)?) +[^ (][^(]{{5}}", text), flag


def test_bundled_envs_are_tuned_others_suit_their_spaces_and_flags_outrank_both(parenv):
    assert "parenv eval a" in parenv(
        "train flappy --agent c51 --env-arg obs-type=pixels --replay-size 1e4 --steps 1 --out a"
    )
    assert load("a").config == C51Config.tuned("parenv/FlappyBird-v0 from pixels", replay_size=10_000)
    assert settings("a")["job"]["num_envs"] == 128
    parenv("train Pendulum-v1 --backend serial --num-envs 2 --steps 1 --no-anneal --epochs=2 --out b")
    assert load("b").config == PPOConfig(entropy_weight=0.0, anneal=False, epochs=2)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("1000000", "1e6").replace("1000\n", "1e3\n").replace("100\n", "1E2\n").encode(),
        lambda text: text.replace("_", "-").replace("1000000", "1_000_000").replace('"2048"', "2048").encode(),
    ],
)
def test_a_settings_file_as_people_save_it_gives_the_run_that_its_flags_do(parenv, saved):
    Path("run.toml").write_bytes(saved(TOML))
    parenv("train --settings run.toml --learning-starts 20 --train-every 20 --out file")
    flags = "--steps 100 --learning-rate 2e-3 --replay-size 1_000_000 --agent c51 --no-dueling --learning-starts 20"
    parenv(f"train {TINY} {flags} --train-every 20 --env-arg max_episode_steps=1e3 --out flags")
    assert Path("file/settings.json").read_text() == Path("flags/settings.json").read_text()
    torch.testing.assert_close(load("file").state_dict(), load("flags").state_dict(), rtol=0, atol=0)


def test_a_flag_outranks_the_file(parenv):
    Path("run.toml").write_text(TOML)
    parenv("train --settings run.toml --dueling --steps 1 --env-arg score_features=true --out run")
    assert (load("run").config.dueling, settings("run")["run"]["steps"]) == (True, 1)
    assert settings("run")["job"]["env_args"] == ["max_episode_steps=1000", "score_features=True"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lerning-rate = 1", "unknown key 'lerning_rate'; did you mean 'learning_rate'"),
        ("[ppo]\nclip = 0.1", "put each setting at the top"),
        ("epochs = 2.5", "epochs in run.toml must be a whole number, not 2.5"),
        ("gamma = true", "must be a number"),
        ('net = "lstm"', 'must be one of "auto", "mlp"'),
        ("agent = c51", r"not valid TOML.*line 1"),
        ("num-envs = 1\nnum_envs = 2", "sets num_envs twice"),
    ],
)
def test_a_mistake_in_the_file_is_named(parenv, text, message):
    Path("run.toml").write_text(text)
    assert re.search(f"^error: .*{message}", parenv("train 2048 --settings run.toml"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian 2048", "did you mean 'train'"),
        ("train", "name an env"),
        ("train flapy", "did you mean 'flappy'"),
        ("train cartpole-v1", "did you mean 'CartPole-v1'"),
        ("train 2048 --lerning-rate 1", "did you mean '--learning-rate'"),
        ("train 2048 --lr 1", "did you mean '--learning-rate'"),
        ("train 2048 --hidden 1e13", "10,000,000,000,000 outputs takes .*; use narrower hidden layers"),
        ("train 2048 --atoms 3", "ppo has no setting atoms, which is c51's"),
        ("train 2048 --agent dqn", "must be one of .*'c51', .*'gail', .*'ppo'.* or module:Class"),
        ("train 2048 --agent gail", "GAIL needs --demos"),
        ("train 2048 --gamma 2", "gamma must be a number from 0 to 1"),
        ("train 2048 --epochs 1.5", "not a whole number"),
        ("train flappy --env-arg gapp=3", "did you mean 'gap'"),
        ("train CartPole-v1 --backend serial --env-arg render_mod=x", "did you mean 'render_mode'"),
        ("train Pendulum-v1 --backend serial --agent c51", "C51 needs discrete actions"),
        ("train 2048 --settings nothing.toml", "cannot read the settings in nothing.toml"),
        ("train --resume nowhere", "there is no run at nowhere"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_no_folder(parenv, line, message):
    assert re.search(f"(?s)^error: .*{message}", parenv(line))
    assert not list(Path().iterdir())


def test_gail_resumes_without_its_demonstrations_file(parenv):
    parenv(f"train {TINY} --steps 1 --env-arg max_episode_steps=9 --out teacher")
    assert "2 episodes, 18 transitions" in parenv("record teacher --episodes 2 --out demos")
    parenv(f"train {TINY} --agent gail --demos demos --clone-updates 2 --steps 100 --out run")
    Path("demos").unlink()
    assert "has spent its budget" in parenv("train --resume run")
    assert "expert_accuracy" in parenv("train --resume run --steps 200")
    assert "seed=0, which cannot change to 1" in parenv("train --resume run --steps 300 --seed 1")
    assert "cannot change to 'flappy'" in parenv("train flappy --resume teacher --steps 300")
    assert "already holds a run" in parenv(f"train {TINY} --out run")


def test_a_run_folder_never_imports_the_code_that_it_names(parenv):
    source = "import pathlib; pathlib.Path('imported').touch()\nfrom tests.agents.runs.small import Scripted"
    Path("my_own_env.py").write_text(source)
    parenv("train my_own_env:Scripted --backend serial --num-envs 1 --steps 1 --out run")
    Path("imported").unlink()
    del sys.modules["my_own_env"]
    assert "parenv train my_own_env:Scripted --resume run" in parenv("train --resume run")
    for command in ("eval run", "play run", "record run --out demos"):
        assert "names code to import" in parenv(command)
    assert not Path("imported").exists()
    assert "finished" in parenv("train my_own_env:Scripted --resume run --steps 100")
    assert "3 episodes: 2.00" in parenv("eval run --env my_own_env:Scripted --episodes 3")


def test_a_run_that_was_killed_before_its_first_checkpoint_starts_over(parenv):
    parenv(f"train {TINY} --steps 100 --out whole")
    Path("run").mkdir()
    shutil.copy("whole/settings.json", "run")
    parenv("train --resume run")
    torch.testing.assert_close(load("run").state_dict(), load("whole").state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["ppo-run-v1", "c51-run-v1", "gail-run-v1", "c51-run-v2", "ppo-run-v3", "ppo-run-v4"])
def test_a_run_of_every_format_version_resumes(parenv, name):
    shutil.copytree(ROOT / "tests/fixtures" / name, "run")
    earlier = logged("run")
    assert "Saved the run" in parenv("train --resume run --steps 400")
    assert logged("run")[: len(earlier)] == earlier
    assert earlier[-1]["steps"] < logged("run")[len(earlier)]["steps"] < 400
    assert "Mean return of 2 episodes" in parenv("eval run --episodes 2")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_run_and_says_how_to_go_on(parenv, number):
    command = [sys.executable, "-m", "parenv", "train", "CartPole-v1", "--num-envs", "2", "--out", "run"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert eventually(Path("run/policy.safetensors").exists, 60)
            process.stdout.readline(), process.stdout.readline()
            process.send_signal(number)
            out, err = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, err) == (128 + number, "")
    assert out.endswith("To go on: parenv train --resume run\n")
    steps = logged("run")[-1]["steps"]
    assert f"at {steps:,} steps" in parenv(f"train --resume run --steps {steps} --backend serial")
