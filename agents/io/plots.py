"""Pictures of what a policy has learned."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from parenv.agents.policy import Policy


class Scene(NamedTuple):
    title: str
    picture: np.ndarray
    observation: np.ndarray


def save_distributions(
    policy: Policy, scenes: Sequence[Scene], actions: Sequence[str], path: str | os.PathLike[str]
) -> Path:
    """Draw each scene above the returns that a C51 policy predicts there for each of `actions`."""
    support, probabilities = policy.return_distributions(np.stack([scene.observation for scene in scenes]))
    figure = Figure(figsize=(2.9 * len(scenes), 6.4), layout="constrained")
    pictures, charts = figure.subplots(2, len(scenes), squeeze=False, sharey="row", height_ratios=[3, 2])
    for scene, predicted, picture, chart in zip(scenes, probabilities, pictures, charts, strict=True):
        picture.imshow(scene.picture)
        picture.set_title(scene.title)
        picture.set_axis_off()
        for name, masses in zip(actions, predicted, strict=True):
            chart.bar(support, masses, support[1] - support[0], alpha=0.6, label=f"{name}: mean {masses @ support:.1f}")
        chart.set_xlabel("discounted return")
        chart.legend(loc="upper center", fontsize="small")
    charts[0].set_ylabel("probability")
    charts[0].set_ylim(0, 1.3 * probabilities.max())
    figure.savefig(path, dpi=100)
    return Path(path)
