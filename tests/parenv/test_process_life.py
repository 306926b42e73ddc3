"""Forks, suspensions, terminals, closed descriptors and other threads cause no hang, orphan or false alarm."""

import math
import os
import signal
import subprocess
import threading
import time
import warnings
from functools import partial

import numpy as np
import psutil
import pytest
from gymnasium.error import ClosedEnvironmentError

from parenv import SerialVecEnv, SubprocVecEnv, WorkerError
from tests.helpers import (
    BACKENDS,
    FORKED,
    eventually,
    every_backend,
    every_child_backend,
    is_running,
    kill,
    needs_linux,
    on,
    run_script,
    start_script,
)
from tests.toys import Counter, at_step, sleep_forever


@needs_linux
@pytest.mark.parametrize("arguments", ["'subproc'", "'subproc', context='fork'", "'shm'", "'thread'"])
def test_a_fork_can_neither_step_nor_close_its_parents_envs(arguments, tmp_path):
    source = f"""
        import os, warnings, gymnasium, parenv
        from tests.toys import Counter
        warnings.simplefilter("ignore")
        with parenv.make_vec(Counter, 2, {arguments}) as envs:
            envs.reset()
            if (child := os.fork()) == 0:
                try:
                    envs.step([0, 0])
                except gymnasium.error.ClosedEnvironmentError as error:
                    print("forked from" in str(error))
                sys.exit()
            os.waitpid(child, 0)
            print(envs.step([0, 0])[0][:, 0])
    """
    assert run_script(tmp_path, source) == "True\n[1. 1.]\n"


@needs_linux
def test_a_fork_has_its_own_copy_of_serial_envs():
    with SerialVecEnv([Counter]) as envs:
        envs.reset()
        if (child := os.fork()) == 0:
            os._exit(int([envs.step([0]) for _ in range(3)][-1][0][0, 0]))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
        assert envs.step([0])[0][0, 0] == 1


@needs_linux
@pytest.mark.parametrize("call", ["envs.step([0])", "envs.send([0]), time.sleep(0.3), envs.step_wait(timeout=2)"])
def test_a_job_that_is_suspended_for_longer_than_its_timeout_carries_on(call, tmp_path):
    source = f"""
        import time, parenv
        from tests.toys import Counter
        def work(env, result):
            print("working", flush=True)
            for _ in range(12):
                time.sleep(0.05)
        with parenv.make_vec(lambda: Counter(work), 1, timeout=2) as envs:
            envs.reset()
            {call}
            print("done")
    """
    with start_script(tmp_path, source) as script:
        assert script.stdout.readline() == "working\n"
        job = [parent := psutil.Process(script.pid), *parent.children()]
        time.sleep(0.1)
        for process in job:
            process.suspend()
        time.sleep(2.5)
        for process in job:
            process.resume()
        assert script.communicate(timeout=60) == ("done\n", "")


@on({"subproc": SubprocVecEnv, "forked": FORKED, "ray": BACKENDS["ray"]})
def test_a_replacement_starts_in_the_folder_of_the_worker_that_it_replaces(backend, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with backend([partial(Counter, at_step(1, lambda: os._exit(1)))], on_error="restart") as envs:
        envs.reset()
        monkeypatch.chdir(tmp_path.parent)
        with pytest.warns(RuntimeWarning, match="restart"):
            envs.step([0])
        assert envs.call("run", os.getcwd) == (str(tmp_path.resolve()),)


@needs_linux
@pytest.mark.parametrize("context", [None, "fork"])
def test_an_envs_child_that_uses_the_terminal_does_not_stop_its_worker(context, tmp_path):
    source = f"""
        import os, pty, subprocess, warnings, parenv
        from tests.toys import Counter
        warnings.simplefilter("ignore")
        def record(env, result):
            subprocess.run("stty -echo; stty tostop < /dev/tty; echo loud; read line; read line < /dev/tty", shell=True)
        child, terminal = pty.fork()
        if child == 0:
            with parenv.make_vec(lambda: Counter(record), 1, context={context!r}, timeout=20) as envs:
                envs.reset()
                os._exit(int(envs.step([0])[1][0]) + 6)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_script(tmp_path, source) == "7\n"


@needs_linux
@pytest.mark.parametrize("then", ["None", "time.sleep(3600)"])
def test_a_worker_whose_env_closes_every_descriptor_still_ends_with_its_parent(then, tmp_path):
    source = f"""
        import os, time, parenv
        from tests.toys import Counter
        def tidy(env, result):
            os.closerange(3, 1024)
            print(os.getpid(), flush=True)
            {then}
        envs = parenv.make_vec(lambda: Counter(tidy), 1)
        envs.reset(), envs.step([0]), time.sleep(3600)
    """
    with start_script(tmp_path, source) as script:
        worker = int(script.stdout.readline())
        script.kill()
        try:
            assert eventually(lambda: not is_running(worker))
        finally:
            if is_running(worker):
                kill(worker)


@needs_linux
@every_child_backend
def test_an_env_that_closes_its_workers_sockets_is_told_so(backend):
    with backend([Counter]) as envs, pytest.raises(WorkerError, match="must not close descriptors"):
        envs.call("run", lambda: os.closerange(3, 1024))


@needs_linux
@every_child_backend
def test_a_large_message_to_a_stuck_worker_is_a_hang_within_the_timeout(backend, monkeypatch):
    monkeypatch.setattr("parenv.workers.process.worker.BOOT_SECONDS", 3600)
    envs = backend([Counter], timeout=1)
    os.kill(envs.worker_pids[0], signal.SIGSTOP)
    with pytest.raises(WorkerError, match="hung during a call: no answer within timeout=1 s"):
        envs.set_attr("weights", np.zeros(10**6))
    envs.close(terminate=True)


@on({name: each for name, each in BACKENDS.items() if name != "serial"})
@pytest.mark.parametrize("on_error", ["raise", "restart"])
def test_closing_from_another_thread_ends_a_step_with_the_documented_error(backend, on_error):
    envs = backend([partial(Counter, at_step(1, partial(time.sleep, 5)))] * 2, on_error=on_error)
    envs.reset()
    pids = set(envs.worker_pids) - {os.getpid()}
    (closer := threading.Timer(0.2, envs.close, kwargs={"timeout": 0.5})).start()
    with warnings.catch_warnings(), pytest.raises(ClosedEnvironmentError):
        warnings.filterwarnings("error", "restart"), envs.step([0, 0])
    closer.join()
    assert eventually(lambda: not any(map(is_running, pids)))


@needs_linux
def test_closing_from_a_signal_handler_ends_a_step_with_the_documented_error():
    envs = FORKED([partial(Counter, at_step(1, sleep_forever))])
    envs.reset()
    earlier = signal.signal(signal.SIGUSR1, lambda *_: envs.close(terminate=True))
    try:
        with (
            subprocess.Popen(f"sleep 0.3; kill -USR1 {os.getpid()}", shell=True),
            pytest.raises(ClosedEnvironmentError),
        ):
            envs.step([0])
    finally:
        signal.signal(signal.SIGUSR1, earlier)


@every_backend
@pytest.mark.parametrize("seconds", [math.inf, 10**400])
def test_a_timeout_may_be_endless(backend, seconds):
    in_process = backend in (BACKENDS["serial"], BACKENDS["thread"])
    envs = backend([Counter] * 2, **({} if in_process else {"timeout": seconds}))
    envs.reset()
    envs.step_async([0, 0])
    with pytest.raises(ValueError, match="timeout must be a number of seconds or None, not nan"):
        envs.step_wait(math.nan)
    assert envs.step_wait(seconds)[1].tolist() == [1, 1]
    envs.close(timeout=seconds)
    assert envs.closed
