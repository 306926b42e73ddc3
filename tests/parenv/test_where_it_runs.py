"""Scripts, start methods, and what a worker takes over from its parent."""

import multiprocessing
import os
import subprocess
import sys

import gymnasium
import pytest

from parenv import SubprocVecEnv, WorkerError
from tests.helpers import FORKED, eventually, is_running, needs_linux, run_script
from tests.toys import Counter

pytestmark = pytest.mark.timeout(90)

START_METHODS = multiprocessing.get_all_start_methods() if sys.platform == "linux" else ["spawn"]

IN_MAIN = """
import gymnasium, parenv
print("running")
class CustomError(Exception): pass
class Mine(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(9)
    def reset(self, seed=None, options=None): return 7, {}
    def step(self, action): raise CustomError
gymnasium.register("Mine-v0", entry_point=Mine)
envs = parenv.SubprocVecEnv([lambda: Mine(), lambda: gymnasium.make("Mine-v0")])
print(envs.reset()[0])
try: envs.step([0, 0])
except CustomError: print("caught")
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


@pytest.mark.parametrize("context", [None, *START_METHODS])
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
    import time

    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,), daemon=True)
    child.start()
    return child.pid, *(subprocess.Popen(["sleep", "600"], start_new_session=apart).pid for apart in (False, True))


@needs_linux
@pytest.mark.parametrize("context", [None, "fork"])
def test_an_envs_children_end_with_it(context):
    with SubprocVecEnv([Counter], context=context) as envs:
        (pids,) = envs.call("run", start_children)
        assert all(map(is_running, pids))
    assert eventually(lambda: not any(map(is_running, pids)))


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
