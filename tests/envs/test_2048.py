"""2048 against a slow, obvious reference."""

import json
import pickle
from copy import deepcopy
from functools import partial
from itertools import pairwise

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

import parenv
from parenv import snapshots
from parenv.envs.game2048 import rules
from parenv.tools.play import RandomPlayer
from tests.helpers import assert_identical

ENV = "parenv/2048-v0"
TURNS_TO_FACE_LEFT = {0: 1, 1: 2, 2: 3, 3: 0}  # up, right, down, left


def slide(board, direction):
    rows, points = [], 0
    for row in np.rot90(board, TURNS_TO_FACE_LEFT[direction]).tolist():
        tiles, merged = [tile for tile in row if tile], []
        while tiles:
            tile = tiles.pop(0)
            if tiles and tiles[0] == tile:
                tile = tiles.pop(0) + 1
                points += 2**tile
            merged.append(tile)
        rows.append(merged + [0] * (4 - len(merged)))
    return np.rot90(np.array(rows), -TURNS_TO_FACE_LEFT[direction]), points


def legal(board):
    return [bool((slide(board, direction)[0] != board).any()) for direction in range(4)]


def quality(board):
    lines = [*board.tolist(), *board.T.tolist()]
    chains = sum(min(pair) > 0 and abs(pair[0] - pair[1]) == 1 for line in lines for pair in pairwise(line))
    monotonic = sum(line in (sorted(line), sorted(line, reverse=True)) for line in lines)
    return 4 * int((board == 0).sum()) + 3 * chains + 5 * int(board.max()) + 6 * monotonic


@settings(max_examples=500)
@given(st.lists(st.sampled_from([0, 0, 1, 1, 2, 3, 7, 8, 15, 16, 16]), min_size=16, max_size=16))
def test_any_board_slides_as_the_reference_does_up_to_131072(cells):
    board = np.array(cells, np.uint8).reshape(4, 4)
    packed = tuple(board.view("<i4").ravel().tolist())
    for direction in range(4):
        rows, points = rules.slide(packed, direction)
        expected = slide(board, direction)
        assert (np.array(rows, "<i4").view(np.uint8).tolist(), points) == (expected[0].ravel().tolist(), expected[1])
    assert [bool(rules.legal_moves(packed) >> direction & 1) for direction in range(4)] == legal(board)
    assert rules.quality(packed) == quality(board)


def test_whole_games_have_the_references_moves_scores_and_masks():
    envs = parenv.make_vec(ENV, 19)  # so that both the SIMD loop and its remainder run
    boards, info = envs.reset(seed=0)
    scores, moves, games = np.zeros(19, int), np.zeros(19, int), 0
    for actions in np.random.default_rng(0).integers(4, size=(300, 19)):
        before, active = boards, envs.active
        boards, rewards, terminated, truncated, info = envs.step(actions)
        for game, board in enumerate(boards):
            expected, points = slide(before[game], actions[game]) if active[game] else (np.zeros((4, 4)), 0)
            moved = active[game] and (expected != before[game]).any()
            new = board != expected
            assert (new.sum(), rewards[game]) == (moved if active[game] else 2, points)
            assert set(board[new]) <= {1, 2}
            assert not expected[new].any()
            scores[game], moves[game] = (scores[game] + points, moves[game] + moved) if active[game] else (0, 0)
            assert (terminated[game], truncated[game]) == (not any(legal(board)), False)
            assert info["action_mask"][game].tolist() == ([True] * 4 if terminated[game] else legal(board))
            assert info.get("_score", terminated & False)[game] == terminated[game]
            if terminated[game]:
                games += 1
                final = [info[key][game] for key in ("score", "max_tile", "moves")]
                assert final == [scores[game], 2 ** int(board.max()), moves[game]]
    assert games > 19


def test_a_tenth_of_new_tiles_are_fours_and_every_empty_cell_is_as_likely():
    envs = parenv.make_vec(ENV, 100_000)
    boards = envs.reset(seed=0)[0]
    assert (boards == 2).sum() / 200_000 == pytest.approx(0.1, abs=0.003)
    np.testing.assert_allclose((boards > 0).mean(axis=0), 2 / 16, atol=0.004)
    after = envs.step(np.full(100_000, 3))[0]
    gain = ((1 << after.astype(int)) & ~1).sum(axis=(1, 2)) - ((1 << boards.astype(int)) & ~1).sum(axis=(1, 2))
    assert (gain == 4).sum() / (gain > 0).sum() == pytest.approx(0.1, abs=0.004)


def test_random_play_scores_what_is_published():
    envs = parenv.make_vec(ENV, 4000, autoreset_mode="SameStep")
    player, scores = RandomPlayer(envs, 0), np.zeros(4000)
    boards, info = envs.reset(seed=0)
    while not scores.all():
        boards, _, terminated, _, info = envs.step(player.act(boards, info["action_mask"]))
        if terminated.any():
            scores = np.where(scores, scores, info["final_info"]["score"])
    assert scores.mean() == pytest.approx(1095, abs=30)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize(("backend", "workers"), [("auto", None), ("thread", 3), ("shm", 2)])
def test_the_batch_equals_single_envs_on_any_backend(backend, workers, mode):
    options = {"score_features": True, "shaped_reward": True}
    reference = SyncVectorEnv([partial(gymnasium.make, ENV, **options)] * 5, autoreset_mode=mode)
    with parenv.make_vec(ENV, 5, backend, num_workers=workers, autoreset_mode=mode, **options) as envs:
        assert_identical(envs.reset(seed=2**70), reference.reset(seed=2**70))
        for actions in np.random.default_rng(0).integers(4, size=(250, 5)):
            assert_identical(envs.step(actions), reference.step(actions))
        options = {"reset_mask": np.arange(5) == 1}
        assert_identical(envs.reset(options=options), reference.reset(options=options))


def test_the_features_and_the_shaped_reward():
    plain, shaped = gymnasium.make(ENV), gymnasium.make(ENV, score_features=True, shaped_reward=True)
    plain.reset(seed=1)
    before, score = shaped.reset(seed=1)[0]["features"].sum(), 0
    for action in [0, 1, 2, 3] * 12:
        board, points, *_ = plain.step(action)
        observation, reward, *_ = shaped.step(action)
        score += points
        expected = [score / 50_000, min(quality(board) / 200, 1)]
        assert observation["features"] == pytest.approx(expected)
        assert reward == pytest.approx(sum(expected) - before, abs=1e-6)
        before = sum(expected)


def test_a_step_limit_ends_a_game_of_illegal_moves():
    envs = gymnasium.make_vec(ENV, 2, max_episode_steps=40)
    assert isinstance(envs, parenv.VecEnv)
    envs.reset(seed=0)
    results = [envs.step([3, 3]) for _ in range(40)]
    assert [result[3].any() for result in results] == [False] * 39 + [True]
    assert (results[-1][4]["moves"] < 40).all()


@pytest.mark.parametrize("options", [{}, {"score_features": True}])
def test_it_passes_gymnasiums_checker(options):
    check_env(gymnasium.make(ENV, **options).unwrapped)


def test_rendering_shows_the_board():
    with parenv.make_vec(ENV, 2, render_mode="ansi") as envs:
        board = envs.reset(seed=0)[0][1]
        assert envs.render()[1].split() == [str(2**cell) if cell else "." for cell in board.ravel()] + ["score", "0"]
    env = gymnasium.make(ENV, render_mode="rgb_array")
    board = env.reset(seed=0)[0]
    corners = env.render()[50::88, 10::88]
    assert ((corners.min(axis=2) > 100) == (board > 0)).all()


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="score_feature"):
        parenv.make_vec(ENV, 2, score_feature=True)
    with pytest.raises(ValueError, match="render_mode must be"):
        parenv.make_vec(ENV, 2, render_mode="text")
    envs = parenv.make_vec(ENV, 4, "thread", num_workers=2)
    envs.reset()
    for action in (4, -1):
        with pytest.raises(ValueError, match=f"env 3 got an action with the value {action}"):
            envs.step([0, 0, 0, action])
    assert envs.step([0] * 4)[0].any(axis=(1, 2)).all()  # no game was lost
    with pytest.raises(AttributeError, match="give its options to make_vec"):
        envs.set_attr("shaped_reward", True)
    env = gymnasium.make(ENV).unwrapped
    env.reset()
    with pytest.raises(ValueError, match="0 up, 1 right"):
        env.step(4)


@pytest.mark.parametrize("clone", [deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_of_a_game_goes_on_as_the_game_does(clone):
    env = gymnasium.make(ENV)
    env.reset(seed=0)
    copy = clone(env)
    for action in [0, 1, 2, 3] * 5:
        assert_identical(copy.step(action), env.step(action))


def test_its_metadata_is_plain_data():
    metadata = gymnasium.make("parenv/2048-v0").metadata
    assert json.loads(json.dumps(metadata)) == metadata


def test_a_share_of_the_games_starts_from_the_last_remembered_position_with_its_score():
    envs = parenv.make_vec(ENV, 64, late_starts=0.5)
    boards, info = first = envs.reset(seed=0)
    remembered, scores, moves, kinds = {}, np.zeros(64), np.zeros(64, int), []
    for _ in range(3000):
        active = envs.active
        boards, rewards, terminated, _, info = envs.step((info["action_mask"] * [1, 2, 4, 3]).argmax(axis=1))
        scores, moves = scores + rewards, (moves + 1) * active
        for game in np.flatnonzero(~active):
            is_late = np.count_nonzero(boards[game]) > 2
            kinds += [is_late] * (game in remembered)
            scores[game] = remembered[game][1] if is_late else 0
            assert not is_late or np.array_equal(boards[game], remembered[game][0])
            assert info["action_mask"][game].tolist() == legal(boards[game])
        for game in np.flatnonzero(active & ~terminated & (moves % 256 == 0)):
            remembered[game] = boards[game], scores[game]
        assert not terminated.any() or np.array_equal(info["score"][terminated], scores[terminated])
    assert len(kinds) > 300
    assert np.mean(kinds) == pytest.approx(0.5, abs=0.08)

    copy = parenv.make_vec(ENV, 64, late_starts=0.5)
    assert snapshots.restore(copy, snapshots.snapshot(envs))
    assert_identical(copy.reset(), envs.reset())
    assert_identical(envs.reset(seed=0), first)
    with pytest.raises(ValueError, match="late_starts must be a share"):
        parenv.make_vec(ENV, 1, late_starts=1)
