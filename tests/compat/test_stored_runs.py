"""Runs that a release stored load with the same actions, and resume. scripts/store_release_runs.py made them."""

import tarfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from parenv.agents import RolloutCollector, load
from parenv.agents.gail import discriminator
from scripts.snapshot_release import SNAPSHOT, run_program
from scripts.store_release_runs import read_metrics, read_settings, reopened, resume

RUN = Path("run")
DRAWS_OTHER_SAMPLES = {"runs-0.1.0-c51-2048-graphs"}
"""Runs for which today's code turns the same random state into other samples, so it cannot repeat their updates.

The fixed-shape replay scales a uniform draw, where 0.1.0 took the remainder of a random integer.
"""


def stored_runs(excluded=()):
    for path in sorted(SNAPSHOT.glob("runs-*.tar.xz")):
        with tarfile.open(path) as archive:
            for name in archive.getnames():
                label = f"{path.name.removesuffix('.tar.xz')}-{name}"
                if "/" not in name and label not in excluded:
                    yield pytest.param((path, name), id=label)


def unpack(path, name):
    """Copy one stored run, with its expected results, into the working directory."""
    with tarfile.open(path) as archive:
        for member in archive:
            if member.isfile() and member.name.startswith(f"{name}/"):
                file = Path(member.name).relative_to(name)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(archive.extractfile(member).read())


@pytest.fixture(params=list(stored_runs()))
def stored_run(request):
    unpack(*request.param)


def weights(path):
    return torch.cat([each.detach().flatten() for each in load(path).parameters()])


def assert_has_settings(actual, expected):
    """Later releases may add settings."""
    assert {key: actual[key] for key in expected} == expected


def test_the_policy_takes_the_same_actions(stored_run):
    with np.load("outputs.npz") as file:
        expected = dict(file)
    for path in (RUN, RUN / "latest.safetensors"):
        policy = load(path)
        actions = policy.act(expected["obs"], expected.get("action_mask"))
        np.testing.assert_allclose(actions, expected["actions"], atol=1e-5)
        assert actions.dtype == expected["actions"].dtype
        if read_settings(RUN)["agent"] == "c51":
            np.testing.assert_allclose(policy.return_distributions(expected["obs"])[1], expected["probs"], atol=1e-5)


def test_it_resumes_from_its_step_count_with_its_own_settings(stored_run):
    settings = read_settings(RUN)
    metrics = read_metrics(RUN)
    resume(RUN)
    assert read_metrics(RUN)[: len(metrics)] == metrics
    assert read_metrics(RUN)[len(metrics)]["steps"] > metrics[-1]["steps"]
    assert read_metrics(RUN)[-1]["steps"] == read_metrics(Path("resumed"))[-1]["steps"]
    assert_has_settings(read_settings(RUN)["config"], settings["config"])
    assert_has_settings(read_settings(RUN)["run"], {k: v for k, v in settings["run"].items() if k != "steps"})


@pytest.mark.parametrize("stored_run", list(stored_runs(excluded=DRAWS_OTHER_SAMPLES)), indirect=True)
def test_resuming_reaches_the_weights_that_the_release_reached(stored_run, monkeypatch):
    """This needs the optimiser's moments, the replay, the random streams and the games in play to be restored."""
    monkeypatch.setattr(RolloutCollector, "_every_row", True)  # The release drew noise for empty rows too.
    monkeypatch.setattr(discriminator, "FEWEST_TERMINALS", 1e-9)  # It had no such floor, which corrects a bias.
    expected = weights("resumed")
    update_size = (expected - weights(RUN)).norm()
    resume(RUN)
    assert (weights(RUN) - expected).norm() < 0.01 * update_size


def test_a_checkpoint_saved_straight_after_reopening_keeps_every_array(stored_run):
    """They hold the weights, the optimiser's moments, the replay and the games in play. Names are not compared."""
    checkpoint = RUN / "latest.safetensors"
    stored = {name: array.tobytes() for name, array in load_file(checkpoint).items()}
    assert any("exp_avg" in name for name in stored)
    assert any("'replay'" in name for name in stored) == (read_settings(RUN)["agent"] == "c51")
    stamp = checkpoint.stat().st_mtime_ns
    with reopened(RUN) as run:
        run.train()  # The budget is spent, so this only saves.
    assert checkpoint.stat().st_mtime_ns != stamp
    lost = Counter(stored.values()) - Counter(array.tobytes() for array in load_file(checkpoint).values())
    assert [name for name, content in stored.items() if content in lost] == []


def as_flag(name, value):
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    return f"--{flag} {' '.join(map(str, value)) if isinstance(value, list) else value}"


@pytest.mark.parametrize("name", ["ppo-2048", "c51-flappy-prioritized", "gail-cartpole"])
def test_every_setting_of_a_stored_run_can_be_typed_as_the_release_spelled_it(name):
    unpack(SNAPSHOT / "runs-0.1.0.tar.xz", name)
    settings = read_settings(RUN)
    job = {key: value for key, value in settings["job"].items() if key not in ("env", "env_args", "train_args")}
    job["demos"] = job["demos"] and str(RUN / "demonstrations.safetensors")
    flags = [as_flag(*item) for item in (job | settings["config"] | settings["run"]).items()]
    run_program(f"parenv train {settings['job']['env']} {' '.join(flags)} --out again")
    for section in ("config", "run"):
        assert_has_settings(read_settings(Path("again"))[section], settings[section])
