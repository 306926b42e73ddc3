"""Scripts, start methods, small containers, and systems that lack Linux's calls."""

import os
import resource
import subprocess
import sys
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from parenv import SerialVecEnv, SubprocVecEnv, WorkerError, limits, make_vec
from parenv.workers import semaphore
from tests.helpers import FORKED, eventually, is_running, run_script
from tests.toys import Counter, at_step

pytestmark = pytest.mark.timeout(90)

IN_MAIN = """
import gymnasium, parenv
print("running")
class Trouble(Exception): pass
class Mine(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(9)
    def reset(self, seed=None, options=None): return 7, {}
    def step(self, action): raise Trouble
gymnasium.register("Mine-v0", entry_point=Mine)
envs = parenv.SubprocVecEnv([lambda: Mine(), lambda: gymnasium.make("Mine-v0")])
print(envs.reset()[0])
try: envs.step([0, 0])
except Trouble: print("caught")
"""


@pytest.mark.parametrize("how", ["unguarded script", "-c", "stdin"])
def test_classes_lambdas_and_ids_from_main_work_and_main_runs_once(how, tmp_path):
    if how == "unguarded script":
        out = run_script(tmp_path, IN_MAIN)
    else:
        command = [sys.executable, "-c", IN_MAIN] if how == "-c" else [sys.executable]
        out = subprocess.run(command, input=IN_MAIN, capture_output=True, text=True, check=True, cwd=tmp_path).stdout
    assert out == "running\n[7 7]\ncaught\n"


def test_a_class_from_the_script_works_inside_a_spawned_process(tmp_path):
    source = """
        import multiprocessing, parenv, tests.toys

        class Mine(tests.toys.Counter): pass

        def run():
            with parenv.SubprocVecEnv([Mine]) as envs:
                print(envs.reset()[0].shape)

        if __name__ == "__main__":
            process = multiprocessing.get_context("spawn").Process(target=run, daemon=True)
            process.start()
            process.join()
    """
    assert run_script(tmp_path, source) == "(1, 2)\n"


def test_a_factory_that_cannot_be_imported_in_the_worker_says_so(monkeypatch):
    module = type(sys)("only_here")
    exec("def make(): pass", module.__dict__)
    monkeypatch.setitem(sys.modules, "only_here", module)
    with pytest.raises(ModuleNotFoundError, match=r"(?s)only_here.*worker 0 .* start-up"):
        SubprocVecEnv([module.make])


@pytest.mark.parametrize("context", [None, "fork", "forkserver", "spawn"])
def test_workers_have_one_thread_in_each_pool_and_the_parent_keeps_its_own(context, tmp_path):
    source = f"""
        import os, numba, parenv, threadpoolctl, torch
        from tests.toys import Counter

        def threads():
            import numba, threadpoolctl, torch
            pools = {{pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}}
            return pools, torch.get_num_threads(), numba.get_num_threads()

        if __name__ == "__main__":
            torch.set_num_threads(2)
            torch.ones(512, 512) @ torch.ones(512, 512)  # starts OpenMP's threads
            before = torch.get_num_threads(), threadpoolctl.threadpool_info(), dict(os.environ)
            with parenv.SubprocVecEnv([Counter], context={context!r}) as envs:
                print(envs.call("run", threads)[0], envs.call("run", lambda: float(torch.ones(10**6).sum()))[0])
            assert (torch.get_num_threads(), threadpoolctl.threadpool_info(), dict(os.environ)) == before
    """
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")}
    assert run_script(tmp_path, source, env=environment) == "({1}, 1, 1) 1000000.0\n"


def test_a_thread_count_that_the_user_set_is_kept(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    with SubprocVecEnv([Counter]) as envs:
        assert envs.call("run", lambda: (os.environ["OMP_NUM_THREADS"], os.environ["MKL_NUM_THREADS"])) == (("2", "2"),)


def start_children():
    import multiprocessing
    import time

    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,), daemon=True)
    child.start()
    return child.pid, *(subprocess.Popen(["sleep", "600"], start_new_session=apart).pid for apart in (False, True))


@pytest.mark.parametrize("context", [None, "fork"])
def test_an_envs_children_end_with_it(context):
    with SubprocVecEnv([Counter], context=context) as envs:
        (pids,) = envs.call("run", start_children)
        assert all(map(is_running, pids))
    assert eventually(lambda: not any(map(is_running, pids)))


def test_a_batch_larger_than_dockers_dev_shm_does_not_use_it():
    def used():
        stats = os.statvfs("/dev/shm")
        return (stats.f_blocks - stats.f_bfree) * stats.f_frsize

    class Large(Counter):
        def observe(self):
            return np.ones(self.observation_space.shape, np.uint8)

    before = used()
    with FORKED([partial(Large, space=spaces.Box(0, 255, (2**22,), np.uint8))] * 20) as envs:
        assert envs.reset()[0].sum() == 80 * 2**20
        assert used() - before < 2**20


def test_4096_envs_need_few_descriptors(tmp_path):
    source = """
        import numpy, parenv
        from tests.toys import Counter
        with parenv.SubprocVecEnv([Counter] * 4096, num_workers=8) as envs:
            envs.reset()
            print(envs.step(numpy.zeros(4096, int))[1].sum())
    """
    assert (
        run_script(tmp_path, source, preexec_fn=partial(resource.setrlimit, resource.RLIMIT_NOFILE, (1024, 1024)))
        == "4096.0\n"
    )


def test_running_out_of_descriptors_is_one_error_and_leaves_no_worker(tmp_path):
    source = """
        import parenv, psutil
        from tests.toys import Counter
        try:
            parenv.SubprocVecEnv([Counter] * 40, num_workers=40, context="fork")
        except parenv.WorkerError as error:
            print(error, psutil.Process().children())
    """
    out = run_script(tmp_path, source, preexec_fn=partial(resource.setrlimit, resource.RLIMIT_NOFILE, (40, 40)))
    assert "Too many open files" in out
    assert out.endswith("lower num_workers or raise the limit []\n")


@pytest.mark.filterwarnings("ignore:restart")
def test_the_portable_fallbacks_step_and_survive_a_crash(monkeypatch):
    for name in ("memfd_create", "sched_getaffinity", "sched_setaffinity"):
        monkeypatch.delattr(os, name)
    monkeypatch.setattr(semaphore, "SUPPORTED", False)
    monkeypatch.setattr("parenv.workers.lifeline.KERNEL_KILLS", False)
    monkeypatch.setattr(limits, "CGROUP_ROOT", limits.CGROUP_ROOT / "absent")
    crashing = partial(Counter, at_step(2, lambda: os._exit(1)))
    with SubprocVecEnv([Counter, crashing], num_workers=2, on_error="restart", context="fork") as envs:
        envs.reset()
        assert [envs.step([0, 0])[0][:, 0].tolist() for _ in range(4)] == [[1, 1], [2, 1], [3, 0], [4, 1]]
    assert limits.usable_cores() == os.cpu_count()


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "max 100000"}, 8),
        ({"jobs/one/cpu.max": "250000 100000"}, 3),
        ({"jobs/cpu.max": "50000 100000", "jobs/one/cpu.max": "max 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_usable_cores_follow_affinity_and_quota(files, cores, tmp_path, monkeypatch):
    for name, text in {"own": "0::/jobs/one\n", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(limits, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(limits, "OWN_CGROUP", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    assert limits.usable_cores() == cores


def test_a_request_past_the_limits_is_refused_with_its_size(monkeypatch):
    built = []

    def megabyte():
        built.append(None)
        return Counter(space=spaces.Box(0, 255, (2**20,), np.uint8))

    with pytest.raises(MemoryError, match=r"102,400 envs takes 100\.0 GiB, and parenv's limit is 64\.0 GiB"):
        SerialVecEnv([megabyte] * 102_400)
    monkeypatch.setattr(limits, "free_memory", lambda: 2**30)
    with pytest.raises(MemoryError, match=r"1,024 envs takes 1\.0 GiB .* but 1\.0 GiB is free"):
        SerialVecEnv([megabyte] * 1024)
    assert len(built) == 2
    with pytest.raises(ValueError, match="1,000,000,000 envs is past parenv's limit of 16,777,216"):
        make_vec("CartPole-v1", 10**9)
    with pytest.raises(ValueError, match="2,000 workers is past"):
        make_vec("CartPole-v1", 2000, num_workers=2000)


@pytest.mark.parametrize("made", [None, gymnasium.spaces.Discrete(2), (Counter(),)])
def test_a_factory_that_returns_something_else_is_named(made):
    with pytest.raises(WorkerError, match=r"env 1 .* must return a gymnasium\.Env"):
        FORKED([Counter, lambda: made])


def test_a_worker_imports_a_registered_envs_module_only_to_make_it(tmp_path):
    (tmp_path / "heavy.py").write_text(
        "import gymnasium.envs.classic_control\n"
        "class Pole(gymnasium.envs.classic_control.CartPoleEnv): pass\n"
        "gymnasium.register('Heavy-v0', Pole, max_episode_steps=5)\n"
    )
    source = """
        import gymnasium, heavy, parenv
        gymnasium.spec("Heavy-v0").max_episode_steps = 7
        def make(name):
            env = gymnasium.make(name)
            env.found = "heavy" in sys.modules, env.spec.max_episode_steps, type(gymnasium.spec(name)).__name__
            return env
        with parenv.SubprocVecEnv([lambda: make("CartPole-v1"), lambda: make("Heavy-v0")], num_workers=2) as envs:
            print(envs.get_attr("found"))
    """
    assert run_script(tmp_path, source) == "((False, 500, 'EnvSpec'), (True, 7, 'EnvSpec'))\n"
