"""Plots of what a policy has learned."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from parenv.agents.policy import Policy

Panel = tuple[str, np.ndarray, np.ndarray]


def plot_return_distributions(
    policy: Policy, panels: Sequence[Panel], actions: Sequence[str], path: str | os.PathLike[str]
) -> Path:
    """Draw some frames of an env, each above the returns that a C51 policy predicts there, and return the file's path.

    Args:
        policy: A policy that C51 trained on one group of agents. Another algorithm's raises `TypeError`.
        panels: A title, a frame [height, width, 3] and its observation array, for each column of the figure.
        actions: The name of each action, for the legends.
        path: The image file to write, such as distributions.png.
    """
    from matplotlib.figure import Figure

    support, probs = policy.return_distributions(np.stack([obs for _, _, obs in panels]))
    figure = Figure(figsize=(2.9 * len(panels), 6.4), layout="constrained")
    images, charts = figure.subplots(2, len(panels), squeeze=False, sharey="row", height_ratios=[3, 2])
    for (title, frame, _), predicted, image, chart in zip(panels, probs, images, charts, strict=True):
        image.imshow(frame)
        image.set_title(title, parse_math=False)
        image.set_axis_off()
        bars = [chart.bar(support, masses, support[1] - support[0], alpha=0.6) for masses in predicted]
        chart.set_xlabel("discounted return")
        legend = chart.legend(bars, [""] * len(bars), loc="upper center", fontsize="small")
        for text, name, masses in zip(legend.get_texts(), actions, predicted, strict=True):
            text.set(text=f"{name}: mean {masses @ support:.1f}", parse_math=False)
    charts[0].set_ylabel("probability")
    charts[0].set_ylim(0, 1.3 * probs.max())
    figure.savefig(path, dpi=100)
    return Path(path)
