"""The examples and the docs' code, run as a user would run them."""

import ast
import importlib
import json
import re
import runpy
import shlex
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import tyro
from PIL import Image

from parenv.agents import Run, evaluate, load, record_video
from parenv.cli import main
from parenv.console import plain_errors
from parenv.envs.scenes import write_crossroads
from scripts.snapshot_release import run_program
from tests.helpers import HAS_METADRIVE, ROOT, run_script

needs_metadrive = pytest.mark.skipif(not HAS_METADRIVE, reason="needs `python -m parenv.envs.metadrive.install`")


def run_example(name, *flags, cwd):
    return subprocess.run([sys.executable, ROOT / "examples" / name, *flags], cwd=cwd, capture_output=True, text=True)


PUBLIC_ENVS = ("drive", "flappy", "game2048", "games", "metadrive", "scenes")
PUBLIC_MODULES = {"parenv", "parenv.agents", *(f"parenv.envs.{name}" for name in PUBLIC_ENVS)}


def private_names(source):
    """Return what `source` imports from parenv, or reads as `parenv.name`, that no public module has in `__all__`."""
    used = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            used += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            used += [alias.name for alias in node.names]
        elif isinstance(node, ast.Attribute):
            used.append(ast.unparse(node))
    public = {*PUBLIC_MODULES, "parenv.envs"}
    for module in PUBLIC_MODULES:
        public |= {f"{module}.{name}" for name in getattr(importlib.import_module(module), "__all__", ())}
    return [name for name in used if name.startswith("parenv.") and name not in public]


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_uses_only_exported_names(example):
    assert private_names(example.read_text("utf-8")) == []


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("from parenv.agents import PPO, require_extra", "parenv.agents.require_extra"),
        ("from parenv.agents.script import train", "parenv.agents.script.train"),
        ("import parenv.console", "parenv.console"),
        ("import parenv; parenv.options", "parenv.options"),
    ],
)
def test_a_name_that_is_not_exported_is_found(source, name):
    assert private_names(source) == [name]


def test_importing_the_agents_needs_no_library_for_plots_videos_or_flags(tmp_path):
    script = "import sys; sys.modules.update(matplotlib=None, PIL=None, tyro=None); import parenv.agents; print('ok')"
    assert run_script(tmp_path, script) == "ok\n"


def test_the_vector_loop_balances_its_poles(tmp_path):
    assert "mean return 500" in run_example("vector_loop.py", cwd=tmp_path).stdout


def test_the_wandb_example_logs_every_record_offline(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    assert run_example("log_to_wandb.py", "--steps", "5000", "--out", "run", cwd=tmp_path).returncode == 0
    (log,) = (tmp_path / "run" / "wandb").glob("offline-run-*/*.wandb")
    records = [json.loads(line) for line in (tmp_path / "run" / "metrics.jsonl").read_text().splitlines()]
    assert [str(record["mean_return"]).encode() in log.read_bytes() for record in records] == [True] * 3


def test_2048_trains_evaluates_saves_plays_and_never_overwrites(tmp_path):
    flags = shlex.split("--steps 2e3 --num-envs 32 --eval-games 20 --net transformer --score-features --out run")
    done = run_example("train_2048.py", *flags, cwd=tmp_path)
    assert re.search(r"(?s)100%.*demonstration game.*score [\d,]+.*Mean greedy score of 20 games", done.stdout), done
    assert load(tmp_path / "run").act({"board": np.zeros((3, 4, 4)), "features": np.zeros((3, 2))}).shape == (3,)
    again = run_example("train_2048.py", *flags, cwd=tmp_path)
    assert again.returncode == 1
    assert again.stderr == "error: run already holds a run; choose another folder, or resume that one\n"


@pytest.mark.parametrize(
    ("flags", "report"),
    [
        ("--env mpe2.simple_adversary_v3:parallel_env --central-critic", r"Random agents' mean return: .* adversary "),
        ("--env pettingzoo.classic.connect_four_v3:env --first-ready", r"Against a random player: won \d+"),
    ],
)
def test_pettingzoo_trains_and_is_compared_with_random_play(flags, report, tmp_path):
    done = run_example(
        "train_pettingzoo.py", *f"{flags} --steps 100 --num-worlds 4 --eval-episodes 4".split(), cwd=tmp_path
    )
    assert re.search(report, done.stdout), done
    assert len(list(tmp_path.glob("runs/*/policy.safetensors"))) == 1


def test_pettingzoo_reports_a_factory_that_cannot_be_called_in_one_line(tmp_path):
    done = run_example("train_pettingzoo.py", "--env", "json:dumps", "--num-worlds", "1", cwd=tmp_path)
    assert re.fullmatch(r"error: json:dumps cannot be made: .*\n", done.stderr), done


def test_ctrl_c_goes_on_to_the_evaluation_and_leaves_a_run_for_the_command(tmp_path, monkeypatch):
    def interrupted_update(run, update=Run._update):
        update(run)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patches:
        patches.setattr(Run, "_update", interrupted_update)
        out = run_program("examples/train_2048.py --net mlp --num-envs 8 --eval-games 2 --out run")
    assert re.search(r"(?s)parenv train --resume run.*Mean greedy score of 2 games", out), out
    assert main(["train", "--resume", "run", "--steps", "300"]) == 0
    assert main(["eval", "run", "--episodes", "2"]) == 0


def test_flappys_classic_preset_is_one_game_with_an_update_on_every_step(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_program("examples/train_flappy.py --preset classic --frame-skip 2 --steps 10 --eval-games 1 --out run")
    config = load("run").config
    assert (config.train_every, config.batch_size, config.replay_size) == (1, 64, 20_000)
    assert config.gamma == pytest.approx(0.99**2)
    assert json.loads((tmp_path / "run/settings.json").read_text())["job"]["num_envs"] == 1
    assert main(["train", "--resume", "run", "--steps", "20"]) == 0


def test_2048_trains_with_c51(tmp_path):
    done = run_example("train_2048.py", *shlex.split("--agent c51 --steps 4e3 --eval-games 20 --out run"), cwd=tmp_path)
    assert "Mean greedy score of 20 games" in done.stdout, done
    assert load(tmp_path / "run").return_distributions(np.zeros((1, 4, 4)))[1].shape == (1, 4, 8)


def test_2048_imitates_a_teacher_of_its_own(tmp_path):
    flags = "--agent gail --clone-updates 10 --num-envs 32 --steps 1e3 --eval-games 20"
    done = run_example("train_2048.py", *flags.split(), cwd=tmp_path)
    assert re.search(r"(?s)Imitating .*expert_accuracy.*Mean greedy score of 20 games", done.stdout), done


@pytest.mark.parametrize(
    ("flags", "pictures"),
    [
        ("--obs-type pixels --preset classic --steps 2020", ["distributions.png", "flappy.gif"]),
        ("--agent ppo --frame-skip 2 --steps 1000", ["flappy.gif"]),
        ("--agent gail --clone-updates 10 --num-envs 16 --steps 2100", ["flappy.gif"]),
    ],
)
def test_flappy_trains_is_evaluated_and_is_drawn(flags, pictures, tmp_path):
    done = run_example("train_flappy.py", *f"{flags} --eval-games 4 --out run".split(), cwd=tmp_path)
    assert "Mean pipes of 4 greedy games" in done.stdout, done
    assert {path.name for path in tmp_path.glob("run/*.[pg][ni][gf]")} == {"curve.png", *pictures}
    with Image.open(tmp_path / "run/flappy.gif") as video:
        assert (video.size, video.n_frames > 10) == ((288, 512), True)


@pytest.fixture
def drive(tmp_path, monkeypatch, capsys):
    """Run the MetaDrive example in this process, and return its output. Its videos are cut short, as play can be."""
    example = runpy.run_path(ROOT / "examples/train_metadrive.py")
    monkeypatch.chdir(tmp_path)

    def short_video(*args, **options):
        return record_video(*args, **options | {"max_steps": 6})

    def run(flags, max_steps=None, **stand_ins):
        stand_ins = {"evaluate": partial(evaluate, max_steps=max_steps), "record_video": short_video, **stand_ins}
        assert stand_ins.keys() <= example["main"].__globals__.keys()
        example["main"].__globals__.update(stand_ins)
        example["main"](tyro.cli(example["Flags"], args=flags.split()))
        return capsys.readouterr().out

    return run


@needs_metadrive
def test_metadrive_trains_reports_its_endings_and_records_a_video(drive, tmp_path):
    out = drive("--map parking_lot --num-agents 3 --num-worlds 1 --steps 300 --eval-cars 1 --out run")
    rates = re.search(r"success ([\d.]+)%, crash ([\d.]+)%, out of road ([\d.]+)%, time-out ([\d.]+)%", out)
    assert sum(map(float, rates.groups())) == pytest.approx(100, abs=0.2)
    with Image.open(tmp_path / "run/cars.gif") as video:
        assert video.n_frames > 1


@needs_metadrive
def test_by_default_it_trains_in_the_batched_simulator_and_is_recorded_in_metadrive(drive, tmp_path):
    out = drive("--num-agents 2 --eval-cars 1 --out run", max_steps=5, AUTO_MINUTES=0.001)
    assert re.search(r"(?s)It trains in parenv's batched simulator.*in MetaDrive's fast path.*metadrive.gif", out), out
    settings = json.loads((tmp_path / "run/settings.json").read_text())
    assert (settings["job"]["env"], settings["run"]["minutes"]) == ("drive", 0.001)


@needs_metadrive
def test_metadrive_trains_with_c51(drive, tmp_path):
    with pytest.raises(ValueError, match="use --agent gail or --agent ppo"):
        drive("--agent c51 --scenes .")
    # Evaluation is the same for every agent.
    drive("--agent c51 --map S --num-agents 8 --num-worlds 1 --steps 2100 --out run", report=lambda *_: None)
    assert load(tmp_path / "run").config.v_min == -20


@needs_metadrive
def test_metadrive_makes_up_scenes_for_gail_and_compares_it_with_both_baselines(drive, tmp_path):
    out = drive("--agent gail --num-worlds 1 --clone-updates 10 --demo-scenes 2 --test-scenes 1 --steps 100 --out run")
    assert re.search(
        r"the logs \| constant velocity \| behaviour cloning \| +GAIL \|\n.*\n\| cars .*\n\| goals", out
    ), out
    assert (tmp_path / "run/cars.gif").exists()


@needs_metadrive
def test_the_batched_simulator_is_evaluated_in_both_and_fine_tuned(drive, tmp_path):
    small = "--map intersection --num-agents 2 --num-worlds 1 --steps 100 --eval-cars 1 --out ."
    out = drive(f"--sim drive --fine-tune-minutes 0.001 {small}", max_steps=5)
    assert re.findall(r"On unseen seeds, in (.*): \d+ cars, success", out) == [
        "the batched simulator",
        "MetaDrive's fast path, with no fine-tuning",
        "MetaDrive's fast path, after fine-tuning",
    ]
    first, tuned = load(tmp_path), load(tmp_path / "fine-tuned")
    assert tuned.config.learning_rate == pytest.approx(first.config.learning_rate / 10)
    assert "success_reward=6.0" in (tmp_path / "fine-tuned/settings.json").read_text()
    seen = np.full((1, 91), 0.5, np.float32)
    assert 0 < np.abs(tuned.act(seen) - first.act(seen)).max() < 0.1
    assert main(["eval", str(tmp_path), "--env", "metadrive", "--episodes", "1", "--max-steps", "5"]) == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--agent gail --map intersection", "--map has no effect in scenes, where GAIL drives unless it has --demos"),
        ("--sim drive --env-reward-weight 5", "--env-reward-weight has no effect without --agent gail"),
        ("--sim drive --map own.npz --fine-tune-minutes 1", "no effect on a map file"),
        ("--map own.npz", "a file from `python -m parenv.envs.drive`"),
        ("--sim drive --scenes logs --test-scenes 1", "00001.pkl is missing"),
    ],
)
def test_metadrive_finds_a_mistake_before_it_trains(flags, message, tmp_path):
    next(write_crossroads(tmp_path / "logs", 2).glob("*1.pkl")).unlink()
    assert message in run_example("train_metadrive.py", *flags.split(), cwd=tmp_path).stderr
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("flags", ["", "--agent gail"])
def test_without_metadrive_one_line_names_the_install_command_and_the_other_simulator(
    flags, drive, tmp_path, monkeypatch, capsys
):
    monkeypatch.setitem(sys.modules, "metadrive", None)
    with pytest.raises(SystemExit) as stopped, plain_errors():
        drive(flags)
    assert re.fullmatch(r"error: .*`python -m parenv.envs.metadrive.install`.* --sim drive .*", stopped.value.code)
    assert capsys.readouterr().out == ""
    assert not list(tmp_path.iterdir())


def test_without_metadrive_the_batched_simulator_trains_evaluates_and_records(drive, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "metadrive", None)
    out = drive("--sim drive --num-agents 2 --num-worlds 1 --steps 100 --eval-cars 1 --out run", max_steps=5)
    assert re.search(r"(?s)in the batched simulator: \d+ cars.*MetaDrive is not installed", out), out
    assert (tmp_path / "run/cars.gif").exists()


MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = [page for page in MANUAL if "```python" in page.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs(page, tmp_path):
    if page.name == "metadrive.md" and not HAS_METADRIVE:
        pytest.skip("needs `python -m parenv.envs.metadrive.install`")
    blocks = re.findall(r"(?s)```python\n(.*?)```", page.read_text())
    assert run_script(tmp_path, "\n".join([*blocks, "print('finished')"])).endswith("finished\n")
