"""What envs share with the caller and with each other, and what they do not."""

import multiprocessing
import os
import threading
import zlib
from collections import defaultdict, deque
from functools import partial
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from gymnasium import spaces

from parenv import SerialVecEnv, SubprocVecEnv
from tests.helpers import FAST_START, FORKED, every_process_backend, needs_linux, on
from tests.toys import Counter, Village

ONE_WORKER = {"serial": SerialVecEnv, "subproc": partial(FORKED, num_workers=1)}


class Holder(Counter):
    def __init__(self, held):
        super().__init__()
        self.held = held

    def use(self, function):
        return function(self.held)


class Scratch:
    """These belong to the class, so every env in a process writes to the same ones."""

    tensor, items, record, canvas = torch.zeros(1), deque(maxlen=1), SimpleNamespace(), np.zeros(1)


@on(ONE_WORKER)
def test_any_object_in_an_info_is_as_it_was_when_its_env_returned_it(backend):
    def hook(env, result):
        Scratch.tensor[0] = Scratch.record.length = env.length
        Scratch.items.append(env.length)
        return *result[:4], {name: getattr(Scratch, name) for name in ("tensor", "items", "record")}

    with backend([partial(Counter, hook, length) for length in (5, 6)]) as envs:
        envs.reset()
        info = envs.step([0, 0])[4]
    assert [each.item() for each in info["tensor"]] == [each[0] for each in info["items"]] == [5, 6]
    assert [each.length for each in info["record"]] == [5, 6]


def test_an_info_that_cannot_be_copied_is_passed_on_within_the_process():
    lock = threading.Lock()
    with SerialVecEnv([partial(Counter, lambda env, result: (*result[:4], {"lock": lock}))]) as envs:
        envs.reset()
        assert envs.step([0])[4]["lock"][0] is lock


def test_what_lies_beside_something_that_cannot_be_copied_is_still_copied():
    shared, tensor = defaultdict(int, lock=threading.Lock()), torch.zeros(1, requires_grad=True) * 2

    def hook(env, result):
        shared["length"] = tensor[0] = env.length
        return *result[:4], {"shared": shared, "tensor": tensor}

    with SerialVecEnv([partial(Counter, hook, length) for length in (5, 6)]) as envs:
        envs.reset()
        info = envs.step([0, 0])[4]
    assert info["shared"]["length"].tolist() == [each.item() for each in info["tensor"]] == [5, 6]


@on(ONE_WORKER)
def test_agents_infos_and_rendered_frames_may_share_an_array(backend):
    class Painter(Village):
        def _infos(self, agents):
            return {agent: {"canvas": self.render()} for agent in agents}

        def render(self):
            Scratch.canvas[0] = self.length
            return Scratch.canvas

    with backend([partial(Painter, "a", length=length) for length in (5, 6)]) as envs:
        assert envs.reset()[1]["canvas"].tolist() == [[5], [6]]
        assert np.ravel(envs.render()).tolist() == [5, 6]


def test_each_result_of_a_call_is_as_it_was_when_its_env_returned_it():
    class Reporter(Counter):
        def report(self):
            Scratch.record.length = self.length
            return Scratch.record

    with FORKED([partial(Reporter, length=length) for length in (5, 6)], num_workers=1) as envs:
        assert [each.length for each in envs.call("report")] == [5, 6]


@needs_linux
def test_large_observations_are_private_memory_that_holds_no_descriptor():
    before = psutil.Process().num_fds()
    with FORKED([partial(Counter, space=spaces.Box(1, 1, (200, 200)))] * 4) as envs:
        envs.reset()
        obs = envs.step([0] * 4)[0]
    del envs
    if (child := os.fork()) == 0:
        obs[:] = 0
        os._exit(0)
    os.waitpid(child, 0)
    assert obs.min() == 1
    assert psutil.Process().num_fds() <= before


LARGE = {
    "array": lambda: np.ones(6_000_000),
    "strided": lambda: np.ones(12_000_000)[::2],
    "dates": lambda: np.ones(6_000_000, "m8[s]"),
    "records": lambda: np.ones(6_000_000, [("x", "f8")]).view(np.recarray),
    "many": lambda: [np.ones(60_000) for _ in range(100)],
    "tensor": lambda: torch.ones(12_000_000),
}


@needs_linux
@pytest.mark.parametrize(("context", "kind"), [(None, "array"), *(("fork", kind) for kind in LARGE)])
def test_a_large_array_costs_memory_once_in_a_worker(context, kind):
    def digest(table):
        parts = table if isinstance(table, list) else [table]
        return [(type(part), part.dtype, zlib.crc32(np.ascontiguousarray(part).view(np.uint8))) for part in parts]

    def memory(table):
        expected = digest(table)
        env_fns = [lambda index=index: Holder({"table": table, "index": index}) for index in range(8)]
        with SubprocVecEnv(env_fns, context=context, num_workers=1) as envs:
            assert envs.call("use", lambda held: digest(held["table"])) == (expected,) * 8
            maps = psutil.Process(envs.worker_pids[0]).memory_maps()
            # A library's share changes whenever another process that uses it starts or ends.
            return sum(each.pss for each in maps if not os.path.isfile(each.path))

    table = LARGE[kind]()
    assert memory(table) - memory(np.ones(1)) < 1.5 * 48e6


@every_process_backend
@pytest.mark.parametrize("order", "CF")
def test_an_env_that_writes_to_a_large_array_changes_only_its_own(backend, order):
    def bump(table):
        table[3, 5] += 1
        return table[3, 5], table[5, 3], table.flags.f_contiguous

    table = np.array(np.arange(10.0**6).reshape(1000, 1000), order=order)
    with backend([partial(Holder, table)] * 4) as envs:
        assert envs.call("use", bump) == ((3006, 5003, order == "F"),) * 4
        envs.set_attr("held", table := table + 10)
        assert envs.call("use", bump) == ((3016, 5013, order == "F"),) * 4
    assert table[3, 5] == 3015


@pytest.mark.parametrize("context", [None, "spawn"])
def test_a_managers_proxy_works_in_a_worker(context):
    with multiprocessing.get_context(FAST_START).Manager() as manager:
        messages = manager.list()
        with SubprocVecEnv([partial(Holder, messages)] * 2, context=context, num_workers=1) as envs:
            envs.call("use", lambda held: held.append(7))
        assert list(messages) == [7, 7]


@needs_linux
@pytest.mark.parametrize("num_workers", [1, 3])
def test_forked_envs_share_what_processes_share_and_copy_the_rest(num_workers):
    fork = multiprocessing.get_context("fork")
    receiver, sender = fork.Pipe(duplex=False)
    held = SimpleNamespace(queue=fork.Queue(), value=fork.Value("i"), raw=fork.RawValue("i"), pipe=sender, tasks=[1, 2])
    held.view, held.tensor = np.frombuffer(fork.RawArray("d", 2))[1:], torch.zeros(1).share_memory_()
    held.lock = threading.Lock()

    def use(held):
        with held.value.get_lock(), held.lock:
            held.value.value += 1
            held.raw.value += 1
            held.view += 1
            held.tensor += 1
            held.pipe.send("piped")
        held.queue.put("queued")
        return held.tasks.pop()

    with SubprocVecEnv([lambda: Holder(held)] * 3, context="fork", num_workers=num_workers) as envs:
        assert envs.call("use", use) == (2, 2, 2)
        assert [(held.queue.get(timeout=9), receiver.recv()) for _ in range(3)] == [("queued", "piped")] * 3
    assert (held.value.value, held.raw.value, held.view[0], held.tensor.item(), held.tasks) == (3, 3, 3, 3, [1, 2])


def test_a_queue_that_only_a_fork_can_inherit_is_refused_with_that_remedy():
    with pytest.raises(TypeError, match='context="fork"'):
        SubprocVecEnv([partial(Holder, multiprocessing.Queue())])
