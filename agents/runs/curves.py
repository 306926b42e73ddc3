"""Learning curves."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from parenv.agents.runs.logging import Record
from parenv.files import replacing


def save_curves(
    runs: Mapping[str, Sequence[Sequence[Record]]], metrics: Sequence[str], against: str, path: Path
) -> None:
    """Save an image with a chart for each metric, and a line for each name in `runs`.

    A name with several runs gets their mean, in a band of one standard deviation. `against` is the horizontal axis.
    """
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(7, 1 + 2.8 * len(metrics)), layout="constrained")
    charts = figure.subplots(len(metrics), squeeze=False, sharex=True)[:, 0]
    for chart, metric in zip(charts, metrics, strict=True):
        for seeds in runs.values():
            x, mean, std = mean_curve(seeds, metric, against)
            (line,) = chart.plot(x, mean, marker="." if len(x) < 20 else None)
            if len(seeds) > 1:
                chart.fill_between(x, mean - std, mean + std, color=line.get_color(), alpha=0.2, linewidth=0)
        chart.set_ylabel(metric.replace("_", " "), parse_math=False)
        chart.grid(alpha=0.3)
        chart.spines[["top", "right"]].set_visible(False)
    charts[-1].set_xlabel(against)
    charts[-1].set_xlim(left=0)
    charts[-1].xaxis.set_major_formatter(EngFormatter(sep=""))
    names = [name if len(seeds) == 1 else f"{name} (mean ± s.d. of {len(seeds)})" for name, seeds in runs.items()]
    if len(runs) > 1:
        legend = charts[0].legend(charts[0].lines, [""] * len(runs), fontsize="small")
        for text, name in zip(legend.get_texts(), names, strict=True):  # `legend` itself reads names as markup.
            text.set(text=name, parse_math=False)
    else:
        charts[0].set_title(names[0], parse_math=False)
    with replacing(path) as draft:
        figure.savefig(draft, dpi=110)


def mean_curve(runs: Sequence[Sequence[Record]], metric: str, against: str) -> tuple[np.ndarray, ...]:
    """Return positions on the horizontal axis, and the mean and standard deviation of some runs' `metric` at each.

    Runs log at different positions, so each is interpolated, over the range that all of them cover.
    """
    curves = [np.array([(each[against], each[metric]) for each in records if metric in each]).T for records in runs]
    curves = [curve for curve in curves if curve.size] or [np.zeros((2, 0))]
    if len(curves) == 1:
        return *curves[0], np.zeros(curves[0].shape[1])
    x = np.unique(np.concatenate([own for own, _ in curves]))
    x = x[(x >= max(own[0] for own, _ in curves)) & (x <= min(own[-1] for own, _ in curves))]
    values = np.array([np.interp(x, *curve) for curve in curves])
    return x, values.mean(axis=0), values.std(axis=0, ddof=1)
