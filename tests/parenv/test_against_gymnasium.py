"""Every backend gives what `SyncVectorEnv` gives."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as wrappers
from hypothesis import given, settings
from hypothesis import strategies as st

from parenv import SerialVecEnv, ShmVecEnv, SubprocVecEnv, ThreadVecEnv
from tests.helpers import (
    FAST_START,
    FORKED,
    IN_PROCESS,
    PROCESSES,
    assert_identical,
    every_backend,
    on,
)
from tests.toys import Counter, Sampler

shapes = st.lists(st.integers(1, 3), max_size=3).map(tuple)
dtypes = st.sampled_from([np.float16, np.float32, np.float64, np.uint8, np.int16, np.int64, np.bool_])
arrays = st.one_of(
    st.builds(lambda shape, dtype: spaces.Box(0, 1 if dtype is np.bool_ else 100, shape, dtype), shapes, dtypes),
    st.builds(lambda n, start: spaces.Discrete(n, start=start), st.integers(1, 5), st.integers(-2, 2)),
    st.builds(spaces.MultiDiscrete, st.sampled_from([[2], [3, 4], [[2, 3], [4, 5]]])),
    st.builds(spaces.MultiBinary, st.sampled_from([3, [2, 2]])),
)
variable = st.sampled_from(
    [
        spaces.Text(5),
        spaces.Sequence(spaces.Discrete(3)),
        spaces.Sequence(spaces.Box(0, 1, (2,)), stack=True),
        spaces.Graph(spaces.Box(0, 1, (2,)), spaces.Discrete(3)),
        spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (2,))]),
    ]
)


def nested(leaves):
    def wrap(parts):
        tuples = st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
        return tuples | st.dictionaries(st.sampled_from("abc"), parts, min_size=1).map(spaces.Dict)

    return st.recursive(leaves, wrap, max_leaves=4)


def compare(envs, reference, seed, steps=12):
    """Play both alike, with a partial reset now and then."""
    assert (envs.observation_space, envs.action_space) == (reference.observation_space, reference.action_space)
    assert_identical(envs.reset(seed=seed, options={"level": 1}), reference.reset(seed=seed, options={"level": 1}))
    generator = np.random.default_rng(0)
    reference.action_space.seed(0)
    kept = []
    for _ in range(steps):
        actions = reference.action_space.sample()
        kept.append((envs.step(actions), expected := reference.step(actions)))
        mask = generator.random(envs.num_envs) < 0.1
        if reference.metadata["autoreset_mode"] is AutoresetMode.DISABLED:
            mask |= expected[2] | expected[3]
        if mask.any():
            kept.append((envs.reset(options={"reset_mask": mask}), reference.reset(options={"reset_mask": mask})))
    for actual, expected in kept:  # only now, so that a result which a later step overwrote would show
        assert_identical(actual, expected)


@pytest.mark.parametrize(
    ("backend", "leaves", "examples"),
    [
        pytest.param(SerialVecEnv, arrays | variable, 100, id="serial"),
        pytest.param(ThreadVecEnv, arrays | variable, 30, id="thread"),
        pytest.param(partial(SubprocVecEnv, context=FAST_START), arrays | variable, 25, id="subproc"),
        pytest.param(SubprocVecEnv, arrays | variable, 6, id="subproc-default-start"),
        pytest.param(
            partial(SubprocVecEnv, context=FAST_START, shared_memory=False), arrays | variable, 20, id="pipes"
        ),
        pytest.param(partial(ShmVecEnv, context=FAST_START), arrays, 20, id="shm"),
        pytest.param(PROCESSES["ray"], arrays | variable, 4, id="ray", marks=pytest.mark.ray),
    ],
)
def test_generated_spaces_seeds_and_modes_give_identical_results(backend, leaves, examples):
    if FAST_START is None and backend not in (SerialVecEnv, ThreadVecEnv):
        examples = 4  # each one starts fresh interpreters

    @settings(max_examples=examples)
    @given(nested(leaves), nested(leaves), st.sampled_from(AutoresetMode), st.integers(1, 5), st.data())
    def check(observations, actions, mode, count, data):
        seeds = st.integers(0, 2**40)
        seed = data.draw(seeds | st.lists(seeds, min_size=count, max_size=count))
        env_fns = [partial(Sampler, observations, actions)] * count
        with backend(env_fns, autoreset_mode=mode, num_workers=data.draw(st.integers(1, 3))) as envs:
            compare(envs, SyncVectorEnv(env_fns, autoreset_mode=mode), seed)

    check()


@every_backend
@pytest.mark.parametrize("mode", AutoresetMode)
def test_large_observations_are_the_callers_to_keep(backend, mode):
    space = spaces.Dict(image=spaces.Box(0, 255, (128, 160), np.uint8), speed=spaces.Box(0, 1, (2,)))
    env_fns = [partial(Sampler, space, spaces.Discrete(2))] * 4
    with backend(env_fns, autoreset_mode=mode) as envs:
        compare(envs, SyncVectorEnv(env_fns, autoreset_mode=mode), seed=3, steps=20)


@on({**IN_PROCESS, "subproc": FORKED})
def test_a_view_of_a_large_observation_outlives_later_steps_and_the_envs(backend):
    env_fns = [partial(Sampler, spaces.Box(0, 255, (200, 200), np.uint8), spaces.Discrete(2))] * 4
    reference, mask = SyncVectorEnv(env_fns), np.array([True, False, False, False])
    with backend(env_fns) as envs:
        envs.reset(seed=0), reference.reset(seed=0)
        corner, expected = (each.step([0] * 4)[0][1, :5].T for each in (envs, reference))
        for _ in range(8):
            latest = envs.step([0] * 4)[0]
            assert_identical(latest, reference.step([0] * 4)[0])
            latest[:] = 0  # the caller's own, so the rows that are not reset below must not show it
            assert_identical(envs.reset(options={"reset_mask": mask}), reference.reset(options={"reset_mask": mask}))
    assert_identical(corner, expected)


@on({**IN_PROCESS, "pipes": PROCESSES["pipes"], "subproc": FORKED})
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1", "Taxi-v4"])
def test_real_envs_give_identical_results(backend, env_id):
    env_fns = [partial(gymnasium.make, env_id, max_episode_steps=9)] * 3
    with backend(env_fns) as envs:
        reference = SyncVectorEnv(env_fns)
        assert_identical(envs.reset(seed=1)[0], reference.reset(seed=1)[0])
        reference.action_space.seed(0)
        for _ in range(40):
            actions = reference.action_space.sample()
            assert_identical(envs.step(actions), reference.step(actions))


@every_backend
def test_float64_actions_reach_a_float32_env_unrounded(backend):
    env_fns = [partial(gymnasium.make, "Pendulum-v1")] * 2
    with backend(env_fns) as envs:
        reference = SyncVectorEnv(env_fns)
        envs.reset(seed=0), reference.reset(seed=0)
        for actions in np.random.default_rng(0).uniform(-2, 2, (10, 2, 1)):
            assert_identical(envs.step(actions), reference.step(actions))


@pytest.mark.parametrize(
    "wrap",
    [
        wrappers.NormalizeObservation,
        wrappers.NormalizeReward,
        wrappers.FlattenObservation,
        wrappers.DictInfoToList,
        wrappers.ClipAction,
        partial(wrappers.ClipReward, min_reward=-1, max_reward=0),
        partial(wrappers.RescaleAction, min_action=-1, max_action=1),
        partial(wrappers.DtypeObservation, dtype=np.float64),
    ],
)
def test_gymnasiums_vector_wrappers_work(wrap):
    env_fns = [partial(gymnasium.make, "Pendulum-v1", max_episode_steps=5)] * 3
    with FORKED(env_fns) as inner:
        envs, reference = wrap(inner), wrap(SyncVectorEnv(env_fns))
        assert_identical(envs.reset(seed=0), reference.reset(seed=0))
        for actions in np.random.default_rng(0).uniform(-1, 1, (14, 3, 1)).astype(np.float32):
            assert_identical(envs.step(actions), reference.step(actions))


def test_episode_statistics_are_recorded():
    with FORKED([partial(Counter, length=2), partial(Counter, length=3)]) as inner:
        envs = wrappers.RecordEpisodeStatistics(inner)
        envs.reset()
        for _ in range(5):
            envs.step([0, 0])
        assert list(envs.return_queue) == [2, 3, 2]


@every_backend
def test_call_attributes_and_render_match(backend):
    env_fns = [partial(gymnasium.make, "FrozenLake-v1", render_mode="ansi")] * 3
    with backend(env_fns) as envs:
        reference = SyncVectorEnv(env_fns)
        for each in (envs, reference):
            each.reset(seed=4)
            each.set_attr("s", [1, 2, 3])
            each.set_attr("label", "same")
        assert envs.get_attr("s") == (1, 2, 3)
        assert envs.call("get_wrapper_attr", name="label") == ("same",) * 3
        assert envs.render() == reference.render()
        assert envs.np_random_seed == reference.np_random_seed == (4, 5, 6)
        assert envs.np_random[2].random() == reference.np_random[2].random()
        assert (envs.metadata, envs.render_mode) == (reference.metadata, "ansi")


@every_backend
def test_observation_mode_allows_different_bounds_or_a_given_space(backend):
    env_fns = [partial(Counter, space=spaces.Box(0, high, (2,))) for high in (1, 2)]
    with backend(env_fns, observation_mode="different") as envs:
        assert envs.observation_space == SyncVectorEnv(env_fns, observation_mode="different").observation_space
        assert envs.reset()[0] in envs.observation_space
    given_spaces = spaces.Box(0, 9, (2, 2)), spaces.Box(0, 9, (2,))
    with backend(env_fns, observation_mode=given_spaces) as envs:
        assert (envs.observation_space, envs.single_observation_space) == given_spaces
