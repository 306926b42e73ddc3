import shlex
import sys

import pytest

from parenv.cli import main


@pytest.fixture
def parenv(tmp_path, monkeypatch, capsys):
    """Run a command line in a scratch folder, and return its output, or its message if the exit status is not 0."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)

    def run(line):
        try:
            assert main(shlex.split(line)) == 0
        except SystemExit as stop:
            if stop.code:
                return stop.code if isinstance(stop.code, str) else f"error: {capsys.readouterr().err}"
        return capsys.readouterr().out

    return run
