"""The examples and the docs' code, run as a user would run them."""

import re
import shlex
import subprocess
import sys

import numpy as np
import pytest

from parenv.agents import load
from tests.helpers import ROOT, run_script


def run_example(name, *flags, cwd):
    return subprocess.run([sys.executable, ROOT / "examples" / name, *flags], cwd=cwd, capture_output=True, text=True)


def test_the_vector_loop_balances_its_poles(tmp_path):
    assert "mean return 500" in run_example("vector_loop.py", cwd=tmp_path).stdout


def test_2048_trains_evaluates_saves_plays_and_never_overwrites(tmp_path):
    flags = shlex.split("--steps 2e3 --num-envs 32 --eval-games 20 --net transformer --score-features --out run")
    done = run_example("train_2048.py", *flags, cwd=tmp_path)
    assert re.search(r"(?s)100%.*demonstration game.*score [\d,]+.*Mean greedy score of 20 games", done.stdout), done
    assert load(tmp_path / "run").act({"board": np.zeros((3, 4, 4)), "features": np.zeros((3, 2))}).shape == (3,)
    again = run_example("train_2048.py", *flags, cwd=tmp_path)
    assert (again.returncode, again.stderr) == (1, "error: run already holds a policy; choose another --out\n")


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


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs(page, tmp_path):
    blocks = re.findall(r"(?s)```python\n(.*?)```", page.read_text())
    assert run_script(tmp_path, "\n".join([*blocks, "print('finished')"])).endswith("finished\n")
