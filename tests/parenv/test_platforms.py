"""The main job on each system's own implementation, in fresh interpreters. On Linux, also on macOS's."""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from parenv import files
from parenv.workers.process.channel import MAX_SELECTED, wait_readable
from tests.helpers import (
    KILLED,
    ROOT,
    WINDOWS,
    eventually,
    is_running,
    kill,
    needs_linux,
    run_script,
    start_script,
)

AS_MACOS = {"PYTHONPATH": os.pathsep.join([str(Path(__file__).with_name("as_macos")), str(ROOT)])}


@pytest.fixture(params=[pytest.param({}, id="native"), pytest.param(AS_MACOS, id="as macOS", marks=needs_linux)])
def environment(request):
    return os.environ | request.param


@needs_linux
def test_as_macos_no_process_imports_or_uses_what_only_linux_has(tmp_path):
    source = """
        import parenv, tests.toys

        def linux_parts():
            modules = {"parenv.system.linux", "parenv.workers.process.semaphore"} & set(sys.modules)
            return len(modules), "memfd:parenv" in open("/proc/self/maps").read()

        with parenv.SubprocVecEnv([tests.toys.Counter]) as envs:
            print(linux_parts(), *envs.call("run", linux_parts))
    """
    assert run_script(tmp_path, source, env=os.environ | AS_MACOS) == "(0, False) (0, False)\n"
    assert run_script(tmp_path, source) == "(2, True) (2, True)\n"


def test_the_readmes_first_example(environment, tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]
    assert "SubprocVecEnv" in example
    assert run_script(tmp_path, f"{example}\nprint(obs.shape, rewards.sum())", env=environment) == "(64, 4) 64.0\n"


def test_a_worker_is_the_process_that_was_started_and_runs_in_the_same_venv(environment, tmp_path):
    source = """
        import os, parenv, tests.toys
        with parenv.SubprocVecEnv([tests.toys.Counter]) as envs:
            (found,) = envs.call("run", lambda: (os.getpid(), sys.prefix, sys.executable))
            assert found == (*envs.worker_pids, sys.prefix, sys.executable), found
    """
    run_script(tmp_path, source, env=environment)


def test_pettingzoo_steps_as_it_does_in_one_process(environment, tmp_path):
    source = """
        import parenv
        from mpe2 import simple_spread_v4
        from tests.helpers import assert_identical

        env_fns = [simple_spread_v4.parallel_env] * 2
        with parenv.SubprocVecEnv(env_fns, num_workers=2) as ours, parenv.SerialVecEnv(env_fns) as serial:
            assert_identical(ours.reset(seed=0), serial.reset(seed=0))
            for _ in range(30):
                actions = serial.action_space.sample()
                assert_identical(ours.step(actions), serial.step(actions))
            print(ours.num_envs)
    """
    assert run_script(tmp_path, source, env=environment | {"PYGAME_HIDE_SUPPORT_PROMPT": "1"}) == "6\n"


def test_the_first_ready_worker_is_received_while_another_is_busy(environment, tmp_path):
    source = """
        import pathlib, time, parenv
        from tests.toys import Counter, at_step

        def wait():
            while not pathlib.Path("go").exists():
                time.sleep(0.01)

        with parenv.SubprocVecEnv([lambda: Counter(at_step(1, wait)), Counter], num_workers=2) as envs:
            envs.reset()
            envs.send([0, 0])
            print(envs.recv()[4]["rows"])
            pathlib.Path("go").touch()
            print(envs.recv()[4]["rows"])
    """
    assert run_script(tmp_path, source, env=environment) == "[1]\n[0]\n"


START_A_CHILD = """
        import os, subprocess, warnings, parenv
        from tests.toys import Counter, at_step, sleep_forever

        def start_a_child():
            return subprocess.Popen([sys._base_executable, "-S", "-c", "import time; time.sleep(120)"]).pid
"""


def test_a_killed_worker_is_named_and_restarted_and_its_child_ends(environment, tmp_path):
    source = f"""{START_A_CHILD}
        from tests.helpers import eventually, is_running, kill

        with parenv.SubprocVecEnv([Counter] * 2, num_workers=2, on_error="restart") as envs:
            envs.reset()
            children = envs.call("run", start_a_child)
            kill(envs.worker_pids[1])
            with warnings.catch_warnings(record=True) as caught:
                print([envs.step([0, 0])[3].tolist() for _ in range(2)], caught[0].message)
            assert eventually(lambda: [is_running(pid) for pid in children] == [True, False])
    """
    out = run_script(tmp_path, source, env=environment)
    assert out.startswith("[[False, True], [False, False]]")
    assert f"worker 1 (env 1) {KILLED} during step" in out


def test_a_timeout_names_the_env_and_close_ends_its_worker(environment, tmp_path):
    source = """
        import parenv
        from tests.toys import Counter, at_step, sleep_forever

        envs = parenv.SubprocVecEnv([Counter, lambda: Counter(at_step(1, sleep_forever))], num_workers=1, timeout=1)
        envs.reset()
        print(*envs.worker_pids)
        try:
            envs.step([0, 0])
        except parenv.WorkerError as error:
            print(error)
        envs.close(timeout=0.5)
    """
    pid, message, *_ = run_script(tmp_path, source, env=environment).splitlines()
    assert message == "worker 0 (envs 0-1) hung during step: no answer within timeout=1 s. It was in env 1."
    assert not is_running(int(pid))


def test_busy_workers_and_their_children_end_with_a_killed_parent(environment, tmp_path):
    source = f"""{START_A_CHILD}
        envs = parenv.SubprocVecEnv([lambda: Counter(at_step(1, sleep_forever))])
        envs.reset()
        children = envs.call("run", start_a_child)
        envs.step_async([0])
        print(os.getpid(), *envs.worker_pids, *children)
        envs.step_wait()
    """
    with start_script(tmp_path, source, env=environment) as script:
        parent, worker, child = map(int, script.stdout.readline().split())
        assert is_running(worker)
        assert is_running(child)
        kill(parent)
        assert eventually(lambda: not is_running(worker) and not is_running(child), 20)


@pytest.mark.timeout(600)
def test_more_workers_than_windows_can_wait_on_as_handles(environment, tmp_path):
    """The limit is 63. Every step is slow, so that the parent has to wait for all 70 workers."""
    source = """
        import time, parenv
        from tests.helpers import FAST_START
        from tests.toys import Counter

        env_fns = [lambda: Counter(lambda *_: time.sleep(0.3))] * 70
        with parenv.SubprocVecEnv(env_fns, num_workers=70, context=FAST_START) as envs:
            envs.reset()
            print(len(set(envs.worker_pids)), envs.step([0] * 70)[1].sum())
    """
    with start_script(tmp_path, source, env=environment) as script:
        out, err = script.communicate()
    assert out == "70 70.0\n", err


@pytest.mark.skipif(not WINDOWS, reason="only Windows limits the sockets that can be waited on")
@pytest.mark.timeout(60)
def test_waiting_on_more_sockets_than_select_takes_returns_for_the_last_one():
    pairs = [socket.socketpair() for _ in range(MAX_SELECTED + 1)]
    try:
        pairs[-1][1].send(b"!")
        wait_readable([ours for ours, _ in pairs], 3600)
    finally:
        for pair in pairs:
            for sock in pair:
                sock.close()


def test_a_file_is_replaced_once_its_reader_has_closed_it(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with path.open("rb") as reader:
        closer = threading.Timer(0.3, reader.close)
        closer.start()
        files.write_atomically(path, b"new")
        closer.join()
    assert path.read_bytes() == b"new"


@pytest.mark.skipif(not WINDOWS, reason="only Windows refuses to replace an open file")
def test_a_file_that_stays_open_is_kept_and_the_error_says_to_close_it(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "REPLACE_SECONDS", 0.1)
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with path.open("rb"), pytest.raises(PermissionError, match=r"cannot write .*file .* close the program"):
        files.write_atomically(path, b"new")
    assert (path.read_bytes(), os.listdir(tmp_path)) == (b"old", ["file"])


def test_a_tensor_file_is_replaced_while_the_tensors_that_were_read_from_it_are_in_use(tmp_path):
    import torch

    from parenv.agents.io import tensor_file

    path = tmp_path / "weights.safetensors"
    tensor_file.write(path, {"weight": torch.zeros(3)}, {})
    old, _ = tensor_file.read(path)
    tensor_file.write(path, {"weight": torch.ones(3)}, {})
    assert (old["weight"].tolist(), tensor_file.read(path)[0]["weight"].tolist()) == ([0, 0, 0], [1, 1, 1])


def test_a_clone_without_symlinks_imports_the_envs_and_the_agents_from_its_root(tmp_path):
    for name in ("parenv", "envs", "agents"):
        ignored = shutil.ignore_patterns("__pycache__", "envs", "agents")
        shutil.copytree(ROOT / name, tmp_path / name, ignore=ignored)
    for name in ("envs", "agents"):
        (tmp_path / "parenv" / name).write_text(f"../{name}")  # as git writes a symlink with core.symlinks=false
    source = "import parenv.envs.digits as a, parenv.agents.presets as b; print(a.__file__); print(b.__file__)"
    out = subprocess.check_output([sys.executable, "-c", source], cwd=tmp_path, text=True)
    assert list(map(Path, out.splitlines())) == [tmp_path / "envs/digits.py", tmp_path / "agents/presets/__init__.py"]
