"""Deprecated: what earlier copies of the Flappy Bird example import. Use `parenv.agents.plot_return_distributions`."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from parenv.agents import Policy, plot_return_distributions

warnings.warn(f"{__name__} is deprecated; use parenv.agents.plot_return_distributions", DeprecationWarning, 2)


class Scene(NamedTuple):
    """One column of the figure."""

    title: str
    picture: np.ndarray
    observation: np.ndarray


def save_distributions(
    policy: Policy, scenes: Sequence[Scene], actions: Sequence[str], path: str | os.PathLike[str]
) -> Path:
    """Do as `plot_return_distributions` does."""
    return plot_return_distributions(policy, scenes, actions, path)
