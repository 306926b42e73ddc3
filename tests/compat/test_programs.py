"""The release's examples and manual samples run unchanged against today's library."""

import ast
import json
import os
import re
import zipfile
from pathlib import Path

import pytest

from parenv.agents import load
from scripts.snapshot_release import SNAPSHOT, manual_samples, run_program
from tests.helpers import HAS_METADRIVE, ROOT, run_script

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
NO_METADRIVE = "needs `python -m parenv.envs.metadrive.install`"
needs_metadrive = pytest.mark.skipif(not HAS_METADRIVE, reason=NO_METADRIVE)

PROGRAMS = zipfile.Path(SNAPSHOT / "programs.zip")
SAMPLES = json.loads((PROGRAMS / "manual.json").read_text("utf-8"))


def run_released_example(command):
    name = command.split()[0]
    Path(name).write_bytes((PROGRAMS / "examples" / name).read_bytes())
    return run_program(command, Path.cwd())


def test_the_vector_loop_balances_its_poles():
    assert "mean return 500" in run_released_example("vector_loop.py")


@pytest.mark.parametrize(
    ("command", "report", "pictures"),
    [
        ("train_2048.py --num-envs 8 --eval-games 2", "Mean greedy score of 2 games", []),
        (
            "train_2048.py --agent c51 --score-features --shaped-reward --num-envs 8 --eval-games 2",
            "Mean greedy score of 2 games",
            [],
        ),
        (
            "train_2048.py --agent gail --net mlp --clone-updates 2 --num-envs 32 --eval-games 2",
            "Imitating .*Mean greedy score of 2 games",
            [],
        ),
        (
            "train_flappy.py --obs-type pixels --preset classic --eval-games 1 --max-pipes 1",
            "Mean pipes of 1 greedy games",
            ["flappy.gif", "distributions.png"],
        ),
        (
            "train_flappy.py --agent gail --clone-updates 2 --frame-skip 2 --num-envs 8 --eval-games 1 --max-pipes 1",
            "Imitating .*Mean pipes of 1 greedy games",
            ["flappy.gif"],
        ),
        (
            "train_pettingzoo.py --env mpe2.simple_adversary_v3:parallel_env --central-critic --num-worlds 1 "
            "--eval-episodes 1",
            "Trained agents' mean return: .*Random agents' mean return: .* adversary ",
            [],
        ),
        (
            "train_pettingzoo.py --env pettingzoo.classic.connect_four_v3:env --first-ready --num-worlds 2 "
            "--eval-episodes 2",
            r"Against a random player: won \d+",
            [],
        ),
        pytest.param(
            "train_metadrive.py --sim drive --fine-tune-minutes 0.001 --map intersection --num-agents 1 --num-worlds 1 "
            "--eval-cars 1",
            r"batched simulator: \d+ cars.*with no fine-tuning: \d+ cars.*after fine-tuning: \d+ cars",
            ["cars.gif"],
            marks=needs_metadrive,
        ),
        pytest.param(
            "train_metadrive.py --agent gail --num-worlds 1 --clone-updates 2 --demo-scenes 1 --test-scenes 1",
            r"constant velocity: \d+ cars.*behaviour cloning: \d+ cars.*GAIL: \d+ cars",
            ["cars.gif"],
            marks=needs_metadrive,
        ),
        pytest.param(
            "train_metadrive.py --agent c51 --map S --num-agents 1 --num-worlds 1 --eval-cars 1",
            r"in MetaDrive's fast path: \d+ cars",
            ["cars.gif"],
            marks=needs_metadrive,
        ),
    ],
    ids=[
        *("2048-ppo", "2048-c51", "2048-gail", "flappy-c51", "flappy-gail"),
        *("pettingzoo-parallel", "pettingzoo-turns", "drive-fine-tuned", "metadrive-gail", "metadrive-c51"),
    ],
)
def test_a_released_example_trains_reports_and_saves_a_policy(command, report, pictures):
    output = run_released_example(f"{command} --steps 50 --out run")
    assert re.search(report, output, re.DOTALL), output
    assert [name for name in pictures if not Path("run", name).exists()] == []
    assert load("run").state_dict()


def code_of(blocks):
    """Return a page's syntax tree as text, which leaves out comments and layout."""
    return ast.dump(ast.parse("\n".join(blocks)))


@pytest.mark.parametrize("page", SAMPLES)
def test_a_released_pages_code_runs(page, tmp_path):
    blocks = SAMPLES[page]
    if code_of(blocks) in [code_of(current[: len(blocks)]) for current in manual_samples(ROOT).values()]:
        pytest.skip("today's manual has the same code, which tests/test_examples.py runs")
    if "parenv.envs.metadrive" in "".join(blocks) and not HAS_METADRIVE:
        pytest.skip(NO_METADRIVE)
    environment = os.environ | {"PYTHONWARNINGS": "ignore::DeprecationWarning"}
    assert run_script(tmp_path, "\n".join([*blocks, "print('finished')"]), env=environment).endswith("finished\n")
