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
    """All in one start of torchrun, which takes longer than everything that is tried."""
    alone = Run(small("ppo"), quiet(steps=100), tmp_path / "begun alone").train()
    with torchrun(2, "-m", on_ranks.__name__, tmp_path, cwd=ROOT, **PIPES) as process:
        errors = process.communicate(timeout=250)[1]
    assert (tmp_path / "failed").exists(), errors
    lead, other = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))

    for case in on_ranks.CASES:
        halves = lead[case]["rollout"], other[case]["rollout"]
        whole = on_ranks.one_update(case, 8, [torch.cat(pair, dim=1) for pair in zip(*halves, strict=True)])
        assert_same(lead[case]["grads"], other[case]["grads"])
        torch.testing.assert_close(lead[case]["grads"], whole["grads"], rtol=1e-4, atol=1e-6)
        torch.testing.assert_close(lead[case]["policy"], whole["policy"], rtol=1e-4, atol=1e-5)
        half = on_ranks.one_update(case, 3, halves[0])
        assert not torch.allclose(half["grads"][0], whole["grads"][0], rtol=1e-2, atol=1e-6)

    assert lead["learning"] == other["learning"] > 80  # random play gets 22
    assert (lead["seeds"], other["seeds"]) == ((20, (10, 11)), (20, (12, 13, 14)))
    assert_same(lead["imitation"], other["imitation"])
    assert_same(lead["lopsided"], other["lopsided"])
    assert other["refusals"]

    status, seen, episodes, weights = lead["stopping"]
    assert (status, len(seen)) == ("stopped", 5)
    assert other["stopping"][:3] == (status, seen, episodes)
    assert {row // 8 for row, _ in episodes} == {0, 1}
    assert_same(weights, other["stopping"][3])
    assert_same(weights, load(tmp_path / "stopped").state_dict().values())
    assert logged(tmp_path / "stopped")[-1]["steps"] == seen[-1]

    first, last, weights, boards = lead["resuming"]
    assert (first, last) == other["resuming"][:2]
    assert alone.steps == first < 500 <= last
    assert_same(weights, other["resuming"][2])
    assert boards != other["resuming"][3]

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
