"""Saved policies: every format version opens, and a bad file gets one clear error."""

import json
import lzma
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from gymnasium import spaces

import parenv
from parenv.agents import evaluate, load
from parenv.agents.io import space_json
from parenv.agents.io.policy_file import FORMAT_VERSION
from tests.agents.memory_games import TakingTurns

FIXTURES = Path(__file__).parent.parent / "fixtures"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_policy_of_every_format_version_still_plays(version):
    policy = load(FIXTURES / f"cartpole-policy-v{version}")
    assert evaluate(policy, parenv.make_vec("CartPole-v1", 8, "serial"), 8).mean == 500


def test_a_stored_2048_player_still_plays():
    player = load(FIXTURES / "2048-policy-v1")
    assert evaluate(player, parenv.make_vec("parenv/2048-v0", 200), 200).mean > 3000


def test_a_stored_policy_with_memories_a_mapping_and_a_frozen_part_still_plays():
    policy = load(FIXTURES / "memory-policy-v4")
    assert (list(policy.by_group()), list(policy.frozen)) == (["blue"], ["red"])
    assert evaluate(policy, parenv.make_vec(TakingTurns, 8, "serial"), 40).mean > 0.95


def test_a_stored_afterstate_player_still_plays(tmp_path):
    packed = (FIXTURES / "2048-afterstates-policy-v3.safetensors.xz").read_bytes()
    (tmp_path / "policy.safetensors").write_bytes(lzma.decompress(packed))
    assert evaluate(load(tmp_path), parenv.make_vec("parenv/2048-v0", 100), 100).mean > 3000


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(np.array([-np.inf, 0]), np.array([1, np.inf]), dtype=np.float64),
        spaces.Box(0, 255, (2, 3), np.uint8),
        spaces.Dict([("z", spaces.Discrete(3, start=-1)), ("a", spaces.Tuple([spaces.MultiBinary([2, 2])]))]),
        spaces.MultiDiscrete([[2, 3]], start=[[1, 1]]),
    ],
)
def test_spaces_survive_json(space):
    restored = space_json.from_json(json.loads(json.dumps(space_json.to_json(space))))
    assert (restored, repr(restored)) == (space, repr(space))


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda good: good[: len(good) // 2], "damaged"),
        (lambda good: b"", "damaged"),
        (lambda good: pickle.dumps(Trap()), "damaged"),
        (lambda good: safetensors.torch.save({"weight": torch.ones(1)}), "not a parenv policy"),
        (lambda good: good.replace(rb"\"version\": 1", rb"\"version\": 9"), "version 9.*upgrade"),
    ],
)
def test_a_bad_file_is_named_and_never_run(content, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("policy.safetensors").write_bytes(content((FIXTURES / "cartpole-policy-v1/policy.safetensors").read_bytes()))
    with pytest.raises(ValueError, match=f"policy.safetensors .*{message}"):
        load(tmp_path)
    assert not Path("sprung").exists()


def test_saving_does_not_overwrite_unless_asked(tmp_path):
    with pytest.raises(FileNotFoundError, match="give the folder"):
        load(tmp_path)
    policy = load(FIXTURES / "cartpole-policy-v1")
    policy.save(tmp_path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        policy.save(tmp_path)
    assert [policy.save(tmp_path, overwrite=True)] == list(tmp_path.iterdir())


def test_act_checks_its_batch_and_obeys_the_mask():
    policy = load(FIXTURES / "cartpole-policy-v1")
    leaning = [[0, 0, -0.1, -1], [0, 0, 0.1, 1]]
    assert policy.act(leaning).tolist() == [0, 1]
    assert policy.act(leaning, action_mask=[[0, 1], [1, 0]]).tolist() == [1, 0]
    with pytest.raises(ValueError, match="add a first axis"):
        policy.act(leaning[0])
    with pytest.raises(ValueError, match=r"action_mask must have shape \(2, 2\)"):
        policy.act(leaning, [1, 0])
