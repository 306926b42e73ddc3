"""A run's metrics, as JSON Lines and for TensorBoard."""

import contextlib
import json
import math
from pathlib import Path

from parenv.agents.io.errors import reading
from parenv.agents.runs.folder import Folder
from parenv.files import write_atomically, writing

Record = dict[str, float]


class MetricsLog:
    """This logs records from `steps` on. It drops earlier records of later steps, since that training was lost."""

    def __init__(self, folder: Folder, steps: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._folder = folder
        earlier = read_metrics(folder.metrics) if folder.metrics.exists() else []
        self.records = [record for record in earlier if record["steps"] <= steps]
        write_atomically(folder.metrics, b"".join(map(_line, self.records)))
        with writing(folder.events):
            self._writer = SummaryWriter(folder.events.absolute(), purge_step=steps + 1)

    def add(self, record: Record) -> None:
        """Write a record at once, so that a full disk is an error here."""
        record = {key: value for key, value in record.items() if math.isfinite(value)}
        self.records.append(record)
        with writing(self._folder.metrics), self._folder.metrics.open("ab") as file:
            file.write(_line(record))
        with writing(self._folder.events):
            for key in record.keys() - {"steps"}:
                self._writer.add_scalar(key, record[key], int(record["steps"]))
            self._writer.flush()

    def close(self) -> None:
        """End TensorBoard's thread. A failed write has already been reported by `add`."""
        with contextlib.suppress(OSError):
            self._writer.close()


def read_metrics(path: Path) -> list[Record]:
    """Return the records of a metrics file in order of steps, without a last line that was cut short."""
    *lines, _ = path.read_bytes().split(b"\n")
    with reading(path, "a run's metrics", "fix it or remove it"):
        records = [json.loads(line) for line in lines if line.strip()]
        return sorted(records, key=lambda record: int(record["steps"]))


def _line(record: Record) -> bytes:
    return f"{json.dumps(record)}\n".encode()
