"""The kernels' disk cache never runs old code, and never stops a run."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from tests.helpers import ROOT

COUNT_COMPILATIONS = """
import atexit
from numba.core import event
event.register("numba:compile", recorder := event.RecordingListener())
atexit.register(lambda: print("compiled" if recorder.buffer else "loaded"))
"""

FLAPPY = """
import parenv
envs = parenv.make_vec("parenv/FlappyBird-v0", 1)
envs.reset(seed=0)
print(round(float(envs.step([0])[1][0]), 3))
"""

GAME = """
import numpy as np, parenv
from gymnasium import spaces
from parenv.envs.games import register_game, rule

def reward_of(step):
    register_game(
        name := f"Game{id(step)}-v0", state=[("x", np.int64)], reset=lambda world: None, step=step,
        observe=lambda world, out: None, observation_space=spaces.Box(0, 1, (1,)), action_space=spaces.Discrete(2),
    )
    envs = parenv.make_vec(name, 1)
    envs.reset()
    return float(envs.step([0])[1][0])
"""


def run(folder, *sources, **variables):
    """Run a program in `folder`, and return the words that it prints. The last says whether it compiled anything."""
    (folder / "program.py").write_text("".join(map(textwrap.dedent, (COUNT_COMPILATIONS, *sources))))
    settings = {"NUMBA_CACHE_DIR": str(folder / "cache"), "PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "program.py"]
    done = subprocess.run(command, cwd=folder, env=os.environ | settings | variables, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.fixture
def installed(tmp_path):
    """A copy of the package, which programs in `tmp_path` import."""
    shutil.copytree(ROOT / "parenv", tmp_path / "parenv", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path / "parenv"


def test_an_upgrade_that_changes_a_rule_in_another_file_takes_effect(tmp_path, installed):
    assert run(tmp_path, FLAPPY) == ["0.1", "compiled"]
    assert run(tmp_path, FLAPPY) == ["0.1", "loaded"]
    with (installed / "envs/flappy/rules.py").open("a") as rules:
        rules.write("FRAME_REWARD = 0.25\n")
    assert run(tmp_path, FLAPPY) == ["0.25", "compiled"]


def test_an_install_with_no_writable_folder_plays_and_trains(tmp_path, installed):
    for source in installed.rglob("__init__.py"):  # Root ignores permissions, but cannot make a folder over a file.
        (source.parent / "__pycache__").touch()
    train = """
    from parenv.agents import PPO
    print(PPO(envs, device="cpu").learn(steps=10).done)
    """
    nowhere = {"NUMBA_CACHE_DIR": "", "HOME": os.devnull, "XDG_CACHE_HOME": os.devnull}
    assert run(tmp_path, FLAPPY, train, **nowhere) == ["0.1", "1.0", "compiled"]
    assert not list(tmp_path.rglob("*.nbc"))


def test_a_users_game_is_cached_until_a_module_that_it_uses_changes(tmp_path):
    play = """
    import scoring
    print(reward_of(lambda world, action: (scoring.points(), False)))
    """
    (tmp_path / "scoring.py").write_text(
        "import settings\nfrom parenv.envs.games import rule\n@rule\ndef points(): return settings.POINTS\n"
    )
    (tmp_path / "settings.py").write_text("POINTS = 1.0")
    assert run(tmp_path, GAME, play) == ["1.0", "compiled"]
    assert run(tmp_path, GAME, play) == ["1.0", "loaded"]
    (tmp_path / "settings.py").write_text("POINTS = 2.0")
    assert run(tmp_path, GAME, play) == ["2.0", "compiled"]


def test_variants_that_were_cached_by_different_processes_stay_apart(tmp_path):
    play = """
    import os
    def variant(points):
        return lambda world, action: (points, False)
    print(*(reward_of(variant(float(each))) for each in os.environ["POINTS"].split()))
    """
    run(tmp_path, GAME, play, POINTS="1")
    run(tmp_path, GAME, play, POINTS="2")
    assert run(tmp_path, GAME, play, POINTS="2 1") == ["2.0", "1.0", "loaded"]


def test_a_rule_that_was_compiled_before_its_constant_changed_is_not_stored(tmp_path):
    rule = """
    POINTS = 1.0
    @rule
    def points():
        return POINTS
    """
    change_and_play = """
    POINTS = 2.0
    print(reward_of(lambda world, action: (points(), False)))
    """
    assert run(tmp_path, GAME, rule, "points()", change_and_play) == ["1.0", "compiled"]  # Numba froze the constant.
    assert run(tmp_path, GAME, rule, change_and_play) == ["2.0", "compiled"]


KERNEL = """
import numba
from parenv.jit.cache import cached
@cached
@numba.njit
def total(first, second):
    return first + second
"""


@pytest.mark.parametrize(("decorator", "outcome"), [("cached", "loaded"), ("(lambda same: same)", "compiled")])
def test_a_kernel_does_not_call_another_kernels_helper_of_the_same_name(decorator, outcome, tmp_path):
    program = f"""
    import os
    def variant(points):
        @{decorator}
        @numba.njit
        def too_long_to_inline(count):
            for index in range(count):
                print(index, "a"), print(index, "b"), print(index, "c"), print(index, "d"), print(index, "e")
            return points
        return cached(numba.njit(lambda count: too_long_to_inline(count) + too_long_to_inline(2 * count)))
    print(*(variant(float(each))(0) for each in os.environ["POINTS"].split()))
    """
    for points in "12":
        run(tmp_path, KERNEL, program, POINTS=points)
    assert run(tmp_path, KERNEL, program, POINTS="1 2") == ["2.0", "4.0", outcome]


def test_a_damaged_file_is_written_again(tmp_path):
    run(tmp_path, KERNEL, "total(1, 2)")
    (stored,) = tmp_path.rglob("*.nbc")
    stored.write_bytes(stored.read_bytes()[:500])
    assert run(tmp_path, KERNEL, "print(total(1, 2))") == ["3", "compiled"]
    assert run(tmp_path, KERNEL, "print(total(1, 2))") == ["3", "loaded"]


@pytest.mark.skipif(os.name != "posix", reason="needs a file size limit")
def test_a_kernel_runs_when_the_disk_will_not_take_it(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
    assert run(tmp_path, KERNEL, limit, "print(total(1, 2))") == ["3", "compiled"]
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_only_the_newest_variants_are_kept(tmp_path):
    limit = "import parenv.jit.cache; parenv.jit.cache.FILES_PER_KERNEL = 2\n"
    run(tmp_path, KERNEL, limit, "total(1, 2), total(1.0, 2), total(1, 2.0)")
    assert len(list(tmp_path.rglob("*.nbc"))) == 2
    assert run(tmp_path, KERNEL, "total(1.0, 2), total(1, 2.0)") == ["loaded"]
