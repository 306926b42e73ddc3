"""The release's public API, and the private names that its examples import, are still there."""

import importlib
import re
import textwrap
from pathlib import Path

import griffe
import pytest

from scripts.snapshot_release import MODULE_HEADER, PUBLIC_MODULES, SNAPSHOT, api_stubs

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

_, *SECTIONS = re.split(rf"(?m)^{MODULE_HEADER}(\S+)\n", (SNAPSHOT / "api.pyi").read_text("utf-8"))
RELEASED = dict(zip(SECTIONS[::2], SECTIONS[1::2], strict=True))


def parse(stub):
    """Load a stub with griffe, which is told of no other module, so each class has only the members written in it."""
    return griffe.visit("api", Path("api.pyi"), stub)


def current_stubs(released):
    """Return stubs of today's objects, at the import paths in the `released` stubs."""
    members = set(re.findall(r"(?m)^    (?:def )?(\w+)", "".join(released.values())))
    return api_stubs({module: list(parse(stub).members) for module, stub in released.items()}, members)


def breaking_changes(old, new):
    return [
        f"{each.obj.path.removeprefix('api.')}: {each.kind.value}"
        + (
            f" ({parameter.name})"
            if isinstance(parameter := each.old_value or each.new_value, griffe.Parameter)
            else ""
        )
        for each in griffe.find_breaking_changes(parse(old), parse(new))
        if not (each.kind is griffe.BreakageKind.PARAMETER_CHANGED_DEFAULT and str(each.old_value.default) == "...")
    ]


@pytest.fixture(scope="module")
def current():
    return current_stubs(RELEASED)


@pytest.mark.parametrize("module", RELEASED)
def test_a_released_module_has_no_breaking_change(module, current):
    assert breaking_changes(RELEASED[module], current[module]) == []


@pytest.mark.parametrize("module", PUBLIC_MODULES)
def test_a_public_module_still_exports_its_released_names(module):
    assert set(parse(RELEASED[module]).members) - set(importlib.import_module(module).__all__) == set()


LIBRARY = """
    from dataclasses import dataclass
    from typing import TypedDict, Unpack

    EPISODES = 100

    class _Options(TypedDict, total=False):
        timeout: float

    @dataclass(kw_only=True)
    class _Base:
        gamma: float = 0.99

        def check(self): ...

    @dataclass(kw_only=True)
    class Config(_Base):
        clip: float = 0.2

    class Trainer(dict):
        def __init__(self, **options: Unpack[_Options]):
            self.status, self.steps = "ready", 0

    def evaluate(policy, envs, episodes=EPISODES): ...
"""


@pytest.fixture
def changes_after(tmp_path, monkeypatch):
    """Return a function that edits a small library, and gives the breaking changes that the check then finds."""

    def changes_after(old_text, new_text):
        assert old_text in LIBRARY
        before, after = f"before_{tmp_path.name}", f"after_{tmp_path.name}"
        (tmp_path / f"{before}.py").write_text(textwrap.dedent(LIBRARY))
        (tmp_path / f"{after}.py").write_text(textwrap.dedent(LIBRARY.replace(old_text, new_text)))
        monkeypatch.syspath_prepend(tmp_path)
        released = api_stubs({before: ["Config", "Trainer", "evaluate"]})[before]
        return breaking_changes(released, current_stubs({after: released})[after])

    return changes_after


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected"),
    [
        ("def evaluate", "def score", "evaluate: Public object was removed"),
        ("episodes=", "games=", "evaluate: Parameter was removed (episodes)"),
        ("policy, envs", "envs, policy", "evaluate: Positional parameter was moved (envs)"),
        ("envs, episodes", "envs, *, episodes", "evaluate: Parameter kind was changed (episodes)"),
        ("= 100", "= 10", "evaluate: Parameter default was changed (episodes)"),
        ("clip: float = 0.2", "pass", "Config.__init__: Parameter was removed (clip)"),
        ("gamma: float = 0.99", "", "Config.gamma: Public object was removed"),
        ("def check", "def _check", "Config.check: Public object was removed"),
        ("self.steps", "self._steps", "Trainer.steps: Public object was removed"),
        ("timeout:", "deadline:", "Trainer.__init__: Parameter was removed (timeout)"),
        ("Trainer(dict)", "Trainer", "Trainer: Base class was removed"),
    ],
)
def test_the_check_catches_a_breaking_change(old_text, new_text, expected, changes_after):
    assert expected in changes_after(old_text, new_text)


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [
        ("_Base", "_SharedSettings"),
        ("EPISODES", "DEFAULT_EPISODES"),
        ("=EPISODES", "=EPISODES, deterministic=True"),
        ("**options: Unpack[_Options]", "*, timeout=None"),
    ],
)
def test_the_check_allows_a_compatible_change(old_text, new_text, changes_after):
    assert changes_after(old_text, new_text) == []
