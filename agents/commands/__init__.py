"""The subcommands of `parenv` that need an agent."""

import importlib
from collections.abc import Sequence

from parenv.errors import require_extra

_MODULES = {"train": "train", "eval": "score", "play": "watch", "plot": "plot"}


def dispatch(command: str, argv: Sequence[str]) -> None:
    require_extra("train", "tyro", "matplotlib", "PIL")
    importlib.import_module(f"{__name__}.{_MODULES[command]}").main(argv)
