"""The kernels' disk cache never runs old code, and never stops a run."""

import os
import re
import shutil
import sys
import textwrap

import pytest

from tests.helpers import ROOT, run_script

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


def run(folder, *sources, counting=True, **variables):
    """Run a program in `folder`, and return the words that it prints. The last says whether it compiled anything."""
    program = "".join(map(textwrap.dedent, (COUNT_COMPILATIONS * counting, *sources)))
    settings = {"NUMBA_CACHE_DIR": str(folder / "cache"), "PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": str(ROOT)}
    return run_script(folder, program, env=os.environ | settings | variables).split()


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


def test_a_new_game_sees_a_changed_constant_whether_or_not_it_is_cached(tmp_path):
    play = """
    POINTS = 1.0
    @rule
    def inner():
        return POINTS
    @rule
    def outer():
        return inner()
    print(reward_of(lambda world, action: (outer(), False)))
    POINTS = 2.0
    print(reward_of(lambda world, action: (outer(), False)))
    """
    assert run(tmp_path, GAME, play) == ["1.0", "2.0", "compiled"]
    assert run(tmp_path, GAME, play) == ["1.0", "2.0", "loaded"]


def test_variants_of_a_recursive_rule_stay_apart(tmp_path):
    play = """
    import os
    def variant(points):
        @rule
        def tree(depth):
            return points if depth <= 0 else tree(depth - 1) * tree(depth - 2) % 1000
        return lambda world, action: (float(tree(action + 3)), False)
    print(*(reward_of(variant(int(each))) for each in os.environ["POINTS"].split()))
    """
    for points in "23":
        run(tmp_path, GAME, play, POINTS=points)
    assert run(tmp_path, GAME, play, POINTS="2 3")[:2] == [f"{2**5}.0", f"{3**5}.0"]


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


@pytest.mark.parametrize(
    ("extension", "call"),
    [
        ("overload(math.comb)(lambda x, y: lambda x, y: POINTS)", "math.comb(x, x)"),
        ("overload_method(numba.types.Integer, 'points')(lambda x: lambda x: POINTS)", "x.points()"),
    ],
)
def test_an_edit_to_an_extension_of_numba_takes_effect(extension, call, tmp_path):
    program = f"""
    import math, os
    from numba.extending import overload, overload_method
    POINTS = int(os.environ["POINTS"])
    {extension}
    print(cached(numba.njit(lambda x: {call}))(0))
    """
    assert [run(tmp_path, KERNEL, program, POINTS=points)[0] for points in "15"] == ["1", "5"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address-space limit")
@pytest.mark.parametrize(
    ("before", "spare", "work", "library"),
    [
        ("import parenv", 300, "import parenv.agents", "torch and Numba"),
        (KERNEL, 80, "total(1, 2)", "Numba's linear algebra library"),
    ],
    ids=["torch", "blas"],
)
def test_an_address_space_limit_is_named_before_a_library_fails_or_hangs(before, spare, work, library, tmp_path):
    program = f"""
    import psutil, resource
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + {spare} * 2**20, -1))
    try:
        {work}
    except MemoryError as error:
        print(error)
    """
    message = " ".join(run(tmp_path, before, program, counting=False))
    assert re.fullmatch(rf"loading {library} takes about .* \(ulimit -v\); raise that limit", message)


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
