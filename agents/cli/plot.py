"""`parenv plot`."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from parenv import flags
from parenv.agents.runs.curves import save_curves
from parenv.agents.runs.folder import Folder
from parenv.agents.runs.logging import read_metrics
from parenv.options import check_choice, suggestion


@dataclass(frozen=True, kw_only=True)
class Plot:
    """Draw the learning curves of runs, finished or not, on one chart."""

    runs: Positional[tuple[Path, ...]]
    """The folders of the runs to draw."""
    metric: tuple[str, ...] = ("mean_return",)
    """Keys of metrics.jsonl, such as env/score or loss/entropy. Each gets a chart."""
    against: Literal["steps", "episodes", "seconds"] = "steps"
    """The horizontal axis."""
    out: Path = Path("curves.png")
    """A .png, .svg or .pdf file."""


def main(argv: Sequence[str]) -> None:
    """Run the command."""
    given = flags.parse(Plot, "plot", argv)
    runs = {}
    if not (given.runs and given.metric):
        raise ValueError("give a run to draw, and a metric after any --metric, as in: parenv plot runs/*")
    check_choice("the suffix of --out", given.out.suffix.lower(), [".png", ".svg", ".pdf"])
    folders = [Folder(path) for path in given.runs]
    logged = [folder for folder in folders if folder.metrics.exists()]
    for folder in folders:
        if logged and folder not in logged and folder.path.exists():  # A glob may match other things.
            warnings.warn(f"{folder.path} is left out, since it has no {folder.metrics.name}", stacklevel=1)
            continue
        folder.check_holds(folder.metrics)
        runs[str(folder.path)] = read_metrics(folder.metrics)
    known = sorted({key for records in runs.values() for record in records for key in record})
    for metric in given.metric:
        if metric not in known:
            hint = suggestion(metric, known) or (f"; they have {', '.join(known)}" if known else "; train for longer")
            raise ValueError(f"no run has logged {metric!r}{hint}")
    save_curves(runs, given.metric, given.against, given.out)
    print("Wrote", given.out)
