"""The requirements in pyproject.toml."""

import importlib.metadata
import tomllib

import pytest
from packaging.requirements import Requirement

from scripts.check_lower_bounds import oldest_requirements
from tests.helpers import ROOT

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["optional-dependencies"]
REQUIREMENTS = [Requirement(each) for group in EXTRAS.values() for each in group if not each.startswith("parenv")]


@pytest.mark.parametrize("requirement", [each for each in REQUIREMENTS if each.extras], ids=lambda each: each.name)
def test_a_dependency_has_the_extras_that_are_asked_of_it(requirement):
    """pip only warns about a missing extra, so a lower bound from before the extra existed would go unnoticed."""
    try:
        provided = importlib.metadata.metadata(requirement.name).get_all("Provides-Extra")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip(f"{requirement.name} is not installed")
    assert requirement.extras <= set(provided)


@pytest.mark.parametrize(
    ("name", "environment"),
    [
        ("numba-cuda", {"sys_platform": "darwin"}),
        ("supersuit", {"python_version": "3.13"}),
        ("metadrive-simulator", {"python_version": "3.12"}),
    ],
)
def test_a_dependency_is_left_out_where_pip_cannot_install_it(name, environment):
    (requirement,) = [each for each in REQUIREMENTS if each.name == name]
    assert not requirement.marker.evaluate(environment)
    assert requirement.marker.evaluate({"sys_platform": "linux", "python_version": "3.11"})


def test_the_check_of_lower_bounds_pins_versions_and_leaves_markers_alone(tmp_path):
    (pyproject := tmp_path / "pyproject.toml").write_text("""
        [project]
        name = "own"
        dependencies = ["a>=1.2"]
        optional-dependencies.x = ["own[y]", "b[c]>=2,<3; python_version >= '3.12'"]
    """)
    assert oldest_requirements(pyproject) == ["a==1.2", "b[c]==2,<3; python_version >= '3.12'"]
    pyproject.write_text(pyproject.read_text().replace("a>=1.2", "a"))
    with pytest.raises(SystemExit, match="has no lower bound"):
        oldest_requirements(pyproject)
