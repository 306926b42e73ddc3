"""The subcommands of `parenv` that need an agent. Each is the module of its name."""

from parenv.errors import require_extra

require_extra("train", "matplotlib", "PIL")
