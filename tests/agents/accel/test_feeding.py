"""The replay buffer on the device, and the uploads from CPU envs."""

import gc
from functools import partial
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import parenv
from parenv import pinning
from parenv.agents import PPO, PPOConfig
from parenv.agents.accel.cuda.replay import DeviceReplayBuffer
from parenv.agents.data import upload

GAMMA, ROWS = 0.5, 3
CARTS = [partial(gymnasium.make, "CartPole-v1")] * 4


def seeded():
    return torch.Generator().manual_seed(0)


def play(replay, num_steps, random):
    """Let agents join, wait, act, finish and be lost at random.

    Return each time step's episode and its position there, keyed by its frame.
    """
    episodes, found = [None] * ROWS, {}
    for step in range(num_steps):
        flags, frames = np.zeros((ROWS, 4), bool), ROWS * step + np.arange(ROWS)
        rewards, actions, legal = random.integers(8, size=ROWS), random.integers(2, size=ROWS), random.random((ROWS, 2))
        for row in np.flatnonzero(random.random(ROWS) < [0.9, 0.9, 0.3]):
            episode = episodes[row] or []
            outcome = (
                random.choice(["acts", "terminated", "truncated", "lost"], p=[0.7, 0.1, 0.1, 0.1])
                if episode
                else "acts"
            )
            flags[row] = outcome == "acts", outcome == "terminated", outcome in ("truncated", "lost"), outcome == "lost"
            episodes[row] = episode if outcome == "acts" else None
            if outcome != "lost":
                found[frames[row]] = episode, len(episode)
                episode.append((frames[row], actions[row], rewards[row], (legal[row] < 0.5).tolist(), outcome))
        tensors = map(torch.from_numpy, (flags, rewards.astype(np.float32), legal < 0.5, frames, actions))
        flags, rewards, legal, frames, actions = tensors
        replay.add(flags, rewards, legal, [frames], actions)
    return found


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.integers(1, 4), st.sampled_from([12, 61, 2000]))
def test_every_transition_is_a_run_of_steps_from_one_episode(seed, steps, size):
    replay = DeviceReplayBuffer(spaces.Discrete(10**6), 2, ROWS, size, seeded())
    num_steps = 60
    found = play(replay, num_steps, np.random.default_rng(seed))
    batch = replay.sample(3000, steps, GAMMA)
    starts = batch.obs[0].tolist()
    oldest = ROWS * (num_steps - size // ROWS)
    assert set(starts) == {
        start for start, (episode, position) in found.items() if position + 1 < len(episode) and start >= oldest
    }
    for start, index in {start: index for index, start in enumerate(starts)}.items():
        episode, position = found[start]
        (_, action, *_), *rest = episode[position : position + steps + 1]
        frame, _, _, legal, outcome = rest[-1]
        assert (batch.action[index], batch.next_obs[0][index], batch.next_legal[index].tolist()) == (
            action,
            frame,
            legal,
        )
        assert batch.reward[index] == sum(GAMMA**k * time_step[2] for k, time_step in enumerate(rest))
        assert batch.discount[index] == (0 if outcome == "terminated" else GAMMA ** len(rest))


def test_the_replay_draws_in_proportion_to_priority():
    replay = DeviceReplayBuffer(spaces.Discrete(10**6), 2, ROWS, 300, seeded())
    play(replay, 10, np.random.default_rng(0))
    slots = replay.priorities[:-1].nonzero()[:, 0]
    errors = torch.tensor([1.0, 3.0] + [0.0] * (len(slots) - 2))
    replay.update_priorities(replay.sample(1, 1, GAMMA)._replace(slots=slots, error=errors), exponent=1)
    drawn = replay.sample(10_000, 1, GAMMA).slots
    assert [(drawn == slot).float().mean() for slot in slots[:2]] == pytest.approx([0.25, 0.75], abs=0.02)


def test_a_last_bit_change_in_a_priority_leaves_the_batch_as_it_was():
    replay = DeviceReplayBuffer(spaces.Discrete(10**6), 2, ROWS, 300, generator := seeded())
    play(replay, 50, np.random.default_rng(0))
    before = replay.sample(64, 1, GAMMA).slots
    replay.priorities[before[0]] += 1
    generator.manual_seed(0)
    assert torch.equal(replay.sample(64, 1, GAMMA).slots, before)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("pinned", [False, True])
def test_a_step_arrives_whole_in_its_own_dtypes_and_at_the_same_addresses(pinned, device, monkeypatch):
    monkeypatch.setattr(upload, "is_pinned", lambda _: pinned)
    uploader, random, addresses = upload.Uploader(torch.device(device)), np.random.default_rng(0), []
    for rows in (20, 20, 3, 20):
        arrays = [
            (random.random((4, rows)) < 0.5).T,
            np.zeros((rows, 0), bool),
            random.random(rows, np.float32),
            random.integers(256, size=(rows, 64, 64), dtype=np.uint8),
        ]
        tensors = uploader(arrays)
        for tensor, array in zip(tensors, arrays, strict=True):
            np.testing.assert_array_equal(tensor.cpu().numpy(), array, strict=True)
        addresses.append([tensor.data_ptr() for tensor in tensors])
    assert addresses[0] == addresses[1] == addresses[3]


@pytest.mark.parametrize("ending", ["close", "collect"])
def test_shared_rows_are_pinned_for_as_long_as_the_envs_live(ending, monkeypatch):
    spans = {}
    runtime = SimpleNamespace(
        cudaHostRegister=lambda start, size, _: spans.update({start: size}) or 0, cudaHostUnregister=spans.pop
    )
    monkeypatch.setattr(pinning, "cuda_runtime", lambda: runtime)
    envs = parenv.ShmVecEnv(CARTS, num_workers=2, context="fork", pin_memory=True, copy=False)
    ((start, size),) = spans.items()
    assert start <= envs.reset(seed=0)[0].ctypes.data < start + size
    assert PPO(envs, PPOConfig(rollout_steps=8, first_ready=True), seed=0, device="cpu").learn(steps=100).losses
    if ending == "close":
        envs.close()
    else:
        del envs
        gc.collect()
    assert not spans


@pytest.mark.gpu
def test_cuda_sees_the_shared_rows_as_pinned():
    with parenv.ShmVecEnv(CARTS, pin_memory=True, copy=False) as envs:
        assert upload.is_pinned(envs.reset(seed=0)[0])
        assert PPO(envs, PPOConfig(rollout_steps=8, graphs=True), seed=0, device="cuda").learn(steps=300).losses


def test_pinning_that_cannot_work_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match="finds no device 'cuda' here; leave pin_memory out"):
        parenv.ShmVecEnv(CARTS, pin_memory=True, copy=False)
    with pytest.raises(ValueError, match="copy=False"):
        parenv.ShmVecEnv(CARTS, pin_memory=True)
    with pytest.raises(ValueError, match="ShmVecEnv"):
        parenv.SerialVecEnv(CARTS, pin_memory=True, copy=False)
