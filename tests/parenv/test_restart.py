"""`on_error="restart"` and `recycle_after=`."""

import os
from functools import partial

import numpy as np
import pytest

from parenv import SubprocVecEnv, WorkerError
from tests.helpers import (
    FAST_START,
    FORKED,
    IN_PROCESS,
    PROCESSES,
    assert_identical,
    every_process_backend,
    is_running,
    kill,
    on,
)
from tests.toys import Counter, Village, at_step, sleep_forever

pytestmark = pytest.mark.timeout(60)

FAULTS = {
    "raise": (lambda: 1 / 0, "ZeroDivisionError"),
    "die": (lambda: os._exit(9), "code 9"),
    "hang": (sleep_forever, "hung"),
}


def once(folder, fault):
    """An env that fails on its third step, the first time only."""

    def fail():
        if not (folder / "failed").exists():
            (folder / "failed").touch()
            fault()

    return partial(Counter, at_step(3, fail))


def check_restart(backend, folder, fault, **options):
    action, cause = FAULTS[fault]
    if fault == "die" and backend is PROCESSES["ray"]:  # which gives no exit code
        cause = "was lost"
    with backend([Counter, Counter, Counter, once(folder, action)], on_error="restart", **options) as envs:
        first = envs.reset(seed=0)[0]
        envs.step([0] * 4)
        last_good = envs.step([0] * 4)[0]
        kept, last_good[:] = last_good.copy(), -1
        with pytest.warns(RuntimeWarning, match=f"(?s)worker 1 .*{cause}") as warned:
            observations, rewards, terminated, truncated, info = envs.step([0] * 4)
        assert (len(warned), envs.restarts) == (1, 1)
        assert truncated.tolist() == info["worker_restarted"].tolist() == [False, False, True, True]
        assert (rewards.tolist(), terminated.any()) == ([1, 1, 0, 0], False)
        assert_identical(observations[2:], kept[2:])  # though env 2 had stepped before env 3 failed
        observations, rewards, _, truncated, info = envs.step([0] * 4)
        assert (observations[:, 0].tolist(), truncated.any(), info) == ([4, 4, 0, 0], False, {})
        assert (observations[:2, 1] == first[:2, 1]).all()
        assert not set(observations[2:, 1]) & set(first[:, 1])
        return observations


@every_process_backend
@pytest.mark.parametrize("fault", FAULTS)
def test_a_failed_workers_rows_are_truncated_on_their_last_good_observation(backend, fault, tmp_path):
    check_restart(backend, tmp_path, fault, timeout=1 if fault == "hang" else None)


def test_new_seeds_follow_from_the_first_on_every_backend(tmp_path_factory):
    backends = [partial(IN_PROCESS["serial"], num_workers=2), IN_PROCESS["thread"], FORKED]
    one, *others = (check_restart(backend, tmp_path_factory.mktemp("run"), "raise") for backend in backends)
    for other in others:
        assert_identical(other, one)


@pytest.mark.filterwarnings("ignore:restart")
class TestRestartedEnvs:
    def test_same_step_mode_gives_the_last_good_observation_as_final(self, tmp_path):
        env_fns = [partial(Counter, length=2), once(tmp_path, lambda: os._exit(1))]
        with FORKED(env_fns, num_workers=1, on_error="restart", autoreset_mode="SameStep") as envs:
            envs.reset()
            envs.step([0, 0])
            last_good = envs.step([0, 0])[0]
            observations, _, terminated, truncated, info = envs.step([0, 0])
            assert (terminated.tolist(), truncated.tolist()) == ([False, False], [True, True])
            assert_identical(np.stack(info["final_obs"]), last_good)
            assert observations[:, 0].tolist() == [0, 0]
            assert envs.step([0, 0])[0][:, 0].tolist() == [1, 1]

    def test_an_episode_that_had_ended_is_not_ended_again(self):
        with FORKED([partial(Counter, length=1), Counter], num_workers=1, on_error="restart") as envs:
            envs.reset()
            envs.step([0, 0])
            kill(envs.worker_pids[0])
            observations, _, terminated, truncated, _ = envs.step([0, 0])
            assert (observations[:, 0].tolist(), terminated.any(), truncated.tolist()) == ([0, 1], False, [False, True])

    @pytest.mark.parametrize("during", ["call", "partial reset"])
    def test_a_death_between_steps_truncates_on_the_next(self, during):
        with FORKED([Counter] * 2, num_workers=1, on_error="restart") as envs:
            envs.reset()
            envs.set_attr("label", ["a", "b"])
            envs.step([0, 0])
            kill(envs.worker_pids[0])
            if during == "partial reset":
                assert envs.reset(options={"reset_mask": np.array([True, False])})[0][:, 0].tolist() == [0, 1]
            assert envs.get_attr("label") == ("a", "b")
            assert envs.step([0, 0])[3].tolist() == [during == "call", True]

    def test_a_seeded_reset_keeps_its_seed(self):
        with FORKED([Counter] * 2, on_error="restart") as envs:
            expected = envs.reset(seed=5)[0]
            kill(envs.worker_pids[0])
            assert_identical(envs.reset(seed=5)[0], expected)

    def test_infos_of_a_dead_worker_do_not_linger(self):
        with FORKED(
            [partial(Counter, lambda env, result: (*result[:4], {"n": env.steps}))] * 2, on_error="restart"
        ) as envs:
            envs.reset()
            for _ in range(3):
                envs.step([0, 0])
            kill(envs.worker_pids[0])
            infos = [envs.step([0, 0])[4] for _ in range(4)]
            assert [info["n"].tolist() for info in infos] == [[0, 4], [0, 5], [1, 6], [2, 7]]
            assert [info["_n"][0] for info in infos] == [False, False, True, True]

    @on({**PROCESSES, "subproc": FORKED})
    def test_only_living_agents_are_truncated(self, backend):
        with backend([partial(Village, "abcd", length=99)] * 16, on_error="restart") as envs:
            envs.reset(seed=0)
            for _ in range(3):
                before, *_ = envs.step(np.ones(64, int))
            alive, ids = envs.active[:32], envs.agent_ids[:32]
            assert 0 < alive.sum() < sum(agent is not None for agent in ids)
            kill(envs.worker_pids[0])
            observations, _, _, truncated, info = envs.step(np.ones(64, int))
            assert truncated[:32].tolist() == info["worker_restarted"][:32].tolist() == alive.tolist()
            assert_identical(observations[:32][alive], before[:32][alive])
            going = np.repeat(alive.reshape(8, 4).any(axis=1), 4)
            assert not observations[:32][going & ~alive].any()
            assert [agent for agent, on in zip(envs.agent_ids, alive, strict=False) if on] == np.array(ids)[
                alive
            ].tolist()
            assert envs.step(np.ones(64, int))[4]["active"][:32][going].reshape(-1, 4).any(axis=1).all()

    def test_a_worker_that_keeps_failing_raises(self):
        def play(envs):
            for _ in range(50):
                envs.step([0])

        with FORKED([partial(Counter, at_step(1, lambda: 1 / 0))], on_error="restart") as envs:
            envs.reset()
            with pytest.raises(WorkerError, match=r"(?s)5 times in a row.*ZeroDivisionError"):
                play(envs)

    def test_occasional_failures_never_add_up_to_that(self):
        with FORKED([partial(Counter, at_step(30, lambda: 1 / 0))], on_error="restart") as envs:
            envs.reset()
            for _ in range(31 * 8):
                envs.step([0])
        assert envs.restarts == 8


@pytest.mark.parametrize("shared_memory", [True, False])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_recycling_replaces_a_worker_between_episodes_and_cuts_none_short(mode, shared_memory):
    def report(env, result):
        return *result[:4], {"pid": os.getpid()}

    env_fns = [partial(Counter, report, length) for length in (3, 4)]
    with SubprocVecEnv(env_fns, shared_memory, context=FAST_START, recycle_after=2, autoreset_mode=mode) as envs:
        envs.reset(seed=0)
        pids, draws = [], []
        while len(pids) < 6:
            observations, rewards, terminated, truncated, info = envs.step([0, 0])
            assert not truncated.any()
            if terminated[0]:
                final = info["final_obs"][0] if mode == "SameStep" else observations[0]
                assert (final[0], rewards[0]) == (3, 1)
                pids.append(int(info.get("final_info", info)["pid"][0]))
                draws.append(final[1])
            if mode == "Disabled" and terminated.any():
                envs.reset(options={"reset_mask": terminated})
        assert pids[0] == pids[1] != pids[2] == pids[3] != pids[4] == pids[5]
        assert (len(set(draws)), envs.restarts, is_running(pids[0])) == (6, 0, False)


@pytest.mark.filterwarnings("ignore:restart")
def test_calls_after_a_restart_reach_envs_that_have_been_reset():
    with FORKED([Counter] * 2, on_error="restart") as envs:
        envs.reset(seed=0)
        last_good = envs.step([0, 0])[0]
        kill(envs.worker_pids[0])
        drawn = envs.get_attr("drawn")  # only a reset sets it
        observations, _, _, truncated, _ = envs.step([0, 0])
        assert (truncated.tolist(), observations[0].tolist()) == ([True, False], last_good[0].tolist())
        assert envs.step([0, 0])[0][:, 1].tolist() == list(drawn)


@pytest.mark.filterwarnings("ignore:restart")
def test_a_replacement_gets_an_attribute_as_it_was_when_it_was_set():
    with FORKED([Counter], on_error="restart") as envs:
        envs.set_attr("levels", [levels := [1]])
        levels.append(2)
        kill(envs.worker_pids[0])
        assert envs.get_attr("levels") == ([1],)


def test_a_worker_is_not_recycled_until_its_own_env_is_reset():
    with FORKED([partial(Counter, length=1)] * 2, recycle_after=1, autoreset_mode="Disabled") as envs:
        envs.reset()
        envs.step([0, 0])
        envs.reset(options={"reset_mask": np.array([True, False])})
        assert envs.get_attr("steps") == (0, 1)


@pytest.mark.filterwarnings("ignore:restart")
def test_failures_with_healthy_workers_between_them_do_not_add_up():
    with FORKED([partial(Counter, length=1)], on_error="restart", recycle_after=1) as envs:
        envs.reset()
        for _ in range(7):
            kill(envs.worker_pids[0])
            for _ in range(5):
                envs.step([0])
            envs.reset()
        assert envs.restarts == 7
