"""The table of algorithms by name, which policy files and the command line look them up in."""

import warnings
from typing import Protocol

from parenv.agents.config import AgentConfig
from parenv.agents.nets.model import Model
from parenv.agents.nets.torsos import Network
from parenv.agents.spaces import Spaces


class Algorithm(Protocol):
    """An algorithm is an `Agent` class. This is the part of one that it takes to open a saved policy."""

    @property
    def algorithm_name(self) -> str: ...

    @property
    def config_class(self) -> type[AgentConfig]: ...

    def build_model(self, spaces: Spaces, config: AgentConfig, network: Network | None, /) -> Model: ...


ALGORITHMS: dict[str, Algorithm] = {}
"""Every `Agent` subclass that has been defined, by its name in lower case. Looking one up never imports anything."""


def register(algorithm: Algorithm) -> None:
    """Add an algorithm to the table. It may replace a user's earlier one, as running a notebook's cell again does."""
    name = algorithm.algorithm_name.lower()
    if name in ALGORITHMS and is_shipped(ALGORITHMS[name]):
        raise TypeError(f"parenv already has an algorithm called {name!r}; give yours another algorithm_name")
    if name in ALGORITHMS and (other := ALGORITHMS[name].__module__) != algorithm.__module__:
        problem = f"{other} also has an algorithm called {name!r}, and `load` will now use {algorithm.__module__}'s"
        warnings.warn(f"{problem}; set algorithm_name on one of them", stacklevel=4)
    ALGORITHMS[name] = algorithm


def is_shipped(algorithm: Algorithm) -> bool:
    """Tell whether an algorithm is one of parenv's own."""
    return algorithm.__module__.startswith("parenv.")


def model_owner(algorithm: Algorithm) -> str:
    """Name the first algorithm that builds the same model. A policy file can be opened with either of the two."""
    owners = (name for name, other in ALGORITHMS.items() if other.build_model is algorithm.build_model)
    return next(owners, algorithm.algorithm_name.lower())
