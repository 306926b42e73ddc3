"""The replay buffer against a plain list of every episode, and its sum tree against counting."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from parenv.agents.data.replay import NONE, ReplayBuffer, ReplayStep
from parenv.agents.data.sum_tree import SumTree

CPU, GAMMA, ROWS = torch.device("cpu"), 0.5, 3


def play(replay, depth, num_steps, random):
    """Let agents join, wait, act and finish at random.

    Return each time step's episode and its position there, keyed by its newest frame.
    """
    episodes, found = [None] * ROWS, {}
    frames = iter(range(1, 10**6))
    for _ in range(num_steps):
        rows = np.flatnonzero(random.random(ROWS) < [0.9, 0.9, 0.15])
        if random.random() < 0.03:
            replay.drop_open([0])
            episodes[0] = None
        time_steps = []
        for row in rows:
            episode = episodes[row] = episodes[row] or []
            if episode and random.random() < 0.9:
                stack = [*episode[-1]["stack"][1:], next(frames)]
            else:  # The stack is padded with the first frame or with zeros, or its frames are unrelated.
                stack = [
                    [next(frames)] * depth,
                    [0] * (depth - 1) + [next(frames)],
                    [next(frames) for _ in range(depth)],
                ]
                stack = stack[random.integers(3)]
            done = bool(episode) and random.random() < 0.2
            time_step = {"stack": stack, "reward": float(random.integers(8)), "legal": random.random(2) < 0.5}
            time_step |= {"action": NONE if done else random.integers(2), "terminated": done and random.random() < 0.5}
            found[stack[-1]] = episode, len(episode)
            episode.append(time_step)
            time_steps.append(time_step)
            episodes[row] = None if done else episode
        if time_steps:
            stacks, *rest = (
                np.array([m[key] for m in time_steps]) for key in ("stack", "legal", "reward", "terminated", "action")
            )
            replay.add(ReplayStep(rows, [stacks[..., None].astype(np.int32)], *rest))
    return found


@settings(max_examples=60)
@given(
    st.integers(0, 10**6), st.sampled_from([1, 2, 4]), st.booleans(), st.integers(1, 4), st.sampled_from([48, 61, 2000])
)
def test_every_transition_is_a_run_of_steps_from_one_episode(seed, depth, stacked, steps, size):
    random = np.random.default_rng(seed)
    replay = ReplayBuffer(spaces.Box(0, 10**6, (depth, 1), np.int32), 2, ROWS, size, stacked, CPU, random)
    found = play(replay, depth, 80, random)
    batch = replay.sample(3000, steps, GAMMA)
    starts = batch.obs[0][:, -1, 0].tolist()
    for index in {start: index for index, start in enumerate(starts)}.values():
        episode, position = found[starts[index]]
        first, *rest = episode[position : position + steps + 1]
        assert batch.obs[0][index, :, 0].tolist() == first["stack"]
        assert batch.action[index] == first["action"] != NONE
        assert batch.reward[index] == sum(GAMMA**k * time_step["reward"] for k, time_step in enumerate(rest))
        assert batch.discount[index] == (0 if rest[-1]["terminated"] else GAMMA ** len(rest))
        assert batch.next_obs[0][index, :, 0].tolist() == rest[-1]["stack"]
        assert batch.next_legal[index].tolist() == rest[-1]["legal"].tolist()
    complete = {frame for frame, (episode, position) in found.items() if position + 1 < len(episode)}
    assert set(starts) == complete if size == 2000 else len(set(starts)) > size / (4 * depth)


def test_a_frame_is_stored_once_and_in_its_own_dtype():
    space = spaces.Box(0, 255, (4, 5, 6), np.uint8)
    replay = ReplayBuffer(space, 2, 1, 50, True, CPU, np.random.default_rng(0))
    for step in range(50):
        stack = np.maximum(np.arange(step - 3, step + 1), 0).astype(np.uint8).repeat(30).reshape(1, 4, 5, 6)
        replay.add(
            ReplayStep(np.array([0]), [stack], np.ones((1, 2), bool), np.zeros(1), np.zeros(1, bool), np.zeros(1, int))
        )
    (frames,) = replay.frames
    assert (frames.dtype, frames.shape, frames[:, 0, 0].tolist()) == (torch.uint8, (50, 5, 6), list(range(50)))
    assert replay.priorities.total == 49
    assert ReplayBuffer.nbytes(space, 2, 1, 50, True)[0] == 50 * (30 + 2)


@pytest.mark.parametrize("size", [1, 32, 33, 5000])
def test_the_sum_tree_draws_in_proportion(size):
    tree, random = SumTree(size), np.random.default_rng(0)
    tree[np.arange(size)] = 1e9 * random.random(size)
    tree[np.arange(size)] = 0.0
    kept = np.unique([0, size // 3, size - 1])
    weights = np.array([1e-3, 3e-3, 6e-3])[: len(kept)]
    tree[kept] = weights
    drawn, counts = np.unique(tree.draw(20_000, random), return_counts=True)
    assert drawn.tolist() == kept.tolist()
    np.testing.assert_allclose(counts / 20_000, weights / weights.sum(), atol=0.015)
    assert tree.total == pytest.approx(weights.sum())
