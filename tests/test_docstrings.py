"""Everything in the API reference has a description."""

import re

import griffe
import pytest

from scripts import snapshot_release
from tests.helpers import ROOT

PUBLIC_MODULES = sorted({*snapshot_release.PUBLIC_MODULES, "parenv.envs.flappy", "parenv.wrappers"})


def undocumented(item):
    """Yield the paths of `item` and of its public members, if neither they nor a base class describe them."""
    if not item.docstring:
        yield item.path
    if not item.is_class:
        return
    family = [item, *item.mro()]
    described = "\n".join(each.docstring.value for each in family if each.docstring)
    listed = set(re.findall(r"\w+", " ".join(re.findall(r"(?m)^    ([\w, ]+):", described))))
    for name, member in item.all_members.items():
        definitions = (each.members[name] for each in family if name in each.members)
        is_own = member.is_function or "class-attribute" in member.labels or "property" in member.labels
        is_own |= member.is_attribute and member.value is None  # a field with no default
        if is_own and not name.startswith("_") and name not in listed and not any(x.docstring for x in definitions):
            yield f"{item.path}.{name}"


@pytest.fixture(scope="module")
def package():
    return griffe.load("parenv", search_paths=[ROOT], allow_inspection=False)


@pytest.mark.parametrize("name", PUBLIC_MODULES)
def test_every_public_class_method_and_setting_has_a_docstring(package, name):
    module = package if name == "parenv" else package[name.removeprefix("parenv.")]
    exported = [module.members[str(each)] for each in module.exports]
    targets = [each.final_target if each.is_alias else each for each in exported]
    assert [path for each in targets for path in undocumented(each)] == []
    assert f"::: {name}\n" in "".join(page.read_text("utf-8") for page in (ROOT / "docs/reference").glob("*.md"))


def test_a_missing_docstring_is_found():
    source = 'class A:\n    """A."""\n    size: int = 1\n    rate: float\n    """B."""\n    def act(self): ...'
    with griffe.temporary_visited_module(source) as module:
        assert list(undocumented(module["A"])) == ["module.A.size", "module.A.act"]
