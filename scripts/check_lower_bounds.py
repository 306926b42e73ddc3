"""Install the oldest version of every dependency that pyproject.toml allows, and run tests against those versions.

Run this script with the oldest supported Python, because old releases have no wheels for newer ones. The environment
holds the dependencies only, so it tests whichever clone this script is in.
"""

import argparse
import os
import re
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TESTS = (
    "tests/test_requirements.py",
    "tests/parenv/test_against_gymnasium.py::test_generated_spaces_seeds_and_modes_give_identical_results[subproc]",
    "tests/parenv/test_pettingzoo.py::test_first_ready_gives_the_same_trajectories[adversary-subproc]",
    "tests/envs/metadrive/test_drive_against_stock.py::test_a_procedural_map_is_exported_and_driven_on",
    "tests/agents/test_demonstrations.py",
    "tests/agents/runs/test_resuming.py",
    "tests/agents/cli/test_using_a_run.py",
)
"""Together, these tests step envs, train each agent, resume runs, and use the commands.

The whole suite is not suitable, because a few of its tests use envs from newer releases of Gymnasium and PettingZoo.
"""


def oldest_requirements(pyproject: Path) -> list[str]:
    """Return the project's requirements, with those of every extra, each pinned to its lower bound."""
    project = tomllib.loads(pyproject.read_text(encoding="utf-8"))["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    requirements = {each for group in groups for each in group if not each.startswith(f"{project['name']}[")}
    return sorted(map(_pin, requirements))


def _pin(requirement: str) -> str:
    versions, separator, marker = requirement.partition(";")
    if not re.search("[>=]=", versions):
        raise SystemExit(f"error: {requirement!r} in pyproject.toml has no lower bound; give it one with >=")
    return versions.replace(">=", "==") + separator + marker


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("venv", type=Path, help="the virtual environment to use, which is created if it is missing")
    parser.add_argument("tests", nargs=argparse.REMAINDER, help="arguments for pytest, in place of the usual tests")
    args = parser.parse_args()
    python = args.venv.resolve() / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(args.venv, with_pip=True, symlinks=os.name != "nt")
    requirements = oldest_requirements(ROOT / "pyproject.toml")
    if subprocess.call([python, "-m", "pip", "install", "--quiet", *requirements]):
        raise SystemExit("error: pip could not install the lower bounds together; raise those that it names above")
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.call([python, "-m", "pytest", *(args.tests or TESTS)], cwd=ROOT, env=environment)


if __name__ == "__main__":
    sys.exit(main())
