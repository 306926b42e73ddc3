"""The games for CUDA: compiled to PTX, and run in Numba's simulator, on the mock driver and on any GPU."""

import os
import re
import shutil
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.error import ResetNeeded
from numba import cuda

import parenv
from parenv import snapshots
from parenv.envs.jit.cuda import binding
from tests.envs.cuda.parity import GAMES, assert_same, compare
from tests.helpers import ROOT
from tests.on_cpu import pretend_cuda

GAME = "parenv/2048-v0"


@pytest.fixture(params=["stand-in", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "stand-in":
        pretend_cuda(monkeypatch)


def compared_in_script(*arguments, **variables):
    command = [sys.executable, "-W", "ignore:overflow", "-m", "tests.envs.cuda.parity", *arguments]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


simulated = partial(compared_in_script, NUMBA_ENABLE_CUDASIM="1")
needs_mock_driver = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="the mock driver needs Linux and a C compiler"
)


@pytest.mark.parametrize("name", ["2048", "flappy", "flappy from pixels", "a user's"])
def test_a_kernel_compiles_for_an_h100(name, monkeypatch):
    pytest.importorskip("numba_cuda")
    from numba.cuda.typing.typeof import typeof

    games = []
    monkeypatch.setattr(binding, "launcher", lambda *game: games.append(game))
    with monkeypatch.context() as briefly:
        briefly.setattr(binding, "SIMULATED", True)
        parenv.make_vec(GAMES[name][0], 4, device="cuda", **GAMES[name][1])
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: SimpleNamespace(compute_capability=(9, 0)))
    ((phases, arguments, _),) = games
    for phase, count in phases:
        ptx, _ = cuda.compile_ptx(binding.kernel_of(phase).py_func, tuple(map(typeof, (count, arguments))), cc=(9, 0))
        assert ".target sm_90" in ptx
        assert "st.global" in ptx
        assert "NRT_" not in ptx  # nothing is allocated or counted
        assert "fma.rn.f32" not in ptx  # which rounds once where the CPU rounds twice
    if name == "flappy from pixels":
        assert count == 4 * 2 * 52 * 36 // 4  # Each thread of the last phase stores four pixels at once.
        assert re.findall(r"st\.global\.\D(\d+)", ptx) == ["32"]


@pytest.mark.timeout(900)
def test_the_kernels_equal_the_cpus_bit_for_bit_in_the_simulator():
    assert simulated() == [f"{name} is the same" for name in GAMES]


@needs_mock_driver
def test_the_launched_kernels_equal_the_cpus_bit_for_bit_on_the_mock_driver():
    assert compared_in_script() == [f"{name} is the same" for name in GAMES]


def test_a_torch_for_an_older_cuda_is_named_when_linking_fails(monkeypatch):
    launcher = pytest.importorskip("parenv.envs.jit.cuda.launcher")

    def fail_to_link(signature):
        raise launcher.nvJitLinkError(6)

    monkeypatch.setattr(torch.version, "cuda", "11.8")
    with pytest.raises(ImportError, match=r"torch is built for CUDA 11 and numba-cuda .*'numba-cuda\[cu11\]'"):
        launcher._compile(SimpleNamespace(compile=fail_to_link, typeof_pyval=type), ())


@pytest.mark.gpu
@pytest.mark.parametrize("name", GAMES)
def test_the_kernels_equal_the_cpus_bit_for_bit_on_a_gpu(name):
    compare(name, 1000, repeats=3)


@pytest.mark.gpu
def test_a_step_is_queued_on_torchs_current_stream_and_does_not_wait():
    device, host = (parenv.make_vec(GAME, 1000, device=kind) for kind in ("cuda", "cpu"))
    assert_same(device.reset(seed=0), host.reset(seed=0))
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        device.step(actions := torch.zeros(1000, dtype=torch.int64, device="cuda"))
        torch.cuda._sleep(10**9)
        result = device.step(actions.add_(1))
        assert not stream.query()
    stream.synchronize()
    host.step(np.zeros(1000, int))
    assert_same(result, host.step(np.ones(1000, int)))


@pytest.mark.parametrize("copy", [True, False])
def test_results_are_the_callers_to_keep_unless_copy_is_off(copy, device):
    envs = parenv.make_vec(GAME, 8, device="cuda", copy=copy)
    first, _ = envs.reset(seed=0)
    kept = first.clone()
    second = envs.step([0, 1, 2, 3] * 2)[0]
    assert not torch.equal(second, kept)
    assert torch.equal(first, kept if copy else second)


def test_a_wrong_action_moves_no_world_and_is_reported(device):
    envs = parenv.make_vec(GAME, 2, device="cuda", copy=False)
    with pytest.raises(ResetNeeded):
        envs.step([0, 0])
    boards, _ = envs.reset(seed=0)
    kept = boards.clone()
    for actions in ([0], [0.0, 1.0]):
        with pytest.raises(ValueError, match=r"must be 2 of Discrete\(4\)"):
            envs.step(actions)
    with pytest.raises(ValueError, match=r"outside Discrete\(4\)"):  # noqa: PT012 (a GPU says so a step late)
        assert envs.step([1, 4])[1].isnan().all()
        envs.step([1, 1])
    assert torch.equal(boards, kept)
    envs.reset(seed=0)
    assert envs.step([1, 3])[1].isfinite().all()


def test_worlds_move_between_the_cpu_and_the_device_and_are_drawn(device):
    pair = there, here = [parenv.make_vec(GAME, 4, device=kind, render_mode="ansi") for kind in ("cuda", "cpu")]
    here.reset(seed=0)
    here.step(moves := np.arange(4))
    assert snapshots.restore(there, snapshots.snapshot(here))
    assert_same(*(envs.step(moves[::-1].copy()) for envs in pair))
    assert there.render() == here.render()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda:99"}, "finds no device 'cuda:99' here; use device='cpu'"),
        ({"device": "mps"}, "must be 'cpu', 'cuda' or 'cuda:N'"),
        ({"device": "cuda", "backend": "subproc"}, "leave backend out"),
        ({"device": "cuda", "timeout": 5}, "leave timeout out"),
    ],
)
def test_a_device_that_cannot_be_had_gets_one_clear_error(options, message):
    with pytest.raises(ValueError, match=message):
        parenv.make_vec(GAME, 4, **options)
