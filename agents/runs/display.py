"""What a run shows as it trains: a live panel, plain lines, or nothing."""

import contextlib
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence

from parenv.agents.runs.config import Display
from parenv.agents.runs.control import Control
from parenv.agents.runs.logging import Record
from parenv.agents.runs.report import Report

PANEL_SECONDS, LINE_SECONDS = 2.0, 5.0
"""The intervals between reports. Drawing the panel takes about 6 ms."""


class Screen:
    """A screen draws reports, and says when the next is due."""

    def __init__(self, draw: Callable[[Report, str], None], seconds: float) -> None:
        self._draw = draw
        self._seconds = seconds
        self._next = -math.inf

    def is_due(self, seconds: float) -> bool:
        """Tell whether it is time for another report, after `seconds` of training."""
        return seconds >= self._next

    def show(self, report: Report, note: str = "") -> None:
        """Draw a report now, with an optional note such as the run's status."""
        self._next = report.progress.seconds + self._seconds
        self._draw(report, note)


@contextlib.contextmanager
def open_screen(
    kind: Display, heading: str, title: str, history: Sequence[Record], control: Control
) -> Iterator[Screen]:
    """Print `heading`, and then show a panel named `title`, or lines.

    `history` is the log's own list, which grows. The panel's keys make their requests through `control`.
    """
    if kind != "none":
        print(heading, flush=True)
    if kind == "panel" or (kind == "auto" and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"):
        from rich.live import Live

        from parenv.agents.runs.panel import panel

        with control.listening() as has_keys, Live(auto_refresh=False) as live:

            def draw(report: Report, note: str) -> None:
                keys = f"p: {'resume' if note == 'paused' else 'pause'}   q: save and quit" if has_keys else None
                live.update(panel(title, report, history, note, keys), refresh=True)

            yield Screen(draw, PANEL_SECONDS)
    elif kind == "none":
        yield Screen(lambda report, note: None, math.inf)
    else:
        yield Screen(_print_line, LINE_SECONDS)


def _print_line(report: Report, note: str) -> None:
    print("   ".join([str(report.progress), *report.env_metrics, note]).rstrip(), flush=True)
