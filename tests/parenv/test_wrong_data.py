"""What other libraries let through silently is an error here, or is kept exactly."""

import random
from collections import OrderedDict
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from parenv import SerialVecEnv, WorkerError
from tests.helpers import FORKED, assert_identical, every_backend, every_process_backend
from tests.toys import Counter, returning

BYTES = spaces.Box(0, 255, (2,), np.uint8)


@every_backend
def test_an_observation_of_the_wrong_shape_names_the_env_and_both_shapes(backend):
    box = spaces.Box(0, 1, (4,))
    env_fns = [partial(Counter, space=box)] * 3 + [partial(Counter, returning(0, np.zeros(1, np.float32)), space=box)]
    with backend(env_fns) as envs:
        envs.reset()
        with pytest.raises(
            WorkerError, match=r"env 3 \(worker \d, pid \d+\) .* shape \(1,\), but its space is Box\(4,\)"
        ):
            envs.step([0] * 4)
        with pytest.raises(ResetNeeded, match=r"reset\(\)"):
            envs.step([0] * 4)


@pytest.mark.parametrize("backend", [SerialVecEnv, FORKED], ids=["serial", "subproc"])
@pytest.mark.parametrize(
    ("space", "position", "value", "message"),
    [
        (BYTES, 0, np.array([1, 300]), "value 300"),
        (BYTES, 0, [1, -1], "value -1"),
        (BYTES, 0, np.array([np.nan, 1]), "value nan"),
        (BYTES, 0, None, "type NoneType"),
        (BYTES, 0, 7, r"shape \(\)"),
        (spaces.Discrete(3), 0, 0.5, "value 0.5"),
        (spaces.Discrete(3), 0, np.array([1]), r"shape \(1,\)"),
        (spaces.Box(0, 9, (), np.uint8), 0, 300, "value 300"),
        (spaces.Box(0, 1, (2, 2)), 0, np.zeros(2, np.float32), r"shape \(2,\)"),
        (spaces.Dict(a=BYTES), 0, {"b": 1}, r"keys \['b'\]"),
        (spaces.Dict(a=spaces.Tuple([BYTES])), 0, {"a": ([1],)}, r"at \['a'\]\[0\]"),
        (BYTES, 1, np.ones(2), "a reward is one number"),
        (BYTES, 1, None, "a reward is one number"),
        (BYTES, 1, "1", "a reward is one number"),
        (BYTES, 2, np.ones(2, bool), "each flag one bool"),
        (BYTES, 4, [1], "must be a dictionary"),
    ],
)
def test_a_value_that_does_not_fit_is_an_error(backend, space, position, value, message):
    with backend([partial(Counter, space=space), partial(Counter, returning(position, value), space=space)]) as envs:
        envs.reset()
        with pytest.raises(WorkerError, match=f"env 1 .*{message}"):
            envs.step([0, 0])


def test_the_old_gym_api_is_named():
    with SerialVecEnv([partial(Counter, lambda env, result: result[:4])]) as envs:
        envs.reset()
        with pytest.raises(WorkerError, match="from step, where Gymnasium asks for"):
            envs.step([0])


@every_backend
def test_values_that_fit_are_accepted_in_any_form(backend):
    hooks = [
        returning(0, np.array([0.1, 2])),
        returning(0, [3, 4]),
        returning(1, np.array([2.5])),
        returning(1, torch.tensor(3)),
    ]
    with backend([partial(Counter, hook) for hook in hooks]) as envs:
        envs.reset()
        for _ in range(2):
            observations, rewards, *_ = envs.step([0] * 4)
            assert_identical(observations[:2], np.array([[0.1, 2], [3, 4]], np.float32))
            assert rewards.tolist() == [1, 1, 2.5, 3]


@every_backend
@pytest.mark.parametrize("actions", [[0, 1], [0] * 4, 0, np.zeros((3, 1), int), [0, 0.5, 1], [0, [1], 1], None])
def test_wrong_actions_are_refused_before_anything_is_sent(backend, actions):
    with backend([Counter] * 3) as envs:
        envs.reset()
        with pytest.raises(ValueError, match="action"):
            envs.step(actions)
        assert envs.step([0, 1, 0])[0][:, 0].tolist() == [1, 1, 1]


def objects(*values):
    return np.fromiter(values, object)


@pytest.mark.parametrize("num_workers", [1, 3])
@pytest.mark.parametrize("backend", [SerialVecEnv, FORKED], ids=["serial", "subproc"])
def test_infos_keep_every_value_whatever_their_mix(backend, num_workers):
    mixes = {
        "promoted": ([0, 0.9, True], np.array([0.0, 0.9, 1.0])),
        "arrays": ([np.zeros(2, int), np.ones(2) / 2, np.ones(2, np.float32)], np.array([[0, 0], [0.5, 0.5], [1, 1]])),
        "things": (["text", None, [1, 2]], objects("text", None, [1, 2])),
        "ragged": ([np.ones(1), np.ones(2), np.ones(3)], objects(np.ones(1), np.ones(2), np.ones(3))),
        "huge": ([1, 2**70, -1], objects(1, 2**70, -1)),
        "number_or_text": ([1, "two", 3.5], objects(1, "two", 3.5)),
        "dictionary_or_not": ([{"a": 1}, 2, None], objects({"a": 1}, 2, None)),
    }
    infos = [OrderedDict({key: given[index] for key, (given, _) in mixes.items()}) for index in range(3)]
    infos[1]["sometimes"] = 7
    with backend([partial(Counter, returning(4, info)) for info in infos], num_workers=num_workers) as envs:
        envs.reset()
        for _ in range(3):  # the first step's infos are pickled, and the later ones go through shared memory
            info = envs.step([0] * 3)[4]
            assert (info["sometimes"].tolist(), info["_sometimes"].tolist()) == ([0, 7, 0], [False, True, False])
            for key, (_, expected) in mixes.items():
                assert info[key].dtype == expected.dtype, key
                assert all(map(np.array_equal, info[key], expected)), key
                assert info[f"_{key}"].all()


def test_more_info_keys_than_shared_memory_has_room_for_are_kept():
    def hook(env, result):
        return *result[:4], {f"key{index}": index + env.steps for index in range(100)} | {"big": np.ones(10**5)}

    with FORKED([partial(Counter, hook)] * 2) as envs:
        envs.reset()
        for step in range(1, 4):
            info = envs.step([0, 0])[4]
            assert [info[f"key{index}"][1] for index in range(100)] == list(range(step, step + 100))
            assert info["big"].sum() == 2 * 10**5


def test_numeric_infos_are_not_pickled_after_their_first_step(monkeypatch):
    with FORKED([partial(Counter, lambda env, result: (*result[:4], {"episode": {"r": env.steps}}))] * 2) as envs:
        envs.reset()
        envs.step([0, 0]), envs.step([0, 0])
        monkeypatch.setattr("pickle.loads", None)
        monkeypatch.setattr("cloudpickle.dumps", None)
        assert envs.step([0, 0])[4]["episode"]["r"].tolist() == [3, 3]
        monkeypatch.undo()


class ReusesBuffer(Counter):
    """All instances return one array, and each keeps the actions that it is given."""

    action_space = spaces.Box(-9, 9, (1,))
    buffer = np.zeros(2, np.float32)

    def __init__(self, length):
        super().__init__(length=length)
        self.actions, self.info = [], {"steps": np.zeros(1)}

    def observe(self):
        self.buffer[:] = self.steps, self.length
        self.info["steps"][:] = self.steps
        return self.buffer

    def step(self, action):
        self.actions.append(action)
        return *super().step(action)[:4], self.info


@pytest.mark.parametrize("backend", [SerialVecEnv, partial(FORKED, num_workers=1)], ids=["serial", "subproc"])
def test_an_env_may_overwrite_its_arrays_and_keep_its_actions(backend):
    with backend([partial(ReusesBuffer, 2), partial(ReusesBuffer, 5)], autoreset_mode="SameStep") as envs:
        envs.reset()
        actions = np.ones((2, 1), np.float32)
        first = envs.step(actions)
        actions += 1
        second = envs.step(actions)
        assert first[0].tolist() == [[1, 2], [1, 5]]
        assert first[4]["steps"].tolist() == [[1], [1]]
        assert second[0].tolist() == [[0, 2], [2, 5]]
        assert second[4]["final_obs"][0].tolist() == [2, 2]
        assert np.ravel(envs.get_attr("actions")).tolist() == [1, 2, 1, 2]


@every_process_backend
def test_each_worker_has_its_own_global_streams_repeatable_from_the_seed(backend):
    def draws(envs):
        return envs.call("run", lambda: (np.random.random(), random.random()))

    with backend([Counter] * 2) as envs:
        unseeded = draws(envs)
        envs.reset(seed=1)
        seeded = draws(envs)
        envs.reset(seed=1)
        assert draws(envs) == seeded
        assert len({*np.ravel(unseeded), *np.ravel(seeded)}) == 8


@every_backend
def test_world_i_gets_the_seed_plus_i(backend):
    with backend([Counter] * 5) as envs:
        assert envs.reset(seed=np.int64(10))[0][:, 1].tolist() == [Counter().reset(seed=10 + i)[0][1] for i in range(5)]


@every_backend
def test_a_reset_just_after_an_episode_ends_resets_once(backend):
    with backend([partial(Counter, length=1)] * 2) as envs:
        envs.reset()
        envs.step([0, 0])
        envs.reset()
        assert envs.step([0, 0])[2].all()
        assert envs.get_attr("resets") == (2, 2)


class PopsOptions(Counter):
    def reset(self, *, seed=None, options=None):
        self.level = (options or {}).pop("level", None)
        return super().reset(seed=seed)


@every_backend
def test_reset_options_are_left_alone(backend):
    options = {"level": 3, "reset_mask": np.array([True, False, True])}
    with backend([PopsOptions] * 3) as envs:
        envs.reset()
        envs.reset(options=options)
        assert envs.get_attr("level") == (3, None, 3)
    assert list(options) == ["level", "reset_mask"]


@every_backend
def test_envs_whose_spaces_differ_are_named(backend):
    env_fns = [partial(Counter, space=spaces.Discrete(n)) for n in (2, 2, 3)]
    with pytest.raises(
        WorkerError, match=r"env 2 has the observation space Discrete\(3\), but env 0 has Discrete\(2\)"
    ):
        backend(env_fns)


def test_envs_in_one_worker_get_their_own_copies_of_what_they_are_sent():
    class MutatesArguments(Counter):
        def pop(self, given):
            return self.tasks.pop(), self.options["goals"].pop(), given.pop()

    with FORKED([MutatesArguments] * 3, num_workers=1) as envs:
        envs.reset(options={"goals": [1, 2, 3]})
        envs.set_attr("tasks", [[4, 5, 6]] * 3)
        assert envs.call("pop", [7, 8, 9]) == ((6, 3, 9),) * 3


def test_envs_may_share_one_info_dictionary():
    shared = {}

    def hook(env, result):
        shared.update({"length": env.length} if env.length > 5 else {})
        return *result[:4], shared

    with SerialVecEnv([partial(Counter, hook, length) for length in (5, 6, 7)]) as envs:
        envs.reset()
        assert envs.step([0] * 3)[4]["length"].tolist() == [0, 6, 7]


def test_arrays_nested_in_a_final_info_are_kept():
    class Nested(ReusesBuffer):
        def step(self, action):
            return *super().step(action)[:4], {"nested": [(self.buffer,)]}

    with SerialVecEnv([partial(Nested, 1)], autoreset_mode="SameStep") as envs:
        envs.reset()
        assert envs.step([[0]])[4]["final_info"]["nested"][0][0][0].tolist() == [1, 1]


def test_a_partial_reset_keeps_the_large_observations_of_envs_that_share_a_frame():
    frame = np.zeros((200, 200), np.uint8)

    class SharesFrame(Counter):
        def observe(self):
            frame[:] = self.steps * self.length
            return frame

    with SerialVecEnv(
        [partial(SharesFrame, None, n, spaces.Box(0, 255, frame.shape, np.uint8)) for n in (5, 6, 7)]
    ) as envs:
        envs.reset()
        envs.step([0] * 3)
        assert envs.reset(options={"reset_mask": np.array([True, False, False])})[0][:, 0, 0].tolist() == [0, 6, 7]
