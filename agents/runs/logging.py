"""A run's metrics, as JSON Lines and for TensorBoard."""

import json
import math
import time
from pathlib import Path
from types import SimpleNamespace

from parenv.agents.io.errors import reading
from parenv.agents.runs.folder import Folder
from parenv.files import write_whole, writing

Record = dict[str, float]


class MetricsLog:
    """Each record goes straight to the system, so a full disk is an error here and not in a thread."""

    def __init__(self, folder: Folder, steps: int) -> None:
        """Goes on from `steps`. What was logged after that was lost with the training that it describes."""
        from tensorboard.compat.proto.event_pb2 import SessionLog

        self._lines, self._events = folder.metrics, folder.events / f"events.out.tfevents.{time.time_ns()}"
        earlier = read_metrics(self._lines) if self._lines.exists() else []
        self.records = [record for record in earlier if record["steps"] <= steps]
        write_whole(self._lines, b"".join(map(_line, self.records)))
        with writing(folder.events):
            folder.events.mkdir(exist_ok=True)
        self._tell_tensorboard(file_version="brain.Event:2")
        self._tell_tensorboard(step=steps + 1, session_log=SessionLog(status=SessionLog.START))

    def add(self, record: Record) -> None:
        record = {key: value for key, value in record.items() if math.isfinite(value)}
        self.records.append(record)
        _append(self._lines, _line(record))
        values = [{"tag": key, "simple_value": value} for key, value in record.items() if key != "steps"]
        self._tell_tensorboard(step=int(record["steps"]), summary={"value": values})

    def _tell_tensorboard(self, **fields: object) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        file = SimpleNamespace(write=lambda content: _append(self._events, content))
        RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())


def read_metrics(path: Path) -> list[Record]:
    """Without a last line that was cut short."""
    *lines, _ = path.read_bytes().split(b"\n")
    with reading(path, "a run's metrics", "mend it or remove it"):
        records = [json.loads(line) for line in lines if line.strip()]
        return sorted(records, key=lambda record: int(record["steps"]))


def _line(record: Record) -> bytes:
    return f"{json.dumps(record)}\n".encode()


def _append(path: Path, content: bytes) -> None:
    with writing(path), path.open("ab") as file:
        file.write(content)
