"""The command that installs MetaDrive, with the real pip in a dry run against a folder of wheels."""

import importlib.metadata
import os
import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from packaging.requirements import Requirement

NO_PYTHON = "<3"
"""A `Requires-Python` that excludes the Python that runs the tests."""


def write_wheel(folder, name, version, python=">=3", requires=()):
    stem = f"{name.replace('-', '_')}-{version}"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", f"Requires-Python: {python}"]
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(fields + [f"Requires-Dist: {r}" for r in requires]))
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any")


@pytest.fixture
def wheels(tmp_path):
    """Empty wheels of MetaDrive and its dependencies, each of which also has a release for another Python."""
    declared = importlib.metadata.requires("metadrive-simulator")
    write_wheel(tmp_path, "metadrive-simulator", "0.4.3", NO_PYTHON, declared)
    for name in {Requirement(each).name for each in declared} | {"mpmath", "pygame-ce"}:
        write_wheel(tmp_path, name, "998")
        write_wheel(tmp_path, name, "999", NO_PYTHON)
    write_wheel(tmp_path, "panda3d", "1.10.13", "<3.12")
    write_wheel(tmp_path, "panda3d", "1.10.16")
    write_wheel(tmp_path, "panda3d-gltf", "0.13")
    write_wheel(tmp_path, "numpy", np.__version__)
    return tmp_path


def install_from(folder):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    environment |= dict.fromkeys(["PIP_DRY_RUN", "PIP_IGNORE_INSTALLED", "PIP_NO_INDEX"], "1")
    environment |= {"PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": folder.as_uri()}
    command = [sys.executable, "-m", "parenv.envs.metadrive.install"]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_only_metadrive_ignores_the_python_version_and_numpy_and_pygame_are_kept(wheels):
    done = install_from(wheels)
    assert done.returncode == 0, done.stderr
    chosen = dict(each.rsplit("-", 1) for each in " ".join(re.findall("Would install (.*)", done.stdout)).split())
    assert chosen["metadrive-simulator"] == "0.4.3"
    assert chosen["numpy"] == np.__version__
    assert chosen["scipy"] == chosen["mpmath"] == "998"
    assert not chosen.keys() & {"pygame", "pygame-ce", "cuda-python"}


def test_a_failure_of_pip_fails_the_command(tmp_path):
    done = install_from(tmp_path)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("error: pip failed")
