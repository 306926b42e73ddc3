"""The usual step, which sends no message, gives way to the ordinary path whenever anything else happens."""

import os
import sys
import time
import warnings
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from parenv import SerialVecEnv, SubprocVecEnv, WorkerError
from tests.helpers import FORKED, kill, needs_linux, on
from tests.toys import Counter, at_step

WITH_CALLER = {"subproc": FORKED, "caller": partial(FORKED, caller_steps=True)}
ZEROS = np.zeros(2, int)


def test_a_step_with_same_step_resets_and_numeric_infos_pickles_nothing(monkeypatch):
    hook = lambda env, result: (*result[:4], {"steps": env.steps, "mask": np.ones(3)})  # noqa: E731
    with FORKED([partial(Counter, hook, length) for length in (2, 3)], autoreset_mode="SameStep") as envs:
        envs.reset()
        for _ in range(5):
            envs.step(ZEROS)
        with monkeypatch.context() as patch:
            patch.setattr("pickle.loads", None)
            info = envs.step(ZEROS)[4]
    assert [obs[0] for obs in info["final_obs"]] == info["final_info"]["steps"].tolist() == [2, 3]


@on(WITH_CALLER)
@pytest.mark.parametrize("which", [0, 1])
def test_a_slow_step_a_new_info_and_an_error_are_all_noticed_among_usual_steps(backend, which):
    def hook(env, result):
        time.sleep(0.15 * (env.steps == 4))
        assert env.steps < 12, "planted"
        return (*result[:4], {"note": "text"}) if env.steps == 8 else None

    with backend([partial(Counter, hook if index == which else None) for index in range(2)]) as envs:
        envs.reset()
        for step in range(1, 12):
            obs, *_, info = envs.step(ZEROS)
            assert (obs[:, 0].tolist(), "note" in info) == ([step, step], step == 8)
        with pytest.raises(AssertionError, match="planted"):
            envs.step(ZEROS)


@needs_linux
@on(WITH_CALLER)
def test_ctrl_c_at_any_line_of_a_usual_step_leads_to_right_results_or_a_reset(backend):
    def interrupt_at(line):
        def trace(frame, event, _):
            nonlocal line
            if "parenv" not in frame.f_code.co_filename or frame.f_code.co_name in ("wait", "acquire"):
                return None  # Their lines run as often as the workers' timing decides.
            if event == "line" and (line := line - 1) < 0:
                raise KeyboardInterrupt
            return trace

        return trace

    with backend([Counter] * 2) as envs, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is being rebuilt")
        for line in range(1000):
            envs.reset()
            assert [envs.step(ZEROS)[0][:, 0].tolist() for _ in range(3)] == [[1, 1], [2, 2], [3, 3]]
            earlier = sys.gettrace()
            try:
                sys.settrace(interrupt_at(line))
                envs.step(ZEROS)
                break
            except KeyboardInterrupt:
                pass
            finally:
                sys.settrace(earlier)
            try:
                assert envs.step(ZEROS)[0][:, 0].tolist() in ([4, 4], [5, 5])
            except ResetNeeded:
                continue
    assert 20 < line < 999


class Tearing(Counter):
    """Its observation is all one number. The second env of a worker dies after the first has written its own."""

    observation_space = spaces.Box(0, 99, (50,), np.float32)

    def observe(self):
        return np.full(50, self.steps, np.float32)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("fatal_step", [4, 5])
@pytest.mark.parametrize("first_ready", [False, True])
def test_a_restart_gives_the_last_whole_observations_from_either_buffer(mode, fatal_step, first_ready):
    def step():
        if not first_ready:
            return envs.step(np.zeros(4, int))
        envs.send([0, 0], [2, 3]), envs.send([0, 0], [0, 1])
        return envs.step_wait()

    env_fns = [Tearing] * 3 + [partial(Tearing, at_step(fatal_step, lambda: os._exit(1)))]
    with FORKED(env_fns, on_error="restart", autoreset_mode=mode) as envs:
        envs.reset()
        for _ in range(fatal_step - 1):
            step()[0][:] = 77
        with pytest.warns(RuntimeWarning, match="restart"):
            obs, _, _, truncated, info = step()
        last = np.stack(info["final_obs"][2:]) if mode == "SameStep" else obs[2:]
        assert (truncated.tolist(), obs[0, 0]) == ([False, False, True, True], fatal_step)
        assert (last == fatal_step - 1).all()
        assert step()[0][:, 0].tolist() == [fatal_step + 1] * 2 + [int(mode == "SameStep")] * 2


def test_a_worker_that_is_replaced_during_a_call_still_gives_its_last_observations():
    with FORKED([Tearing] * 2, on_error="restart") as envs:
        envs.reset()
        for _ in range(3):
            envs.step(ZEROS)
        kill(envs.worker_pids[1])
        with pytest.warns(RuntimeWarning, match="restart"):
            envs.get_attr("steps")
        obs, _, _, truncated, _ = envs.step(ZEROS)
    assert (obs.min(axis=1).tolist(), truncated.tolist()) == ([4, 3], [False, True])


def test_with_caller_steps_the_first_share_runs_here_and_the_others_stay_isolated(tmp_path):
    env_fns = [partial(Counter, closed_file=tmp_path / "closed"), partial(Counter, at_step(3, lambda: os._exit(9)))]
    with SubprocVecEnv(env_fns, num_workers=2, caller_steps=True) as envs:
        assert [pid == os.getpid() for pid in envs.call("run", os.getpid)] == [True, False]
        envs.reset(), envs.step(ZEROS), envs.step(ZEROS)
        with pytest.raises(WorkerError, match=r"worker 1 .* exited with code 9"):
            envs.step(ZEROS)
    assert (tmp_path / "closed").exists()
    with pytest.raises(ValueError, match="caller_steps takes no timeout"):
        SubprocVecEnv(env_fns, caller_steps=True, timeout=1)
    with pytest.raises(ValueError, match="use SubprocVecEnv"):
        SerialVecEnv(env_fns, caller_steps=True)


def test_an_ending_survives_a_recycled_worker_whose_first_reset_fails(tmp_path):
    class FailsOnce(Counter):
        def reset(self, **arguments):
            if (trap := tmp_path / "trap").exists() and not self.resets:
                trap.unlink()
                raise RuntimeError("planted")
            return super().reset(**arguments)

    with FORKED([partial(FailsOnce, length=2)], autoreset_mode="SameStep", recycle_after=1, on_error="restart") as envs:
        envs.reset(), envs.step([0]), (tmp_path / "trap").touch()
        with pytest.warns(RuntimeWarning, match="planted"):
            obs, rewards, terminated, _, info = envs.step([0])
    assert (obs[0, 0], rewards[0], terminated[0], info["final_obs"][0][0]) == (0, 1, True, 2)
