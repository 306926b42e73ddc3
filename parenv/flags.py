"""The command's one parser, which reads flags into a dataclass whose fields' docstrings are their help."""

from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Annotated, Any, TypeVar

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from parenv.options import suggestion
from parenv.tools.target import number

Flags = TypeVar("Flags")
Pairs = Annotated[
    list[str], tyro.conf.UseAppendAction, tyro.conf.arg(metavar="KEY=VALUE", help_behavior_hint="(repeatable)")
]
Names = Annotated[
    list[str], tyro.conf.UseAppendAction, tyro.conf.arg(metavar="MODULE:NAME", help_behavior_hint="(repeatable)")
]
ABBREVIATING = ("check", "bench", "record")
"""These commands also take any unambiguous start of a flag's name."""


def parse(kind: type[Flags], command: str, argv: Sequence[str], known: Iterable[str] = (), **options: Any) -> Flags:
    """Read `argv` into a `kind`. `known` names the flags, if they are not its own fields."""
    flags = sorted(_flag(name) for name in known or (each.name for each in fields(kind)))  # type: ignore[arg-type]
    argv = [_spell_out(word, flags) for word in argv] if command in ABBREVIATING else argv
    for flag in map(_flag, named(argv)):
        if flag not in (*flags, "--help"):
            by_initials = {"--" + "".join(word[0] for word in each[2:].split("-")): each for each in flags}
            hint = suggestion(by_initials.get(flag, flag), flags) or "; --help lists them"
            raise ValueError(f"there is no flag {flag}{hint}")
    registry = ConstructorRegistry()

    @registry.primitive_rule
    def counts(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec[int] | None:
        if info.type is not int:
            return None
        return PrimitiveConstructorSpec(
            1, "INT", lambda words: _count(words[0]), lambda value: isinstance(value, int), lambda value: [str(value)]
        )

    markers = (tyro.conf.OmitArgPrefixes, tyro.conf.PositionalMetavarFromFieldName)
    return tyro.cli(kind, prog=f"parenv {command}", args=argv, registry=registry, config=markers, **options)


def named(argv: Iterable[str]) -> list[str]:
    """Return the fields that flags were given for."""
    flags = (word[2:].partition("=")[0].replace("-", "_") for word in argv if word.startswith("--") and word != "--")
    return [flag.removeprefix("no_") for flag in flags]


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _spell_out(word: str, flags: Sequence[str]) -> str:
    start, equals, value = word.partition("=")
    matches = [flag for flag in flags if start.startswith("--") and flag.startswith(start)]
    matches = [flag for flag in matches if flag != "--sample"] or matches  # --s has always stood for --seed.
    return matches[0] + equals + value if len(matches) == 1 else word


def _count(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        if not isinstance(value := number(text), int):
            raise ValueError(f"{text} is not a whole number") from None
        return value
