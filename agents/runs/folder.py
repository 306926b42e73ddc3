"""A run's folder: the names in it, who may write there, and its settings file."""

import contextlib
import importlib.metadata
import itertools
import json
import os
import platform
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from parenv.agents.io.errors import check_version, reading
from parenv.agents.io.policy_file import CHECKPOINT_NAME, FILE_NAME
from parenv.files import PARTIAL, FixedPath, write_atomically, writing
from parenv.options import suggestion

FORMAT_VERSION = 3
PACKAGES = ("parenv", "torch", "numpy", "numba", "gymnasium", "pettingzoo")


class Folder:
    """`Folder` names the files in a run's folder, locks it, and reads and writes its settings."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._root = FixedPath(path)
        root = self._root.absolute
        self.settings = root / "settings.json"
        self.metrics = root / "metrics.jsonl"
        self.curve = root / "curve.png"
        self.latest = root / CHECKPOINT_NAME
        self.best = root / "best.safetensors"
        self.policy = root / FILE_NAME
        self.events = root / "tensorboard"
        self.demonstrations = root / "demonstrations.safetensors"

    @property
    def path(self) -> Path:
        """The folder as it was given, or its absolute path if the working folder has changed since."""
        return self._root.current

    def numbered(self, steps: int) -> Path:
        """Return the path of the numbered checkpoint of a step."""
        return self._root.absolute / f"step-{steps:010}.safetensors"

    def check_unused(self) -> None:
        """Raise `FileExistsError` if the folder already holds any of a run's files."""
        for file in (self.settings, self.policy, self.latest, self.best, self.metrics, self.curve):
            if file.exists():
                what = "a run" if file is self.settings else "a policy" if file is self.policy else file.name
                other = ", or resume that one" if file is self.settings else ""
                raise FileExistsError(f"{self.path} already holds {what}; choose another folder{other}")

    def check_holds(self, file: Path) -> None:
        """Raise `FileNotFoundError` unless the folder exists and holds `file`."""
        if not self.path.exists():
            beside = map(str, self.path.parent.glob("*/"))
            raise FileNotFoundError(f"there is no run at {self.path}{suggestion(str(self.path), beside)}")
        if not file.is_file():
            seed = min(self.path.glob("seed-*/"), default=None)
            hint = "give the folder of a training run" + (f", such as {seed}" if seed else "")
            raise FileNotFoundError(f"{self.path} has no {file.name}; {hint}")

    def stamp(self) -> tuple[int, int] | None:
        """Return a value that changes whenever the latest checkpoint is replaced, or None if there is none."""
        with contextlib.suppress(FileNotFoundError):
            return (found := self.latest.stat()).st_ino, found.st_mtime_ns
        return None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out. The system lets go of the lock if this one is killed."""
        from filelock import FileLock, Timeout

        lock = FileLock(self._root.absolute / ".lock", timeout=0)
        with writing(self.path), contextlib.suppress(Timeout):
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        if not lock.is_locked:
            hint = "stop that run first, or choose another folder"
            raise BlockingIOError(f"{self.path} is being trained already; {hint}")
        try:
            for drafts in self.path.glob(f".*{PARTIAL}"):
                shutil.rmtree(drafts, ignore_errors=True)
            yield
        finally:
            lock.release()

    def write_settings(self, settings: dict[str, Any]) -> None:
        """Write the settings file, adding the format version and the versions of the packages."""
        content = {"version": FORMAT_VERSION, **settings, "versions": _versions()}
        text = json.dumps(content, indent=2, default=lambda number: number.item())
        write_atomically(self.settings, f"{text}\n".encode())

    def read_settings(self) -> dict[str, Any]:
        """Return the settings file's contents, or raise `ValueError` if it is damaged or too new."""
        self.check_holds(self.settings)
        with self.reading_settings():
            settings = json.loads(self.settings.read_bytes())
            check_version(self.settings, settings["version"], FORMAT_VERSION)
            return settings | {key: settings[key] for key in ("agent", "config", "run", "job")}

    def reading_settings(self) -> contextlib.AbstractContextManager[None]:
        """Return a context in which an error from malformed settings becomes one that names their file."""
        return reading(self.settings, "a run's settings", "restore it")


def new_path(name: str, parent: Path = Path("runs")) -> Path:
    """Create a new folder under runs/ and return its path. Runs that start in the same second get one each."""
    stem = f"{re.sub(r'[^A-Za-z0-9_.-]+', '-', name)}-{time.strftime('%Y%m%d-%H%M%S')}"
    for count in itertools.count(1):
        path = parent / (stem if count == 1 else f"{stem}-{count}")
        with writing(path), contextlib.suppress(FileExistsError):
            path.mkdir(parents=True)
            break
    return path


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions
