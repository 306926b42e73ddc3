"""Workers that hold an env's own vector implementation, against that implementation alone."""

import threading
from functools import partial

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import parenv
from tests.helpers import FAST_START, assert_identical, kill
from tests.parenv.test_against_gymnasium import compare
from tests.toys import Counter, Sampler, at_step, sleep_forever

make_vec = partial(parenv.make_vec, vectorization_mode="vector_entry_point", num_workers=2)
forked = partial(make_vec, context=FAST_START)


@pytest.mark.parametrize("backend", ["serial", "thread", "subproc", pytest.param("ray", marks=pytest.mark.ray)])
def test_each_worker_equals_numpys_cartpole_alone(backend):
    references = [gymnasium.make_vec("CartPole-v1", 3, max_episode_steps=9) for _ in range(2)]
    with make_vec("CartPole-v1", 6, backend, max_episode_steps=9) as envs:
        expected = [each.reset(seed=5 + 3 * index)[0] for index, each in enumerate(references)]
        np.testing.assert_array_equal(envs.reset(seed=5)[0], np.concatenate(expected))
        for actions in np.random.default_rng(0).integers(2, size=(30, 2, 3)):
            results = [each.step(own)[:4] for each, own in zip(references, actions, strict=True)]
            np.testing.assert_equal(
                envs.step(actions.ravel())[:4], tuple(map(np.concatenate, zip(*results, strict=True)))
            )
            assert envs.active.tolist() == [not done for each in references for done in each.prev_done]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_pong_equals_ales_own_vector_env(mode):
    gymnasium.register_envs(pytest.importorskip("ale_py"))
    options = {"autoreset_mode": mode, "max_num_frames_per_episode": 120}
    reference = gymnasium.make_vec("ALE/Pong-v5", 4, **options)
    endings = 0
    with make_vec("ALE/Pong-v5", 4, **options) as envs:
        np.testing.assert_array_equal(envs.reset(seed=1)[0], reference.reset(seed=1)[0])
        for actions in np.random.default_rng(0).integers(6, size=(40, 4)):
            (*ours, info), (*theirs, their_info) = envs.step(actions), reference.step(actions)
            np.testing.assert_equal(ours, theirs)
            np.testing.assert_array_equal(info["episode_frame_number"], their_info["episode_frame_number"])
            for row in np.flatnonzero(theirs[2] | theirs[3]):
                endings += 1
                if mode == "SameStep":
                    np.testing.assert_array_equal(info["final_obs"][row], their_info["final_obs"][row])
        mask = np.array([False, True, False, False])
        np.testing.assert_array_equal(*(each.reset(options={"reset_mask": mask})[0] for each in (envs, reference)))
    assert endings >= 4


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_factory_of_vector_envs_gives_what_one_of_them_gives(mode):
    space = spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(0, 1, (2,)))

    def factory(num_envs, autoreset_mode, actions):
        return SyncVectorEnv([partial(Sampler, space, actions)] * num_envs, autoreset_mode=autoreset_mode)

    with forked(factory, 5, autoreset_mode=mode, actions=spaces.Box(0, 1, (2,))) as envs:
        compare(envs, factory(5, mode, spaces.Box(0, 1, (2,))), seed=3, steps=30)
        envs.set_attr("level", list(range(5)))
        assert envs.get_attr("level") == tuple(range(5))


def test_vector_wrappers_and_rendering_reach_each_worker():
    wrappers = [partial(gymnasium.wrappers.vector.TransformReward, func=np.negative)]
    with forked("CartPole-v1", 4, wrappers=wrappers, render_mode="rgb_array") as envs:
        envs.reset(seed=0)
        assert_identical(envs.step(np.zeros(4, int))[1], -np.ones(4))
        assert len({frame.tobytes() for frame in envs.render()}) == 4


def test_a_restart_truncates_all_of_a_workers_rows_and_then_starts_them_together():
    with forked("CartPole-v1", 4, on_error="restart") as envs:
        envs.reset(seed=0)
        while envs.active[2]:
            last = envs.step(np.array([0, 0, 0, envs.get_attr("steps")[3][1] % 2]))[0]
        kill(envs.worker_pids[1])
        with pytest.warns(RuntimeWarning, match="restart"):
            obs, _, _, truncated, info = envs.step(np.zeros(4, int))
        assert truncated[2:].tolist() == info["worker_restarted"][2:].tolist() == [True, True]
        np.testing.assert_array_equal(obs[2:], last[2:])
        obs, rewards, *_ = envs.step(np.zeros(4, int))
        assert (np.abs(obs[2:]).max() <= 0.05, rewards[2:].tolist()) == (True, [0, 0])
        assert envs.step(np.zeros(4, int))[1][2:].tolist() == [1, 1]


def test_a_vector_env_that_hangs_times_out():
    factory = lambda num_envs: SyncVectorEnv([partial(Counter, at_step(1, sleep_forever))] * num_envs)  # noqa: E731
    envs = forked(factory, 2, timeout=0.5)
    envs.reset()
    with pytest.raises(parenv.WorkerError, match="hung during step"):
        envs.step([0, 0])
    envs.close(terminate=True)


def test_what_an_implementation_cannot_do_is_refused():
    with forked("CartPole-v1", 4) as envs:
        envs.reset(seed=0)
        with pytest.raises(ValueError, match="takes one seed"):
            envs.reset(seed=[1, 2, 3, 4])
        with pytest.raises(ValueError, match="no separate envs to set"):
            envs.set_attr("gravity", 1)
        with pytest.raises(parenv.WorkerError, match="ignores reset_mask"):
            envs.reset(options={"reset_mask": np.array([True, False, False, False])})
    with pytest.raises(ValueError, match="has the autoreset mode NextStep, and not SameStep"):
        forked("CartPole-v1", 2, autoreset_mode="SameStep")
    with pytest.raises(ValueError, match="no vector_entry_point"):
        forked("FrozenLake-v1", 2)
    with pytest.raises(parenv.WorkerError, match="vectorization_mode"):
        parenv.SerialVecEnv([partial(SyncVectorEnv, [Counter])])


def counters(num_envs, **options):
    return SyncVectorEnv([Counter] * num_envs, **options)


def test_a_refused_mode_leaves_the_envs_usable_even_if_a_worker_answers_late():
    with forked(counters, 4, timeout=20) as envs:
        envs.reset()
        (late := psutil.Process(envs.worker_pids[1])).suspend()
        threading.Timer(0.3, late.resume).start()
        with pytest.raises(ValueError, match="autoreset mode"):
            envs.autoreset_mode = "SameStep"
        assert [envs.step(np.zeros(4, int))[0][:, 0].tolist() for _ in range(5)] == [[n] * 4 for n in range(1, 6)]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_restart_within_a_masked_reset_truncates_the_workers_other_rows(mode):
    with forked(counters, 4, autoreset_mode=mode, on_error="restart") as envs:
        envs.reset(), envs.step(zeros := np.zeros(4, int)), envs.step(zeros)
        kill(envs.worker_pids[0])
        with pytest.warns(RuntimeWarning, match="restart"):
            obs = envs.reset(options={"reset_mask": np.array([True, False, False, False])})[0]
        assert obs[:, 0].tolist() == [0, 2, 2, 2]
        obs, _, _, truncated, _ = envs.step(zeros)
        assert (obs[::2, 0].tolist(), truncated.tolist()) == ([1, 3], [False, True, False, False])
        if mode is AutoresetMode.DISABLED:
            envs.reset(options={"reset_mask": truncated})
        assert envs.step(zeros)[0][:, 0].tolist() == [2, int(mode is not AutoresetMode.NEXT_STEP), 4, 4]
        assert envs.restarts == 1


def test_lists_in_a_vector_envs_info_keep_their_items():
    class Listing(gymnasium.vector.VectorWrapper):
        def reset(self, **arguments):
            return self.env.reset(**arguments)[0], {"ragged": [[0], [0, 1]], "mixed": [1, "a"], "shared": 2.5}

    with forked(counters, 4, wrappers=[Listing]) as envs:
        info = envs.reset()[1]
    assert [info[key].tolist() for key in ("ragged", "mixed", "shared")] == [[[0], [0, 1]] * 2, [1, "a"] * 2, [2.5] * 4]
