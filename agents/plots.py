"""Deprecated: import these from `parenv.agents.script`."""

import warnings

from parenv.agents.io.plots import Scene, save_distributions

__all__ = ["Scene", "save_distributions"]

warnings.warn(f"{__name__} is deprecated; import from parenv.agents.script", DeprecationWarning, stacklevel=2)
