"""Two ranks under the real `torchrun`, against each other and against one rank."""

import json
import subprocess

import pytest
import torch

from benchmarks.loopback import torchrun
from parenv.agents import Run, load
from parenv.cli import main
from tests.agents import on_ranks
from tests.agents.runs.small import logged, quiet, small
from tests.helpers import ROOT

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def assert_same(ours, theirs):
    assert all(torch.equal(one, other) for one, other in zip(ours, theirs, strict=True))


def test_two_ranks_train_as_one(tmp_path):
    """All the cases share one start of torchrun, which takes longer than they do together."""
    alone = Run(small("ppo"), quiet(steps=100), tmp_path / "begun alone").train()
    with torchrun(2, "-m", on_ranks.__name__, tmp_path, cwd=ROOT, **PIPES) as process:
        errors = process.communicate(timeout=250)[1]
    assert (tmp_path / "failed").exists(), errors
    rank0, rank1 = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))

    for case in on_ranks.CASES:
        halves = rank0[case]["rollout"], rank1[case]["rollout"]
        whole = on_ranks.one_update(case, 8, halves)
        assert_same(rank0[case]["grads"], rank1[case]["grads"])
        torch.testing.assert_close(rank0[case]["grads"], whole["grads"], rtol=1e-4, atol=1e-6)
        torch.testing.assert_close(rank0[case]["policy"], whole["policy"], rtol=1e-4, atol=1e-5)
        half = on_ranks.one_update(case, 3, halves[:1])
        assert not torch.allclose(half["grads"][0], whole["grads"][0], rtol=1e-2, atol=1e-6)

    assert rank0["learning"] == rank1["learning"] > 80  # Random play gets 22.
    assert (rank0["seeds"], rank1["seeds"]) == ((20, (10, 11)), (20, (12, 13, 14)))
    assert_same(rank0["imitation"], rank1["imitation"])
    assert_same(rank0["lopsided"], rank1["lopsided"])
    assert rank1["refusals"]

    status, seen, episodes, weights = rank0["stopping"]
    assert (status, len(seen)) == ("stopped", 5)
    assert rank1["stopping"][:3] == (status, seen, episodes)
    assert {row // 8 for row, _ in episodes} == {0, 1}
    assert_same(weights, rank1["stopping"][3])
    assert_same(weights, load(tmp_path / "stopped").state_dict().values())
    assert logged(tmp_path / "stopped")[-1]["steps"] == seen[-1]

    first, last, weights, boards = rank0["resuming"]
    assert (first, last) == rank1["resuming"][:2]
    assert alone.steps == first < 500 <= last
    assert_same(weights, rank1["resuming"][2])
    assert boards != rank1["resuming"][3]

    assert process.returncode
    assert "rank 0 has lost touch" in errors
    rescued = Run.reopen(small("ppo"), tmp_path / "failed", steps=1000)
    assert 200 < rescued.progress.steps < rescued.train().steps


def test_an_example_trains_on_two_ranks_and_one_goes_on(tmp_path):
    flags = [
        "--agent",
        "gail",
        "--net",
        "mlp",
        "--steps",
        100,
        "--num-envs",
        8,
        "--eval-games",
        2,
        "--clone-updates",
        2,
    ]
    with torchrun(2, ROOT / "examples/train_2048.py", *flags, "--out", tmp_path, **PIPES) as process:
        out, errors = process.communicate(timeout=250)
    assert process.returncode == 0, errors
    assert out.count("GAIL on cpu in 2 ranks with fused updates") == 1
    assert out.count("Imitating") == out.count("Mean greedy score") == 1
    steps = logged(tmp_path)[-1]["steps"]
    assert main(["train", "--resume", str(tmp_path), "--steps", str(steps + 1)]) == 0
    assert logged(tmp_path)[-1]["steps"] > steps
    assert json.loads((tmp_path / "settings.json").read_text())["job"]["num_envs"] == 8


@pytest.mark.parametrize(("wanted", "message"), [(True, "needs torchrun"), ("yes", "True, False or None")])
def test_ranks_that_are_not_there_are_refused(wanted, message):
    agent = small("ppo")
    with pytest.raises((TypeError, ValueError), match=message):
        type(agent)(agent.envs, distributed=wanted)
