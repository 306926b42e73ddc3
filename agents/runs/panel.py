"""The live panel."""

import math
from collections.abc import Sequence

import numpy as np
from rich.console import Group
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from parenv.agents.runs.logging import Record
from parenv.agents.runs.report import Report

MAX_WIDTH = 100
BLOCKS = "▁▂▃▄▅▆▇█"
CURVE_WIDTH = 40


def panel(title: str, report: Report, history: Sequence[Record], note: str, keys: str | None = None) -> Panel:
    """Lay out a report as a panel, with a curve of the mean returns in `history`, and a hint of the `keys`."""
    progress = report.progress
    returns = report.statistics.returns
    left = f"{_clock(progress.seconds * (1 / progress.done - 1))} left" if progress.done else "starting"
    top = Table.grid(Column(ratio=1), Column(), padding=(0, 2), expand=True)
    status = Text(f"{progress.done:.0%}   {_clock(progress.seconds)}   {note or left}")
    top.add_row(ProgressBar(1, progress.done), status)

    recent = ["no episode has ended yet"]
    if len(returns):
        recent = [f"{_number(returns.mean())} over the last {len(returns):,}"]
        recent.append(f"from {_number(returns.min())} to {_number(returns.max())}")
    if progress.evaluation is not None:
        recent.append(f"evaluation {_number(progress.evaluation.mean)}")
    if progress.rating is not None:
        recent.append(f"rating {_number(progress.rating)}")
    rows = {
        "steps": [f"{progress.steps:,}", f"{report.speed:,.0f} a second", f"{progress.episodes:,} episodes"],
        "return": recent,
        "policies": [f"{name} {_number(value)}" for name, value in progress.returns.items()],
        "so far": [_curve(history)],
        "env": report.env_metrics,
        "losses": [f"{key} {_number(loss)}" for key, loss in progress.losses.items()],
        "metrics": [f"{key} {_number(value)}" for key, value in progress.metrics.items()],
        "time": [f"{activity} {share:.0%}" for activity, share in report.time_shares.items()],
    }
    table = Table.grid(Column(style="cyan", no_wrap=True), Column(), padding=(0, 2))
    for name, parts in rows.items():
        if any(parts):  # Lines break between the parts, and not within them.
            table.add_row(name, Text("   ".join(part.replace(" ", "\N{NO-BREAK SPACE}") for part in parts)))
    return Panel(
        Group(top, table), title=Text(title), title_align="left", subtitle=keys, subtitle_align="right", width=MAX_WIDTH
    )


def _curve(history: Sequence[Record]) -> str:
    picks = np.unique(np.linspace(0, len(history) - 1, CURVE_WIDTH).round().astype(int)) if history else ()
    means = np.array([history[pick]["mean_return"] for pick in picks if "mean_return" in history[pick]])
    if len(means) < 2:
        return ""
    heights = (means - means.min()) / (np.ptp(means) or 1) * (len(BLOCKS) - 1)
    return "".join(BLOCKS[round(height)] for height in heights)


def _clock(seconds: float) -> str:
    if not math.isfinite(seconds):
        return "?"
    hours, rest = divmod(round(seconds), 3600)
    return f"{hours}:{rest // 60:02}:{rest % 60:02}" if hours else f"{rest // 60}:{rest % 60:02}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
