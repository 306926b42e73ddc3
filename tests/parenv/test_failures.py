"""Exceptions, crashes, hangs, Ctrl-C and closing, with real processes and signals."""

import ctypes
import gc
import os
import threading
import time
import traceback
from functools import partial

import psutil
import pytest
from gymnasium.error import ResetNeeded

from parenv import SerialVecEnv, SubprocVecEnv, ThreadVecEnv, WorkerError
from parenv.workers import watchdog
from tests.helpers import (
    FORKED,
    KILLED,
    WINDOWS,
    eventually,
    every_backend,
    every_child_backend,
    every_process_backend,
    is_running,
    kill,
    needs_linux,
    needs_unix,
    on,
    run_script,
    start_script,
)
from tests.toys import Counter, Village, at_step, returning, sleep_forever

pytestmark = pytest.mark.timeout(60)


def throw(error):
    raise error


def told(error):
    return "".join(traceback.format_exception(error))


def stack_in(function):
    """A pattern for a worker's stack, which parenv cannot fetch on Windows."""
    return "" if WINDOWS else f".*in {function}"


def crash_in_a_native_thread():
    ctypes.windll.kernel32.SetErrorMode(2)  # shows no dialog
    ctypes.windll.kernel32.CreateThread(None, 0, ctypes.c_void_p(8), None, 0, None)
    sleep_forever()


class TwoArguments(Exception):
    def __init__(self, code, detail):
        super().__init__(f"code {code}: {detail}")
        self.code = code


class HoldsALock(Exception):
    def __init__(self):
        super().__init__("holds a lock")
        self.lock = threading.Lock()


class BrokenReset(Counter):
    def reset(self, **_):
        throw(KeyError("in reset"))


@every_backend
@pytest.mark.parametrize("where", ["factory", "reset", "step", "call"])
def test_an_envs_exception_keeps_its_type_and_gains_its_index_and_traceback(backend, where):
    culprit = {
        "factory": lambda: throw(KeyError("in factory")),
        "reset": BrokenReset,
        "step": partial(Counter, at_step(1, lambda: throw(KeyError("in step")))),
        "call": partial(Counter, length=7),
    }[where]

    def use():
        with backend([Counter, Counter, Counter, culprit]) as envs:
            envs.reset()
            envs.step([0] * 4)
            envs.set_attr("act", [int, int, int, lambda: throw(KeyError("in call"))])
            envs.call("act")

    with pytest.raises(KeyError, match=f"(?s)in {where}.*env 3 ") as caught:
        use()
    assert "in throw" in told(caught.value)


@every_process_backend
@pytest.mark.parametrize(
    ("make", "kind", "text"),
    [
        (lambda: TwoArguments(7, "bad"), TwoArguments, "code 7: bad"),
        (HoldsALock, HoldsALock, "holds a lock"),
        (lambda: OSError(2, "gone", "map.txt"), FileNotFoundError, "map.txt"),
        (lambda: ValueError(threading.Lock()), WorkerError, "raised ValueError"),
        (lambda: SystemExit(3), WorkerError, "raised SystemExit"),
    ],
)
def test_an_awkward_exception_is_rebuilt_or_reported(backend, make, kind, text):
    with backend([Counter, partial(Counter, at_step(1, lambda: throw(make())))]) as envs:
        envs.reset()
        with pytest.raises(kind, match=text) as caught:
            envs.step([0, 0])
        assert "env 1 (worker 1" in told(caught.value)
        assert "in throw" in told(caught.value)


@every_backend
def test_after_an_exception_reset_is_the_way_on(backend):
    with backend([Counter, partial(Counter, at_step(2, lambda: 1 / 0))]) as envs:
        envs.reset()
        envs.step([0, 0])
        with pytest.raises(ZeroDivisionError):
            envs.step([0, 0])
        with pytest.raises(ResetNeeded):
            envs.step([0, 0])
        envs.reset()
        assert envs.step([0, 0])[0][:, 0].tolist() == [1, 1]


@every_process_backend
def test_a_failed_call_leaves_the_envs_usable(backend):
    with backend([Counter] * 2) as envs:
        envs.reset()
        with pytest.raises(AttributeError, match="missing"):
            envs.get_attr("missing")
        with pytest.raises(WorkerError, match="must be picklable"):
            envs.call("run", threading.Lock)
        with pytest.raises(TypeError, match="cannot be pickled"):
            envs.set_attr("lock", [None, threading.Lock()])
        assert envs.step([0, 0])[0][:, 0].tolist() == [1, 1]


def test_an_info_that_cannot_be_pickled_is_an_error():
    with FORKED([lambda: Counter(returning(4, {"lock": threading.Lock()}))]) as envs:
        envs.reset()
        with pytest.raises(WorkerError, match=r"infos.* must be picklable"):
            envs.step([0])


@every_child_backend
@pytest.mark.parametrize(
    ("die", "text"),
    [
        # On Windows, ctypes turns an access violation into an exception unless it happens in a thread of its own.
        (crash_in_a_native_thread, "crashed with status 0xC0000005 during step")
        if WINDOWS
        else (lambda: ctypes.string_at(0), "(?s)was killed by SIGSEGV during step.*string_at"),
        (lambda: kill(os.getpid()), f"{KILLED} during step" + ("" if WINDOWS else "; the system may be out of memory")),
        (lambda: os._exit(3), "exited with code 3 during step"),
    ],
    ids=["segfault", "kill", "exit"],
)
def test_a_dead_worker_is_named_while_another_is_still_stuck(backend, die, text):
    envs = backend([partial(Counter, at_step(1, sleep_forever)), Counter, Counter, partial(Counter, at_step(1, die))])
    envs.reset()
    with pytest.raises(WorkerError, match=text) as caught:
        envs.step([0] * 4)
    assert str(caught.value).startswith("worker 1 (envs 2-3)")
    pids = envs.worker_pids
    envs.close(terminate=True)
    assert not any(map(is_running, pids))


@every_child_backend
def test_a_worker_that_died_while_idle_is_noticed_and_reset_rebuilds_it(backend):
    with backend([Counter] * 2) as envs:
        expected = envs.reset(seed=0)[0]
        envs.set_attr("length", [5, 1])
        kill(envs.worker_pids[1])
        with pytest.raises(WorkerError, match=KILLED):
            envs.step([0, 0])
        with pytest.warns(RuntimeWarning, match="worker 1 .* rebuilt"):
            assert (envs.reset(seed=0)[0] == expected).all()
        assert envs.step([0, 0])[2].tolist() == [False, True]


@needs_unix
def test_a_death_is_noticed_though_the_envs_child_lives_on():
    def fork_and_die():
        if os.fork() == 0:
            sleep_forever()
        os._exit(1)

    with FORKED([partial(Counter, at_step(1, fork_and_die))], shared_memory=False) as envs:
        envs.reset()
        with pytest.raises(WorkerError, match="code 1"):
            envs.step([0])


@every_process_backend
def test_a_hung_step_names_the_env_with_its_stack(backend):
    with backend([Counter] * 3 + [partial(Counter, at_step(1, sleep_forever))], timeout=1) as envs:
        envs.reset()
        # With no shared memory, the env's index comes with the stack.
        env = "" if WINDOWS and backend.keywords.get("shared_memory") is False else ".*env 3"
        with pytest.raises(WorkerError, match=rf"(?s)hung during step.*timeout=1 s{env}{stack_in('sleep_forever')}"):
            envs.step([0] * 4)


@needs_linux
def test_a_hang_in_native_code_that_holds_the_gil_is_reported_too():
    def deadlock():
        mutex = ctypes.create_string_buffer(64)
        for _ in range(2):
            ctypes.PyDLL(None).pthread_mutex_lock(mutex)

    envs = FORKED([Counter, partial(Counter, at_step(1, deadlock))], num_workers=1, timeout=1)
    envs.reset()
    with pytest.raises(WorkerError, match=r"(?s)hung during step.*env 1.*in deadlock"):
        envs.step([0, 0])
    (pid,) = envs.worker_pids
    envs.close(timeout=0.5)
    assert not is_running(pid)


def test_the_limit_at_start_up_is_for_each_env_of_a_worker(monkeypatch):
    monkeypatch.setattr(watchdog, "BUILD_SECONDS", 0)
    with FORKED([lambda: time.sleep(0.2) or Counter()] * 8, num_workers=1, timeout=1, shared_memory=False) as envs:
        assert envs.num_envs == 8


def test_a_hang_at_start_up_names_the_env():
    with pytest.raises(WorkerError, match=rf"(?s)hung during start-up.*env 1{stack_in('sleep_forever')}"):
        FORKED([Counter, sleep_forever], num_workers=1, timeout=0.2)


@on({"thread": ThreadVecEnv, "subproc": FORKED})
def test_without_a_timeout_a_long_wait_warns_once(backend, monkeypatch):
    with backend([partial(Counter, lambda *_: time.sleep(0.8))]) as envs:
        envs.reset()
        monkeypatch.setattr(watchdog, "WARN_SECONDS", 0.2)
        with pytest.warns(RuntimeWarning, match=rf"(?s)env 0 .* may be stuck{stack_in('step')}") as warned:
            envs.step([0]), envs.step([0])
        assert len(warned) == 1


def test_a_pettingzoo_envs_failures_are_reported_alike():
    class Stuck(Village):
        def step(self, actions):
            sleep_forever()

    with FORKED([partial(Village, "ab"), partial(Stuck, "ab")], num_workers=1, timeout=0.5) as envs:
        envs.reset()
        with pytest.raises(WorkerError, match=rf"(?s)env 1{stack_in('sleep_forever')}"):
            envs.step([1] * 4)


@needs_linux
def test_nothing_outlives_a_killed_parent(tmp_path):
    source = """
        import ctypes, os, subprocess, time, parenv
        from tests.toys import *

        def stick():
            os.write(1, b"%d %d\\n" % (os.getpid(), subprocess.Popen(["sleep", "600"]).pid))
            ctypes.PyDLL(None).sleep(600)  # holds the GIL

        envs = parenv.SubprocVecEnv([lambda: Counter(at_step(1, stick))] * 2, num_workers=2)
        envs.reset()
        if os.fork() == 0:  # as a DataLoader would
            time.sleep(8)
            os._exit(0)
        envs.step([0, 0])
    """
    before = set(os.listdir("/dev/shm"))
    with start_script(tmp_path, source) as parent:
        pids = [int(pid) for _ in range(2) for pid in parent.stdout.readline().split()]
        others = [child for child in psutil.Process(parent.pid).children() if child.pid not in pids]
        assert len(pids) == 4
        assert all(map(is_running, pids))
        parent.kill()
        assert eventually(lambda: not any(map(is_running, pids)), 5)
        for other in others:
            other.kill()
    assert set(os.listdir("/dev/shm")) <= before


def test_workers_outlive_the_thread_that_started_them():
    made = []
    thread = threading.Thread(target=lambda: made.append(SubprocVecEnv([Counter])))
    thread.start()
    thread.join()
    time.sleep(0.2)
    with made[0] as envs:
        assert envs.reset()[0][0, 0] == 0


@needs_unix
@pytest.mark.parametrize(
    "make", ["SubprocVecEnv(fns)", "SubprocVecEnv(fns, False)", "ThreadVecEnv(fns)", "SerialVecEnv(fns)"]
)
def test_ctrl_c_at_any_moment_is_one_interrupt_and_never_stale_data(tmp_path, make):
    source = f"""
        import os, random, signal, threading, warnings
        from gymnasium.error import AlreadyPendingCallError, ResetNeeded
        from parenv import *
        from tests.toys import Counter

        warnings.simplefilter("ignore")
        fns = [lambda: Counter(length=10**9)] * 4
        envs = {make}
        envs.reset()
        for _ in range(12):
            try:
                threading.Timer(random.uniform(0.001, 0.02), os.killpg, (0, signal.SIGINT)).start()
                while True:
                    envs.step([0] * 4)
            except KeyboardInterrupt:
                print("interrupted")
            try:
                steps = envs.step([0] * 4)[0][:, 0]
            except (AlreadyPendingCallError, ResetNeeded) as error:
                assert "reset()" in str(error)
                envs.reset()
                steps = envs.step([0] * 4)[0][:, 0]
                assert steps.tolist() == [1] * 4
            assert steps.tolist() == list(envs.get_attr("steps")) == [steps[0]] * 4
    """
    assert run_script(tmp_path, source, start_new_session=True) == "interrupted\n" * 12


@every_backend
def test_close_twice_and_with_a_step_in_flight_closes_every_env(backend, tmp_path):
    envs = backend([partial(Counter, closed_file=tmp_path / str(index)) for index in range(4)])
    envs.reset()
    envs.step_async([0] * 4)
    envs.close()
    envs.close()
    assert sorted(os.listdir(tmp_path)) == ["0", "1", "2", "3"]


@on({"thread": partial(ThreadVecEnv, num_workers=1), "subproc": partial(FORKED, num_workers=1)})
def test_a_stuck_env_does_not_keep_its_neighbours_from_closing(backend, tmp_path):
    if WINDOWS and backend.func is SubprocVecEnv:
        pytest.skip("a stuck env is interrupted with a signal")
    stuck = partial(Counter, at_step(1, lambda: eventually((tmp_path / "released").exists, 50)))
    envs = backend([stuck, partial(Counter, closed_file=tmp_path / "healthy")])
    envs.reset()
    envs.step_async([0, 0])
    envs.close(timeout=2)
    assert (tmp_path / "healthy").exists()
    (tmp_path / "released").touch()


@pytest.mark.filterwarnings("ignore:closing")
@pytest.mark.parametrize(
    "bad_close", [pytest.param(sleep_forever, marks=needs_unix), lambda: 1 / 0], ids=["hangs", "raises"]
)
def test_a_bad_close_does_not_keep_the_next_env_from_closing(bad_close, tmp_path):
    class BadClose(Counter):
        def close(self):
            bad_close()

    FORKED([BadClose, partial(Counter, closed_file=tmp_path / "healthy")], num_workers=1).close(timeout=3)
    assert (tmp_path / "healthy").exists()


@every_backend
def test_envs_that_were_built_are_closed_when_another_cannot_be(backend, tmp_path):
    with pytest.raises(ZeroDivisionError):
        backend([partial(Counter, closed_file=tmp_path / "first"), lambda: 1 / 0], num_workers=1)
    assert (tmp_path / "first").exists()


@pytest.mark.parametrize("options", ["", pytest.param("context='fork'", marks=needs_linux)])
def test_the_interpreter_exits_and_closes_envs_that_were_never_closed(tmp_path, options):
    source = f"""
        import parenv, pathlib
        from tests.toys import *
        envs = parenv.SubprocVecEnv([lambda: Counter(closed_file=pathlib.Path("closed"))], {options})
        envs.reset()
        envs.step_async([0])
        print(*envs.worker_pids)
    """
    assert not is_running(int(run_script(tmp_path, source)))
    assert (tmp_path / "closed").exists()


def test_a_dropped_vector_env_ends_its_workers():
    (pid,) = SubprocVecEnv([Counter]).worker_pids
    gc.collect()
    assert not is_running(pid)


@on({"serial": SerialVecEnv, "subproc": SubprocVecEnv, "fork": FORKED})
def test_closing_leaves_no_descriptor_or_process(backend):
    def held():
        process = psutil.Process()
        return process.num_handles() if WINDOWS else process.num_fds(), len(process.children())

    gc.collect()
    before = held()
    for _ in range(3):
        with backend([Counter] * 2) as envs:
            envs.reset()
            envs.step([0, 0])
    assert held() == before
