"""The subcommands of `parenv` that need an agent. Each is in the module of its name."""

import importlib
from collections.abc import Sequence

from parenv.errors import require_extra


def dispatch(command: str, argv: Sequence[str]) -> None:
    require_extra("train", "tyro", "matplotlib", "PIL")
    importlib.import_module(f"{__name__}.{command}").main(argv)
