"""The package, installed outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

from tests.helpers import ROOT

USE = """
import gymnasium, parenv, parenv.agents
assert parenv.__file__.startswith(__import__("sys").prefix), parenv.__file__
with parenv.SubprocVecEnv([lambda: gymnasium.make("CartPole-v1")] * 2) as envs:
    envs.reset()
    print(envs.step([0, 1])[1], parenv.agents.PPO(envs).learn(steps=100).done)
print(gymnasium.make("parenv/2048-v0").reset()[0].shape)
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by pip from a git URL, which is also how it would install one."""
    folder = tmp_path_factory.mktemp("install")
    for name in ("parenv", "envs", "agents"):
        shutil.copytree(
            ROOT / name, folder / "repo" / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder / "repo")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
        run("git", *arguments, cwd=folder / "repo")
    run(
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "--no-build-isolation",
        f"git+file://{folder}/repo",
        cwd=folder,
    )
    (built,) = folder.glob("*.whl")
    return built


def test_the_wheel_holds_the_tree_under_one_top_level_name(wheel):
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    tree = {
        os.path.relpath(os.path.join(folder, file), ROOT)
        for folder, _, files in os.walk(ROOT / "parenv", followlinks=True)
        for file in files
        if "__pycache__" not in folder
    }
    assert packed == tree


def test_the_installed_wheel_steps_and_trains(wheel, tmp_path):
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel)
    # The dependencies come from here, to save downloading them. The editable install's hook is not run from there.
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert run(python, "-c", USE, cwd=tmp_path) == "[1. 1.] 1.0\n(4, 4)\n"
