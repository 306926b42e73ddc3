"""Flappy Bird, against flappy-bird-gymnasium and against pictures drawn the slow way."""

import copy

import gymnasium
import numpy as np
import pytest
from flappy_bird_gymnasium import FlappyBirdEnv as Peer
from gymnasium.utils.env_checker import check_env

import parenv
from benchmarks.flappy import blind_pipes
from parenv.envs.flappy import first_pipe_distance
from tests.envs.flappy_policy import scripted_policy
from tests.helpers import assert_identical

ENV = "parenv/FlappyBird-v0"


def in_pixels(state, gap=100):
    """The bird's y and speed, the next pipe's left edge, and the tops of the next two gaps."""
    y, speed, distance, *below = np.rint(state * [404, 10, 288, 404, 404]).astype(int).tolist()
    return y, speed, distance + 57 - 52, *(y + offset - (gap - 24) // 2 for offset in below)


def noisy_policy(states, rng, noise=0.0):
    """Return the scripted policy's actions, each of which is reversed with the probability `noise`."""
    return scripted_policy(states) ^ (rng.random(states.shape[:-1]) < noise)


@pytest.mark.parametrize("gap", [100, 80])
def test_flight_crashes_scores_and_rewards_are_the_classic_games(gap):
    """The peer is given our gaps. It spaces its fourth pipe unevenly, and has a penalty of its own above the screen."""
    env, rng, endings = gymnasium.make(ENV, gap=gap, max_pipes=3), np.random.default_rng(0), set()
    for seed in range(300):
        peer, state, over = Peer(use_lidar=False, pipe_gap=gap, score_limit=3), env.reset(seed=seed)[0], False
        peer.reset(seed=0)
        noise = [0, 0.005, 0.03, 0.5, None][seed % 5]
        while not over:
            *_, x, top, next_top = in_pixels(state, gap)
            for upper, lower in zip(peer._upper_pipes, peer._lower_pipes, strict=True):
                if upper["x"] in (x, x + 144):
                    lower["y"] = gap + (top if upper["x"] == x else next_top)
                    upper["y"] = lower["y"] - gap - 320
            action = 0 if noise is None else int(noisy_policy(state, rng, noise))
            state, reward, terminated, truncated, info = env.step(action)
            _, their_reward, *their_ending = peer.step(action)
            assert [terminated, truncated, info] == their_ending
            assert in_pixels(state)[0] == int(peer._player_y)
            assert reward == pytest.approx(their_reward) or (their_reward == -0.5 and state[0] < 0)
            assert env.observation_space.contains(state)
            over = terminated or truncated
        y, *_ = in_pixels(state)
        endings.add("cap" if truncated else "ground" if y >= 379 else "sky" if y < 0 else "pipe")
    assert endings == {"cap", "ground", "sky", "pipe"}


def test_pipes_stay_evenly_spaced_and_their_gaps_cover_the_range():
    envs, rng = parenv.make_vec(ENV, 64, gap=120), np.random.default_rng(0)
    states, tops = envs.reset(seed=0)[0], set()
    for _ in range(57 + 36 * 30):
        states, _, terminated, _, info = envs.step(noisy_policy(states + np.array([0, 0, 0, 10 / 404, 0]), rng))
        assert not terminated.any()
        tops |= {in_pixels(state, 120)[3] for state in states[::2]}
    assert tops == set(range(100, 171))
    assert info["score"].tolist() == [30] * 64  # the first pipe's middle reaches the bird's after 60 frames


def test_the_first_pipes_distance_is_the_observed_one():
    env = gymnasium.make(ENV)
    state = env.reset(seed=0)[0]
    for frame in range(60):
        assert first_pipe_distance(frame) == in_pixels(state)[2] - (57 + 34)
        state = env.step(scripted_policy(state))[0]


def slow_image(y, pipes, gap):
    screen = np.zeros((404, 288), np.uint8)
    for x, top in pipes.items():
        screen[:top, max(x, 0) : max(x + 52, 0)] = screen[top + gap :, max(x, 0) : max(x + 52, 0)] = 255
    screen[max(y, 0) : max(y + 24, 0), 57 : 57 + 34] = 255
    rows, columns = ((np.arange(cells) + 0.5) * size // cells for cells, size in ((52, 404), (36, 288)))
    return screen[np.ix_(rows.astype(int), columns.astype(int))]


@pytest.mark.parametrize(("frame_skip", "noise"), [(1, 0), (3, 0), (1, 0.6)])
def test_pixels_are_the_screen_sampled_at_each_cells_centre_and_stacked(frame_skip, noise):
    options, rng = {"frame_skip": frame_skip, "gap": 150, "max_pipes": 4}, np.random.default_rng(0)
    states, pixels = gymnasium.make(ENV, **options), gymnasium.make(ENV, obs_type="pixels", frame_stack=3, **options)
    for seed in range(3):
        state, stack, over, images, tops = states.reset(seed=seed)[0], pixels.reset(seed=seed)[0], False, [], {}
        while not over:
            y, _, x, *gaps = in_pixels(state, 150)
            start = x + 4 * frame_skip * len(images)
            tops |= {start: gaps[0], start + 144: gaps[1]}
            images.append(slow_image(y, {each - start + x: top for each, top in tops.items()}, 150))
            np.testing.assert_array_equal(stack, (images[:1] * 2 + images)[-3:], strict=True)
            action = int(noisy_policy(state, rng, noise))
            state, _, *flags, _ = states.step(action)
            stack, over = pixels.step(action)[0], any(flags)


def test_a_skipped_frame_glides_and_its_reward_is_added():
    every, third = gymnasium.make(ENV, flap_speed=-7), gymnasium.make(ENV, flap_speed=-7, frame_skip=3)
    every.reset(seed=1)
    state, over, rng = third.reset(seed=1)[0], False, np.random.default_rng(0)
    assert in_pixels(copy.deepcopy(every).step(1)[0])[:2] == (244 - 7, -7)
    while not over:
        action, total = int(noisy_policy(state, rng, 0.02)), 0
        state, reward, over, _, info = third.step(action)
        for frame_action in (action, 0, 0):
            expected, gain, dead, _, expected_info = every.step(frame_action)
            total += gain
            if dead:
                break
        assert_identical((state, over, info), (expected, dead, expected_info))
        assert reward == pytest.approx(total)


def test_the_time_limit_truncates():
    envs = parenv.make_vec(ENV, 2, max_episode_steps=5)
    envs.reset(seed=0)
    flags = [np.concatenate(envs.step([0, 1])[2:4]).tolist() for _ in range(6)]
    assert flags == [[False] * 4] * 4 + [[False, False, True, True], [False] * 4]


@pytest.mark.parametrize("obs_type", ["state", "pixels"])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("backend", ["serial", "thread", "shm"])
def test_the_batch_is_its_single_games(obs_type, mode, backend):
    workers = {"serial": {}, "thread": {"num_workers": 2}, "shm": {"num_workers": 2, "context": "fork"}}[backend]
    singles = gymnasium.vector.SyncVectorEnv([lambda: gymnasium.make(ENV, obs_type=obs_type)] * 5, autoreset_mode=mode)
    with parenv.make_vec(ENV, 5, backend, obs_type=obs_type, autoreset_mode=mode, **workers) as envs:
        assert_identical(envs.reset(seed=3), singles.reset(seed=3))
        for actions in (np.random.default_rng(0).random((150, 5)) < 0.06).astype(int):
            assert_identical(envs.step(actions), singles.step(actions))


@pytest.mark.parametrize("obs_type", ["state", "pixels"])
def test_it_passes_gymnasiums_checker(obs_type):
    check_env(gymnasium.make(ENV, obs_type=obs_type, render_mode="rgb_array").unwrapped)


def test_the_colour_picture_has_the_pipe_and_the_bird_where_the_rules_do():
    env, rng = gymnasium.make(ENV, render_mode="rgb_array"), np.random.default_rng(0)
    state = env.reset(seed=0)[0]
    empty = env.render()
    for _ in range(30):
        state = env.step(int(noisy_policy(state, rng)))[0]
    y, _, x, top, _ = in_pixels(state)
    changed = (env.render() != empty).any(axis=2)[:404]
    assert empty.shape == (512, 288, 3)
    assert np.flatnonzero(changed[0]).tolist() == list(range(x, x + 52))
    assert np.flatnonzero(~changed[:, x + 1]).tolist() == list(range(top, top + 100))
    assert np.flatnonzero(changed[:, 57 + 16]).min() == y < 244 - 24


def test_a_blind_player_gets_nowhere_and_a_seeing_one_far():
    assert 0 < max(blind_pipes(period, 30) for period in range(15, 24)) < 3
    envs, rng = parenv.make_vec(ENV, 8), np.random.default_rng(0)
    states = envs.reset(seed=0)[0]
    for _ in range(1000):
        states, *_, info = envs.step(noisy_policy(states, rng))
    assert info["score"].max() > 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"obs_type": "rgb"}, "obs_type must be one of 'state', 'pixels'"),
        ({"flap_speed": 9}, "from -20 to -1"),
        ({"gap": 10}, "gap must be a whole number of pixels from 24"),
        ({"frame_stack": 10**7}, "frame_stack must be at most 64"),
        ({"frame_skip": 0}, "frame_skip must be"),
        ({"max_pipes": 0}, "max_pipes must be"),
    ],
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        parenv.make_vec(ENV, 2, **options)


def test_a_bad_action_is_refused():
    env = gymnasium.make(ENV).unwrapped
    env.reset(seed=0)
    for action in (2, -1):
        with pytest.raises(ValueError, match="use 0 glide or 1 flap"):
            env.step(action)
