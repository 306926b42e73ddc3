"""Learning curves."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from parenv.agents.runs.logging import Record
from parenv.files import replacing


def save_curves(runs: Mapping[str, Sequence[Record]], metrics: Sequence[str], against: str, path: Path) -> None:
    """Save an image with a chart for each metric and a line for each run. `against` is the horizontal axis's key."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(7, 1 + 2.8 * len(metrics)), layout="constrained")
    charts = figure.subplots(len(metrics), squeeze=False, sharex=True)[:, 0]
    for chart, metric in zip(charts, metrics, strict=True):
        for records in runs.values():
            known = [record for record in records if metric in record]
            points = ([record[key] for record in known] for key in (against, metric))
            chart.plot(*points, marker="." if len(known) < 20 else None)
        chart.set_ylabel(metric.replace("_", " "), parse_math=False)
        chart.grid(alpha=0.3)
        chart.spines[["top", "right"]].set_visible(False)
    charts[-1].set_xlabel(against)
    charts[-1].set_xlim(left=0)
    charts[-1].xaxis.set_major_formatter(EngFormatter(sep=""))
    if len(runs) > 1:
        legend = charts[0].legend(charts[0].lines, [""] * len(runs), fontsize="small")
        for text, name in zip(legend.get_texts(), runs, strict=True):  # `legend` itself reads names as markup.
            text.set(text=name, parse_math=False)
    else:
        charts[0].set_title(*runs, parse_math=False)
    with replacing(path) as draft:
        figure.savefig(draft, dpi=110)
