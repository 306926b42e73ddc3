"""Rules about the source as a whole, which import-linter cannot state."""

import ast
from graphlib import TopologicalSorter

import grimp

from tests.helpers import ROOT


def test_no_other_modules_import_each_other_in_a_cycle_even_lazily_or_for_types():
    graph = grimp.build_graph("parenv", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "parenv.agents.agent" in imports["parenv.agents.ppo.agent"]
    imports["parenv.vector"].remove("parenv.sb3")  # The released `VecEnv.as_sb3()` imports it when it is called.
    TopologicalSorter(imports).prepare()  # It raises `CycleError`, which lists the cycle.


def test_every_class_has_a_docstring():
    files = [file for folder in ("parenv", "envs", "agents") for file in (ROOT / folder).rglob("*.py")]
    nodes = [(file, node) for file in files for node in ast.walk(ast.parse(file.read_bytes()))]
    classes = {f"{file.relative_to(ROOT)}: {node.name}": node for file, node in nodes if isinstance(node, ast.ClassDef)}
    assert "agents/agent.py: Agent" in classes
    assert [name for name, node in classes.items() if not ast.get_docstring(node)] == []
