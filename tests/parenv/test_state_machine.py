"""Any order of calls gives what `SyncVectorEnv` gives, though the envs share memory and the caller edits its own."""

from copy import deepcopy
from functools import partial
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from parenv import SerialVecEnv, SubprocVecEnv, ThreadVecEnv
from tests.helpers import FAST_START, assert_identical

NUM_ENVS = 5
SPACES = {
    "vector": spaces.Box(-np.inf, np.inf, (3,), np.float32),
    "image": spaces.Box(-np.inf, np.inf, (100, 100), np.float32),
    "dictionary": spaces.Dict(seen=spaces.Box(-np.inf, np.inf, (3,), np.float32)),
}


def new_scratch():
    buffers = {(name, dtype): np.zeros(SPACES[name].shape or 3, dtype) for name in SPACES for dtype in ("f4", "f8")}
    return SimpleNamespace(
        obs=buffers, reward=np.zeros(()), done=np.zeros((), bool), info={}, nested={}, array=np.zeros(2)
    )


SHARED = new_scratch()


class Scribbler(gymnasium.Env):
    """All that it returns is written to the same objects on every step. With `shares`, so is every other env's."""

    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, space, dtype, shares):
        self.observation_space, self.key, self.gain = SPACES[space], (space, dtype), [1.0]
        self.scratch = SHARED if shares else new_scratch()
        self.record, self.last_action = SimpleNamespace(), np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._report()

    def step(self, action):
        scratch = self.scratch
        scratch.reward[()] = self.last_action[0] * self.gain[0]  # It keeps the array that it was given.
        self.last_action = action
        scratch.done[()] = self.np_random.random() < 0.25
        obs, info = self._report()
        return obs, scratch.reward, scratch.done, self.np_random.random() < 0.1, info

    def draw(self):
        self.scratch.array[:] = self.np_random.random(2)
        return self.scratch.array

    def _report(self):
        scratch, value = self.scratch, self.np_random.random()
        (obs := scratch.obs[self.key])[...] = value
        scratch.nested.update(value=value, items=[value])
        self.record.value = value
        parts = {"array": self.draw(), "nested": scratch.nested, "record": self.record, "number": value}
        if self.key[1] == "f4":  # With only numbers in their infos, workers send no messages.
            del scratch.nested["items"], parts["record"]
        scratch.info.clear()
        scratch.info.update({key: part for key, part in parts.items() if self.np_random.random() < 0.6})
        return {"seen": obs} if self.key[0] == "dictionary" else obs, scratch.info


class Tidy(gymnasium.Wrapper):
    """The reference's envs return copies, so that nothing can change what they gave."""

    def reset(self, **arguments):
        return deepcopy(self.env.reset(**arguments))

    def step(self, action):
        return deepcopy(self.env.step(action.copy()))


def scribble(value):
    """Overwrite all that can be reached from a result."""
    if isinstance(value, np.ndarray) and value.dtype != object:
        value[...] = 1 if value.dtype == bool else -7
    elif isinstance(value, dict | tuple | list | np.ndarray):
        for part in list(value.values() if isinstance(value, dict) else value):
            scribble(part)
    if isinstance(value, dict | list):
        value.clear()
    elif isinstance(value, SimpleNamespace):
        value.value = -7


def of_row(batch, row):
    """One row of batched observations, or of an info, with only the keys that the row gave."""
    if isinstance(batch, tuple):
        return tuple(of_row(part, row) for part in batch)
    if not isinstance(batch, dict):
        return batch[row]
    given = (key for key in batch if key[0] != "_" and (f"_{key}" not in batch or batch[f"_{key}"][row]))
    return {key: of_row(batch[key], row) for key in given if key != "rows"}


class Machine(RuleBasedStateMachine):
    """The reference is one `SyncVectorEnv` for each env, since first-ready stepping lets envs get ahead of others."""

    envs = None

    def __init__(self, backend, shares):
        super().__init__()
        self.backend, self.shares, self.pending, self.kept = backend, shares, {}, []

    @initialize(
        mode=st.sampled_from(AutoresetMode),
        space=st.sampled_from(list(SPACES)),
        dtype=st.sampled_from(["f4", "f8"]),
        workers=st.integers(1, 3),
        on_error=st.sampled_from(["raise", "restart"]),
        seed=st.integers(0, 99),
    )
    def start(self, mode, space, dtype, workers, on_error, seed):
        env_fns = [partial(Scribbler, space, dtype, self.shares)] * NUM_ENVS
        self.envs = self.backend(env_fns, autoreset_mode=mode, num_workers=workers, on_error=on_error)
        reference = [lambda: Tidy(Scribbler(space, dtype, shares=False))]
        self.references = [SyncVectorEnv(reference, autoreset_mode=mode) for _ in range(NUM_ENVS)]
        self.shares_of_workers = [range(i * NUM_ENVS // workers, (i + 1) * NUM_ENVS // workers) for i in range(workers)]
        self.random, self.mode, self.latest, self.ended = np.random.default_rng(seed), mode, {}, set()
        self.reset([True] * NUM_ENVS, seed, edit=False)

    def can_step(self, rows):
        return not any(
            row in self.pending or (self.mode is AutoresetMode.DISABLED and row in self.ended) for row in rows
        )

    def act(self, rows):
        actions = self.random.uniform(-1, 1, (len(rows), 1)).astype(np.float32)
        for row, action in zip(rows, actions, strict=True):
            self.pending[row] = result = self.references[row].step(action[None])
            self.latest[row] = result[0]
            (self.ended.add if result[2][0] or result[3][0] else self.ended.discard)(row)
        return actions

    def receive(self, result, rows, edit):
        expected = [of_row(self.pending.pop(row), 0) for row in rows]
        self.kept.append((result, expected))
        self.check(*self.kept[-1])
        if edit:
            scribble(self.kept.pop()[0])

    def check(self, result, expected):
        assert_identical([of_row(result, index) for index in range(len(expected))], expected)

    @precondition(lambda self: self.can_step(range(NUM_ENVS)))
    @rule(edit=st.booleans(), times=st.integers(1, 8))
    def step(self, edit, times):
        while (times := times - 1) >= 0 and self.can_step(range(NUM_ENVS)):
            result = self.envs.step(actions := self.act(range(NUM_ENVS)))
            scribble(actions)
            self.receive(result, range(NUM_ENVS), edit)

    @precondition(lambda self: any(map(self.can_step, self.shares_of_workers)))
    @rule(data=st.data())
    def send(self, data):
        idle = st.sampled_from(list(filter(self.can_step, self.shares_of_workers)))
        rows = [row for share in data.draw(st.lists(idle, min_size=1, unique=True)) for row in share]
        self.envs.send(actions := self.act(rows), rows)
        scribble(actions)

    @precondition(lambda self: self.pending)
    @rule(edit=st.booleans())
    def recv(self, edit):
        while self.pending:  # Which workers are ready depends on timing, and what Hypothesis does next must not.
            result = self.envs.recv()
            self.receive(result, result[4]["rows"].tolist(), edit)

    @rule(
        mask=st.lists(st.booleans(), min_size=NUM_ENVS, max_size=NUM_ENVS).filter(any),
        seed=st.none() | st.integers(0, 99),
        edit=st.booleans(),
    )
    def reset(self, mask, seed, edit):
        for row, reference in enumerate(self.references):  # A step in flight is finished and dropped.
            if mask[row]:
                self.pending[row] = reference.reset(seed=None if seed is None else seed + row)
                self.latest[row] = self.pending[row][0]
                self.ended.discard(row)
            else:
                self.pending[row] = self.latest[row], {}
        self.receive(self.envs.reset(seed=seed, options={"reset_mask": np.array(mask)}), range(NUM_ENVS), edit)

    @precondition(lambda self: not self.pending)
    @rule()
    def call(self):
        result = self.envs.call("draw")
        assert_identical(result, tuple(reference.call("draw")[0] for reference in self.references))
        scribble(result)

    @precondition(lambda self: not self.pending)
    @rule(gains=st.lists(st.floats(-2, 2), min_size=NUM_ENVS, max_size=NUM_ENVS))
    def set_attr(self, gains):
        self.envs.set_attr("gain", [[gain] for gain in gains])
        for reference, gain in zip(self.references, gains, strict=True):
            reference.set_attr("gain", [[gain]])
        assert self.envs.get_attr("gain") == tuple([gain] for gain in gains)

    def teardown(self):
        if self.envs is not None:
            self.envs.close()
        for result, expected in self.kept:
            self.check(result, expected)


@pytest.mark.parametrize(
    ("backend", "shares", "examples"),
    [
        pytest.param(SerialVecEnv, True, 80, id="serial"),
        pytest.param(ThreadVecEnv, False, 20, id="thread"),  # Envs that run at once cannot share their memory.
        pytest.param(partial(SubprocVecEnv, context=FAST_START), True, 30 if FAST_START else 4, id="subproc"),
        pytest.param(partial(SubprocVecEnv, context=FAST_START, caller_steps=True), True, 12, id="caller"),
        pytest.param(partial(SubprocVecEnv, shared_memory=False), True, 4, id="pipes"),
    ],
)
def test_any_order_of_calls_gives_what_gymnasium_gives(backend, shares, examples):
    chosen = settings(max_examples=examples, stateful_step_count=30)
    run_state_machine_as_test(partial(Machine, backend, shares), settings=chosen)
