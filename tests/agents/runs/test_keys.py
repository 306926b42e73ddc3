"""The panel's keys, pressed in a real terminal."""

import os
import select
import subprocess
import sys

import pytest

pty = pytest.importorskip("pty")
termios = pytest.importorskip("termios")

# A process that leads its session gains a controlling terminal by asking for one.
COMMAND = """
import fcntl, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
from parenv.cli import main
main("train CartPole-v1 --backend serial --num-envs 2 --minutes 60 --out run".split())
"""


def test_keys_pause_resume_and_quit_and_are_not_echoed(tmp_path):
    keyboard, terminal = pty.openpty()
    earlier, shown = termios.tcgetattr(terminal), bytearray()

    def wait_for(text):
        start = len(shown)
        while text not in shown[start:]:
            assert process.poll() is None or select.select([keyboard], [], [], 0)[0], shown.decode()
            if select.select([keyboard], [], [], 0.1)[0]:
                shown.extend(os.read(keyboard, 65536))

    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    process = subprocess.Popen(
        [sys.executable, "-c", COMMAND], cwd=tmp_path, env=environment, start_new_session=True, **streams
    )
    try:
        wait_for(b"p: pause")
        os.write(keyboard, b"zzz quip\n")
        wait_for(b"p: pause")
        os.write(keyboard, b"p")
        wait_for(b"p: resume")
        os.write(keyboard, b"p")
        wait_for(b"p: pause")
        os.write(keyboard, b"q")
        wait_for(b"parenv eval run")
        assert termios.tcgetattr(terminal) == earlier
        assert process.wait() == 0
    finally:
        process.kill()
        process.wait()
        os.close(keyboard)
        os.close(terminal)
    assert b"zzz" not in shown
    assert b"parenv train --resume run" in shown
