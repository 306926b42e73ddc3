"""Record a release's public API, flags, examples and manual samples, for tests/compat to check later code against.

Run it from the repository's root: `python -m scripts.snapshot_release CHECKOUT`.
"""

import argparse
import ast
import contextlib
import dataclasses
import enum
import importlib
import inspect
import io
import json
import os
import re
import runpy
import sys
import textwrap
import typing
import zipfile
from collections.abc import Iterable, Mapping
from inspect import Parameter
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parent.parent
SNAPSHOT = ROOT / "tests/fixtures/release"
PUBLIC_MODULES = (
    "parenv",
    "parenv.agents",
    "parenv.envs.drive",
    "parenv.envs.games",
    "parenv.envs.metadrive",
    "parenv.envs.scenes",
    "parenv.sb3",
)
COMMANDS = (
    "parenv train --agent ppo",
    "parenv train --agent c51",
    "parenv train --agent gail",
    "parenv eval",
    "parenv play",
    "parenv plot",
    "parenv check",
    "parenv bench",
    "parenv record",
)
MODULE_HEADER = "# module "
"""Starts each module's section of the stubs."""
SPECIAL_METHODS = {"__init__", "__call__", "__enter__", "__exit__", "__iter__", "__len__", "__getitem__", "__bool__"}


def use_checkout(checkout: Path) -> None:
    """Make this process and its workers import parenv from `checkout`."""
    sys.path.insert(0, str(checkout))
    os.environ["PYTHONPATH"] = str(checkout)
    imported = Path(importlib.import_module("parenv").__file__)
    if not imported.is_relative_to(checkout):
        raise SystemExit(f"error: parenv was imported from {imported}; give the root of a checkout")


def run_program(command: str, root: Path = ROOT) -> str:
    """Run `parenv ...` or a script under `root` as `__main__`, and return its output. It must succeed.

    It runs in this process, which saves the seconds that importing torch takes.
    """
    program, *arguments = command.split()
    output = io.StringIO()
    with mock.patch.object(sys, "argv", [program, *arguments]), contextlib.redirect_stdout(output):
        try:
            if program == "parenv":
                runpy.run_module(program, run_name="__main__")
            else:
                runpy.run_path(str(root / program), run_name="__main__")
        except SystemExit as stopped:
            if stopped.code:
                raise RuntimeError(f"`{command}` exited with {stopped.code!r}:\n{output.getvalue()}") from stopped
    return output.getvalue()


def listed_flags(command: str, root: Path = ROOT) -> dict[str, list[str]]:
    """Return each flag that the command's help lists, with its choices if it has any.

    A flag counts only in the left column, and not where another flag's description mentions it.
    """
    with mock.patch.dict(os.environ, COLUMNS="200"):
        text = re.sub(r"\x1b\[[\d;]*m", "", run_program(f"{command} --help", root))
    flags = {}
    for entry in re.findall(r"(?m)^[│| ]{1,6}(-\S+(?:(?<=,) -\S+| [^a-z\s]\S*)*)", text):
        choices = re.match(r"\S+ \{(\S+,\S+)\}", entry)
        for flag in re.findall(r"(?:^|, )(--\w[\w-]*)", entry):
            flags[flag] = choices[1].split(",") if choices else []
    return flags


def manual_samples(root: Path) -> dict[str, list[str]]:
    """Return the Python blocks of each page that has any. A page's blocks run in order, as one script."""
    pages = [root / "README.md", *sorted(root.glob("docs/**/*.md"))]
    blocks = {page: re.findall(r"(?s)```python\n(.*?)```", page.read_text("utf-8")) for page in pages}
    return {page.relative_to(root).as_posix(): found for page, found in blocks.items() if found}


def promised_names(sources: Iterable[str]) -> dict[str, list[str]]:
    """Return, by module, the public names and those that `sources` import from private modules."""
    names: dict[str, set[str]] = {module: set() for module in PUBLIC_MODULES}
    for source in sources:
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "parenv":
                imported = {each.name for each in node.names if f"{node.module}.{each.name}" not in PUBLIC_MODULES}
                names.setdefault(node.module, set()).update(imported)
    for module, found in names.items():
        found.update(getattr(importlib.import_module(module), "__all__", ()))
    return {module: sorted(found) for module, found in sorted(names.items()) if found}


def api_stubs(names: Mapping[str, Iterable[str]], known_members: Iterable[str] = ()) -> dict[str, str]:
    """Return a stub for each module in `names`, of those of its names that exist.

    A stub describes the imported objects, so it does not depend on where they are defined. Inherited members are
    written out, private base classes are left out, and defaults are values instead of the names of constants. Members
    inherited from other libraries are left out, unless they are among `known_members`.
    """
    objects = {}
    for path in names:
        module = importlib.import_module(path)
        objects[path] = {name: getattr(module, name) for name in names[path] if hasattr(module, name)}
    classes = {value: name for each in objects.values() for name, value in each.items() if inspect.isclass(value)}

    def stub(name: str, value: object) -> str:
        return _class_stub(name, value, classes, known_members) if inspect.isclass(value) else _stub(name, value)

    return {path: "".join(f"{stub(*item)}\n" for item in each.items()) for path, each in objects.items()}


def _class_stub(name: str, cls: type, public_classes: Mapping[type, str], known_members: Iterable[str]) -> str:
    package = cls.__module__.split(".")[0]
    own = [base for base in cls.__mro__ if base.__module__.split(".")[0] == package]
    bases = []
    for base in cls.__mro__[1:]:
        if base in public_classes:
            bases.append(public_classes[base])
        elif base not in own and base.__module__ not in ("abc", "typing") and base is not object:
            bases.append(base.__name__)
    members = {member for base in own for member in (*vars(base), *_instance_attributes(base))}
    members |= {member for member in known_members if hasattr(cls, member)}
    members |= set(getattr(cls, "_fields", ()))
    fields = {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    lines = []
    for member in sorted(members):
        if member in SPECIAL_METHODS or not member.startswith("_"):
            lines.append(_stub(member, None if member in fields else getattr(cls, member, None)))
    if issubclass(cls, tuple):  # A named tuple's arguments are those of `__new__`.
        lines.append(_stub("__new__", cls.__new__))
    header = f"class {name}({', '.join(bases)}):" if bases else f"class {name}:"
    return "\n".join([header, textwrap.indent("\n".join(lines or ["..."]), "    ")])


def _instance_attributes(cls: type) -> set[str]:
    """Return the names that the class annotates, or that its methods assign to `self`."""
    names = set(inspect.get_annotations(cls))
    with contextlib.suppress(OSError):  # A generated class has no source.
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls)))):
            match node:
                case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                    names.add(node.attr)
    return names


def _stub(name: str, value: object) -> str:
    function = getattr(value, "py_func", value)  # Numba keeps a kernel's Python function there.
    if not (inspect.isfunction(inspect.unwrap(function)) or inspect.ismethod(function)):
        return f"{name}: ..."
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if typing.get_origin(parameter.annotation) is typing.Unpack:
            (keywords,) = typing.get_args(parameter.annotation)
            parameters += [Parameter(key, Parameter.KEYWORD_ONLY, default=_Code()) for key in keywords.__annotations__]
        else:
            parameters.append(Parameter(parameter.name, parameter.kind, default=_default(parameter.default)))
    return f"def {name}{inspect.Signature(parameters)}: ..."


@dataclasses.dataclass(repr=False)
class _Code:
    """A default that a signature prints as `text`. An ellipsis stands for a value that is not compared."""

    text: str = "..."

    def __repr__(self) -> str:
        return self.text


def _default(value: object) -> object:
    if isinstance(value, enum.Enum):
        return _Code(f"{type(value).__name__}.{value.name}")
    is_plain = value is Parameter.empty or isinstance(value, str | int | float | tuple | None)
    return value if is_plain else _Code()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of the release")
    checkout = parser.parse_args().checkout.resolve()
    use_checkout(checkout)
    examples = {f"examples/{path.name}": path.read_text("utf-8") for path in sorted(checkout.glob("examples/*.py"))}
    samples = manual_samples(checkout)

    stubs = api_stubs(promised_names([*examples.values(), *map("\n".join, samples.values())]))
    sections = [f"{MODULE_HEADER}{module}\n{stub}" for module, stub in stubs.items()]
    (SNAPSHOT / "api.pyi").write_text("\n".join(["# Generated by scripts/snapshot_release.py.\n", *sections]), "utf-8")

    commands = [*COMMANDS, *(name for name in examples if name.startswith("examples/train_"))]
    flags = {command: listed_flags(command, checkout) for command in commands}
    joined = {command: {flag: " ".join(choices) for flag, choices in each.items()} for command, each in flags.items()}
    (SNAPSHOT / "flags.json").write_text(json.dumps(joined, indent=2) + "\n", "utf-8")

    # In an archive, formatters and renaming tools cannot change the released code.
    with zipfile.ZipFile(SNAPSHOT / "programs.zip", "w") as archive:
        for name, text in (examples | {"manual.json": json.dumps(samples, indent=2)}).items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main()
