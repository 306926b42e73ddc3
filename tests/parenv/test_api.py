"""The constructors, `make_vec`, and the halves of `AsyncVectorEnv`'s API."""

import inspect
import multiprocessing
import os
import time
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.error import AlreadyPendingCallError, ClosedEnvironmentError, NoAsyncCallError, ResetNeeded
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from parenv import SerialVecEnv, ShmVecEnv, SubprocVecEnv, ThreadVecEnv, WorkerError, limits, make_vec
from parenv.errors import OnePerProcessError
from tests.helpers import (
    FAST_START,
    FORKED,
    IN_PROCESS,
    eventually,
    every_backend,
    needs_linux,
    on,
    run_script,
)
from tests.toys import Counter, at_step


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (SerialVecEnv, SyncVectorEnv),
        (ThreadVecEnv, SyncVectorEnv),
        (SubprocVecEnv, AsyncVectorEnv),
        (ShmVecEnv, AsyncVectorEnv),
    ],
)
def test_positional_arguments_and_defaults_are_gymnasiums(ours, theirs):
    def signature(cls):
        parameters = inspect.signature(cls.__init__).parameters.values()
        return [(each.name, each.default) for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]

    assert issubclass(ours, VectorEnv)
    assert signature(ours) == signature(theirs)


@every_backend
def test_the_async_halves_work_and_keep_their_order(backend):
    with backend([Counter] * 3, daemon=False, max_concurrency=2) as envs:
        with pytest.raises(ResetNeeded):
            envs.step([0, 0, 0])
        envs.reset_async(seed=0)
        assert envs.reset_wait(timeout=30)[0][:, 0].tolist() == [0, 0, 0]
        with pytest.raises(NoAsyncCallError):
            envs.step_wait()
        envs.step_async([0, 1, 0])
        for early in (partial(envs.step_async, [0, 1, 0]), envs.reset_async, partial(envs.call, "steps")):
            with pytest.raises(AlreadyPendingCallError, match="step_wait"):
                early()
        assert envs.step_wait()[0][:, 0].tolist() == [1, 1, 1]
        envs.call_async("action")
        assert envs.call_wait() == (0, 1, 0)
    with pytest.raises(ClosedEnvironmentError):
        envs.reset()


@on({"thread": ThreadVecEnv, "subproc": FORKED})
def test_a_wait_that_times_out_can_be_taken_up_again(backend, tmp_path):
    with backend([partial(Counter, at_step(1, lambda: eventually((tmp_path / "go").exists, 60)))]) as envs:
        envs.reset()
        envs.step_async([0])
        with pytest.raises(multiprocessing.TimeoutError, match="worker 0"):
            envs.step_wait(timeout=0.05)
        (tmp_path / "go").touch()
        assert envs.step_wait()[0][0, 0] == 1


@every_backend
def test_copy_false_returns_views_that_the_next_step_overwrites(backend):
    with backend([Counter] * 2, copy=False) as envs:
        first = envs.reset()[0]
        envs.step([0, 0])
        assert first[:, 0].tolist() == [1, 1]


@on(IN_PROCESS)
def test_envs_are_at_hand_in_this_process(backend):
    with backend([partial(Counter, length=length) for length in (3, 4, 5)]) as envs:
        assert [env.length for env in envs.envs] == [3, 4, 5]


def test_envs_share_one_worker_for_each_core():
    with SubprocVecEnv([Counter] * 64) as envs:
        pids = envs.call("run", os.getpid)
        assert sorted(set(pids)) == sorted(envs.worker_pids)
        assert len(set(pids) - {os.getpid()}) == min(64, limits.usable_cores())
        with pytest.raises(AttributeError, match="other processes"):
            envs.envs  # noqa: B018


def test_max_concurrency_caps_the_workers():
    with SubprocVecEnv([Counter] * 4, max_concurrency=1, context=FAST_START) as envs:
        assert envs.num_workers == 1


def test_each_env_in_a_worker_has_its_own_copy_of_what_its_factory_holds():
    env = Counter()
    with FORKED([lambda: env] * 4) as envs:
        envs.reset()
        assert envs.step([0] * 4)[0][:, 0].tolist() == [1] * 4
    with pytest.raises(WorkerError, match=r"env 1 .* same object"):
        SerialVecEnv([lambda: env] * 2)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: SubprocVecEnv([]), ValueError, "env_fns is empty"),
        (lambda: SubprocVecEnv(Counter), TypeError, "list of functions"),
        (lambda: SubprocVecEnv("CartPole-v1"), TypeError, "make_vec"),
        (lambda: SubprocVecEnv([Counter()]), TypeError, r"env_fns\[0\] .* not a function"),
        (lambda: SubprocVecEnv([Counter], worker=print), ValueError, "worker= is not supported.*Wrapper"),
        (lambda: SubprocVecEnv([Counter], num_worker=1), TypeError, "did you mean 'num_workers'"),
        (lambda: SubprocVecEnv([Counter], num_workers=0), ValueError, "num_workers must be"),
        (lambda: SubprocVecEnv([Counter], timeout=-1), ValueError, "timeout must be"),
        (lambda: SubprocVecEnv([Counter], on_error="ignore"), ValueError, "'raise', 'restart'"),
        (lambda: SubprocVecEnv([Counter], context="thread"), ValueError, "'spawn'"),
        (lambda: SubprocVecEnv([Counter], autoreset_mode="same"), ValueError, "'SameStep'"),
        (lambda: SubprocVecEnv([Counter], observation_mode="any"), ValueError, "'different'"),
        (lambda: SubprocVecEnv([Counter] * 3, num_workers=3, max_concurrency=2), ValueError, "max_concurrency=2"),
        (lambda: SubprocVecEnv([Counter] * 2, num_workers=1, recycle_after=3), ValueError, "a worker for each env"),
        (lambda: SubprocVecEnv([partial(Counter, (x for x in ()))]), TypeError, "factory cannot be pickled"),
        (lambda: ShmVecEnv([partial(Counter, space=spaces.Text(3))]), ValueError, "Text.*use SubprocVecEnv"),
        (lambda: ThreadVecEnv([Counter], timeout=1), ValueError, "cannot kill a stuck thread"),
        (lambda: SerialVecEnv([Counter], recycle_after=1), ValueError, "use SubprocVecEnv"),
        (lambda: SerialVecEnv([Counter], max_agents=3), WorkerError, "leave max_agents out"),
        (lambda: make_vec("CartPole-v1", 0), ValueError, "num_envs must be"),
        (lambda: make_vec("CartPole-v1", 2, "gpu"), ValueError, "backend must be one of"),
        (lambda: make_vec("CartPol-v1", 2), gymnasium.error.NameNotFound, "CartPole"),
        (lambda: make_vec(Counter(), 2), TypeError, "id or a function"),
    ],
)
def test_a_wrong_argument_gets_one_clear_error(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"seed": [1]}, ValueError, "each of the 2 envs"),
        ({"seed": -1}, ValueError, "zero or more"),
        ({"seed": 0.5}, ValueError, "whole number"),
        ({"options": 3}, TypeError, "dictionary"),
        ({"options": {"reset_mask": [True, True]}}, TypeError, "NumPy array"),
        ({"options": {"reset_mask": np.ones(3, bool)}}, ValueError, r"shape \(2,\)"),
        ({"options": {"reset_mask": np.zeros(2, bool)}}, ValueError, "at least one"),
    ],
)
def test_a_wrong_reset_changes_nothing(arguments, error, message):
    with SerialVecEnv([Counter] * 2) as envs:
        envs.reset()
        with pytest.raises(error, match=message):
            envs.reset(**arguments)
        assert envs.step([0, 0])[0][:, 0].tolist() == [1, 1]


def test_an_ended_env_must_be_reset_when_autoreset_is_disabled():
    with SerialVecEnv([partial(Counter, length=1), Counter], autoreset_mode="Disabled") as envs:
        envs.reset()
        envs.step([0, 0])
        with pytest.raises(ResetNeeded, match=r"envs \[0\]"):
            envs.step([0, 0])


def test_make_vec_splits_its_keywords_and_applies_wrappers():
    wrappers = [partial(gymnasium.wrappers.TimeLimit, max_episode_steps=1)]
    with make_vec("Pendulum-v1", 3, "thread", wrappers=wrappers, g=1.5, num_workers=3) as envs:
        envs.reset()
        assert (envs.get_attr("g"), envs.num_workers, envs.spec.id) == ((1.5,) * 3, 3, "Pendulum-v1")
        assert envs.step(np.zeros((3, 1)))[3].all()


def test_auto_never_takes_another_packages_vector_entry_point():
    assert gymnasium.spec("CartPole-v1").vector_entry_point is not None
    with make_vec("CartPole-v1", 2) as envs:
        assert type(envs) is SubprocVecEnv
        np.testing.assert_array_equal(envs.reset(seed=7)[0][1], gymnasium.make("CartPole-v1").reset(seed=8)[0])


def test_importing_parenv_loads_neither_torch_nor_numba(tmp_path):
    assert run_script(tmp_path, "import parenv; print({'torch', 'numba'} & set(sys.modules))") == "set()\n"


def test_a_missing_extra_gets_the_command_that_installs_it(tmp_path):
    source = """
        sys.modules["torch"] = None
        try:
            import parenv.agents
        except ImportError as error:
            print(error)
    """
    assert "pip install '.[train]'" in run_script(tmp_path, source)


class TestFirstReady:
    @staticmethod
    def gated(folder, name):
        """An env whose first step waits for a file, and then leaves another."""

        def wait():
            eventually((folder / name).exists, 60)
            (folder / f"{name}-done").touch()

        return partial(Counter, at_step(1, wait))

    @on({"thread": ThreadVecEnv, "subproc": FORKED, "pipes": partial(FORKED, shared_memory=False)})
    def test_a_slow_worker_does_not_hold_up_the_rest(self, backend, tmp_path):
        with backend([Counter, self.gated(tmp_path, "slow"), Counter, Counter], num_workers=2) as envs:
            envs.reset()
            envs.send([0] * 4)
            for step in range(1, 6):
                observations, *_, info = envs.recv()
                assert (info["rows"].tolist(), observations[:, 0].tolist()) == ([2, 3], [step] * 2)
                if step < 5:
                    envs.send([0, 1], info["rows"])
            (tmp_path / "slow").touch()
            assert envs.recv()[4]["rows"].tolist() == [0, 1]
            assert envs.get_attr("action") == (0, 0, 0, 1)

    @on({"thread": ThreadVecEnv, "subproc": FORKED})
    def test_ready_workers_come_oldest_first(self, backend, tmp_path):
        with backend([self.gated(tmp_path, name) for name in "abc"], num_workers=3) as envs:
            drawn = envs.reset()[0][:, 1]
            for row in (2, 0, 1):
                envs.send([0], [row])
            for name in "abc":
                (tmp_path / name).touch()
                assert eventually((tmp_path / f"{name}-done").exists)
            time.sleep(0.5)
            observations, *_, info = envs.recv()
            assert info["rows"].tolist() == [2, 0, 1]
            assert observations[:, 1].tolist() == drawn[[2, 0, 1]].tolist()

    @pytest.mark.parametrize(("rows", "message"), [([0], r"also hold \[1\]"), ([0, 0], "twice"), ([4], "from 0 to 3")])
    def test_rows_must_be_whole_workers(self, rows, message):
        with ThreadVecEnv([Counter] * 4, num_workers=2) as envs:
            envs.reset()
            with pytest.raises(ValueError, match=message):
                envs.send([0] * len(rows), rows)


class OnePerProcess(gymnasium.Env):
    """There can be one in each process."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)
    made = False

    def __init__(self):
        if OnePerProcess.made:
            raise OnePerProcessError("there can be only one")
        OnePerProcess.made = True


def test_envs_that_cannot_share_a_process_get_one_each_unless_the_workers_are_limited(monkeypatch):
    monkeypatch.setattr("parenv.options.usable_cores", lambda: 2)
    with ShmVecEnv([OnePerProcess] * 3, context=FAST_START) as envs:
        assert envs.num_workers == 3
    for limit in ({"num_workers": 2}, {"max_concurrency": 2}):
        with pytest.raises(ValueError, match="These 3 envs need a worker each; leave the limit on workers out"):
            SubprocVecEnv([OnePerProcess] * 3, context=FAST_START, **limit)


@needs_linux
def test_a_forked_worker_that_inherits_such_an_env_says_to_leave_the_context_out(monkeypatch):
    monkeypatch.setattr(OnePerProcess, "made", True)
    with pytest.raises(ValueError, match="A forked worker starts with this process's env"):
        SubprocVecEnv([OnePerProcess] * 3, context="fork")


def test_assigning_the_autoreset_mode_takes_effect_after_a_reset():
    with FORKED([partial(Counter, length=1)] * 2) as envs:
        envs.reset()
        envs.autoreset_mode = "SameStep"
        with pytest.raises(gymnasium.error.ResetNeeded):
            envs.step([0, 0])
        envs.reset()
        assert envs.step([0, 0])[4]["_final_obs"].all()
        assert envs.metadata["autoreset_mode"] is gymnasium.vector.AutoresetMode.SAME_STEP


def test_a_reset_whose_options_have_no_default_is_given_them():
    class Demanding(Counter):
        def reset(self, seed, options):
            return super().reset(seed=seed, options=options)

    with SerialVecEnv([Demanding]) as envs:
        assert envs.reset()[0][0, 0] == 0
