"""Which device an agent takes, what a run says about it, and that no tensor is on the wrong one."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

import parenv
from parenv import gpus
from parenv.agents import C51, PPO, C51Config, PPOConfig, Run, RunConfig, train_in_terminal
from parenv.agents import agent as agent_module
from parenv.agents.device import pick_device
from parenv.agents.runs.job import Job
from parenv.tools.machine import describe_machine
from tests.helpers import ROOT

GAME = "parenv/2048-v0"
NO_CODE = "CUDA error: no kernel image is available for execution on the device"


def have_gpu(monkeypatch, available=True, error=None):
    """Have torch count one GPU, on which a first tensor fails with `error` if there is one."""

    def ones(size, device):
        if error:
            raise RuntimeError(f"{error}\nCompile with TORCH_USE_CUDA_DSA to enable device-side assertions.")
        return torch.ones(size)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    cuda = SimpleNamespace(**vars(torch.cuda) | {"is_available": lambda: available})
    monkeypatch.setattr(gpus, "torch", SimpleNamespace(**vars(torch) | {"cuda": cuda, "ones": ones}))


def first_line(agent, folder, capsys, display="lines"):
    Run(agent, RunConfig(steps=1, display=display), folder).train()
    return capsys.readouterr().out.splitlines()[0].removesuffix(f", into {folder}")


@pytest.mark.parametrize(
    ("fault", "cause"), [({"available": False}, "the driver does not work with torch"), ({"error": NO_CODE}, NO_CODE)]
)
def test_a_gpu_that_torch_counts_but_cannot_use(fault, cause, monkeypatch, tmp_path, capsys):
    have_gpu(monkeypatch, **fault)
    envs = parenv.make_vec(GAME, 16)
    with pytest.warns(UserWarning, match=f"takes the CPU, because the GPU cannot be used: {cause}"):
        agent = PPO(envs, seed=0)
    assert first_line(agent, tmp_path, capsys).startswith(f"PPO on cpu (the GPU cannot be used: {cause}")
    assert f"cuda:0 (cannot be used: {cause}" in describe_machine()
    for ask in (lambda: PPO(envs, device="cuda"), lambda: parenv.make_vec(GAME, 2, device="cuda")):
        with pytest.raises(ValueError, match=rf"cannot be used \({cause}.*or use device='cpu'"):
            ask()


@pytest.mark.parametrize(
    ("env", "changes", "expected"),
    [
        ("CartPole-v1", {}, "cpu"),
        ("CartPole-v1", {"hidden": (512, 512)}, "cuda"),
        ("CartPole-v1", {"minibatch_size": 65536}, "cuda"),
        ("CartPole-v1", {"graphs": True}, "cuda"),
        ("CartPole-v1", {"bfloat16": True}, "cuda"),
        (GAME, {}, "cuda"),
        (GAME, {"net": "afterstates", "tuple_cells": 4}, "cuda"),
        # About 18,000 parameters, but 226,000 multiplications for each board.
        (GAME, {"net": "cnn", "hidden": (8,), "minibatch_size": 32}, "cpu"),
        (GAME, {"net": "cnn", "hidden": (8,), "minibatch_size": 128}, "cuda"),
        (GAME, {"net": "transformer", "transformer_shape": (2, 32), "hidden": (8,), "minibatch_size": 128}, "cuda"),
    ],
)
def test_auto_takes_a_working_gpu_unless_the_work_is_light(env, changes, expected, monkeypatch):
    class MovedError(Exception):
        pass

    def stop_at_the_move(policy, device):
        raise MovedError(device.type)

    have_gpu(monkeypatch)
    monkeypatch.setattr(agent_module.Policy, "to", stop_at_the_move)
    with parenv.make_vec(env, 2, "serial") as envs, pytest.raises(MovedError, match=expected):
        PPO(envs, PPOConfig.tuned(envs, **changes))


def test_a_users_small_network_stays_on_the_cpu(monkeypatch):
    have_gpu(monkeypatch)
    assert PPO(parenv.make_vec("CartPole-v1", 2, "serial"), network=torch.nn.Linear(4, 8)).device.type == "cpu"


def test_mps_is_taken_only_by_name(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert (pick_device("auto").type, pick_device("mps").type) == ("cpu", "mps")
    assert "MPS is used only with device='mps'" in PPO(parenv.make_vec(GAME, 2))._describe()


@pytest.mark.parametrize("display", ["lines", "panel"])
def test_a_runs_first_line_gives_the_device_and_the_update_path(display, monkeypatch, tmp_path, capsys):
    def line(name, agent):
        return first_line(agent, tmp_path / name, capsys, display)

    envs = parenv.make_vec("CartPole-v1", 2, "serial")
    assert line("fused", PPO(envs)) == "PPO on cpu with fused updates"
    assert line("own", PPO(envs, network=torch.nn.Linear(4, 8))) == "PPO on cpu with autograd updates"
    assert line("fixed", C51(envs, C51Config(graphs=True))) == "C51 on cpu with autograd updates"
    frozen = PPO(envs)
    next(frozen.policy.parameters()).requires_grad_(False)
    assert line("frozen", frozen) == "PPO on cpu with autograd updates"
    have_gpu(monkeypatch)
    assert line("light", C51(envs)) == "C51 on cpu (the network is too small to gain from the GPU) with fused updates"


@pytest.mark.parametrize("graphs", [False, True])
def test_the_commands_use_tf32_with_graphs_on_a_gpu_and_then_put_it_back(graphs, monkeypatch, tmp_path):
    agent, seen = PPO(parenv.make_vec(GAME, 2), PPOConfig(graphs=graphs)), []
    run = Run(agent, RunConfig(steps=1), tmp_path)
    monkeypatch.setitem(vars(agent), "device", torch.device("cuda"))
    monkeypatch.setattr(run, "train", lambda: seen.append(torch.backends.cuda.matmul.allow_tf32))
    train_in_terminal(run)
    assert (seen, torch.backends.cuda.matmul.allow_tf32) == ([graphs], False)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, {"device": "cuda"}), ({"backend": "shm"}, {"pin_memory": True, "copy": False}), ({"timeout": 9}, {})],
)
def test_with_graphs_a_job_puts_its_envs_near_the_gpu(options, expected, monkeypatch):
    monkeypatch.setattr("parenv.agents.runs.job.pick_device", lambda _: torch.device("cuda"))
    assert Job(env="2048", changes={"graphs": True}, **options).training_args == expected
    assert Job(env="2048", **options).training_args == {}


def test_the_gpu_benchmark_and_its_tests_load_without_the_packages_that_a_pytorch_image_lacks():
    program = """
import sys, pytest
sys.modules.update(dict.fromkeys(["pettingzoo", "pygame", "mpe2", "tyro"]))
from benchmarks.gpu import pytest_arguments
del sys.modules["pettingzoo"]
sys.exit(pytest.main([*pytest_arguments(), "--collect-only", "-p", "no:cacheprovider"]))
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.timeout(900)
def test_no_tensor_is_on_the_wrong_device():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/agents/accel/on_second_device.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout
