"""Reads flags into a dataclass, whose fields' docstrings are their help."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, TypeVar

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from parenv.options import suggestion
from parenv.tools.target import number

Flags = TypeVar("Flags")
Pairs = Annotated[
    list[str], tyro.conf.UseAppendAction, tyro.conf.arg(metavar="KEY=VALUE", help_behavior_hint="(repeatable)")
]


def parse(kind: type[Flags], command: str, argv: Sequence[str], **options: Any) -> Flags:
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
    """The fields that flags were given for."""
    flags = (word[2:].partition("=")[0].replace("-", "_") for word in argv if word.startswith("--") and word != "--")
    return [flag.removeprefix("no_") for flag in flags]


def check_named(argv: Iterable[str], fields: Iterable[str]) -> None:
    known = [_flag(name) for name in fields]
    for flag in map(_flag, named(argv)):
        if flag not in (*known, "--help"):
            spelt_out = {"--" + "".join(word[0] for word in each[2:].split("-")): each for each in sorted(known)}
            hint = suggestion(spelt_out.get(flag, flag), known) or "; --help lists them"
            raise ValueError(f"there is no flag {flag}{hint}")


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _count(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        if not isinstance(value := number(text), int):
            raise ValueError(f"{text} is not a whole number") from None
        return value
