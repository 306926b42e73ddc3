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
    """The folders of the runs to draw. The folder that --seeds makes is drawn as their mean and a band."""
    mean: bool = False
    """Draw all the runs as one mean, in a band of one standard deviation."""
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
    found = {path: _logs(path) for path in given.runs}
    for path, logs in found.items():
        if logs:
            runs[str(Folder(path).path)] = [read_metrics(log) for log in logs]
        elif any(found.values()) and path.exists():  # A glob may match other things.
            warnings.warn(f"{path} is left out, since it has no {Folder(path).metrics.name}", stacklevel=1)
        else:
            Folder(path).check_holds(Folder(path).metrics)
    every_run = [records for seeds in runs.values() for records in seeds]
    if given.mean:
        runs = {"all runs": every_run}
    known = sorted({key for records in every_run for record in records for key in record})
    for metric in given.metric:
        if metric not in known:
            hint = suggestion(metric, known) or (f"; they have {', '.join(known)}" if known else "; train for longer")
            raise ValueError(f"no run has logged {metric!r}{hint}")
    save_curves(runs, given.metric, given.against, given.out)
    print("Wrote", given.out)


def _logs(path: Path) -> list[Path]:
    """Return the metrics file of a run, or else those of the seeds in a folder."""
    own = Folder(path).metrics
    return [own] if own.exists() else sorted(path.glob(f"seed-*/{own.name}"))
