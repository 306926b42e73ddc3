"""The n-tuple network against 2048's own rules, and a short run in which it must learn."""

import tarfile

import numpy as np
import pytest
import torch

import parenv
from parenv.agents import C51, PPO, C51Config, PPOConfig, Run, evaluate, load
from parenv.agents.nets.ntuple import TUPLES
from parenv.agents.optim import SparseAdam, load_optimizer_state, optimizer_state, set_lr
from parenv.agents.runs.checkpoint import Checkpoint
from tests.helpers import ROOT

GAME = "parenv/2048-v0"


def agent_for(envs, **changes):
    return PPO(envs, PPOConfig.tuned(envs, net="afterstates", **changes), seed=0, device="cpu")


def slid(board, action):
    rows = []
    for row in np.rot90(board, action + 1).tolist():  # The rotation makes the action a slide to the left.
        tiles, merged = [tile for tile in row if tile], []
        while tiles:
            pair = tiles[:1] == tiles[1:2]
            merged.append(tiles[0] + pair)
            tiles = tiles[1 + pair :]
        rows.append(merged + [0] * (4 - len(merged)))
    return np.rot90(rows, -action - 1)


def afterstate_value(board, tables, shapes):
    total, start = 0.0, 0
    for shape in shapes:
        for turned in (np.rot90(side, turns).ravel() for side in (board, board.T) for turns in range(4)):
            total += tables[start + sum(min(int(turned[cell]), 15) * 16**digit for digit, cell in enumerate(shape))]
        start += 16 ** len(shape)
    return total


@pytest.mark.parametrize("cells", [4, 5])
def test_an_actions_logit_is_the_value_of_the_board_that_it_leaves(cells):
    (model,) = agent_for(parenv.make_vec(GAME, 1), tuple_cells=cells).policy.models
    tables = model.tables.data.normal_(generator=torch.Generator().manual_seed(0)).numpy()
    boards = np.random.default_rng(0).choice([0, 1, 2, 14, 15], size=(30, 4, 4)).astype(np.uint8)
    boards[0] = np.pad([[1, 2, 3, 4]], ((0, 3), (0, 0)))  # This board can slide only down.
    logits, values = model([torch.from_numpy(boards)])
    for board, own, value in zip(boards, logits.tolist(), values.tolist(), strict=True):
        expected = [afterstate_value(slid(board, action), tables, TUPLES[cells]) for action in range(4)]
        assert own == pytest.approx(expected, abs=1e-4)
        assert value == max(own[action] for action in range(4) if (slid(board, action) != board).any())


@pytest.mark.parametrize("for_graphs", [False, True])
def test_the_sparse_optimizer_is_torchs_adam_without_momentum_and_goes_on_from_its_state(for_graphs, monkeypatch):
    monkeypatch.setattr(SparseAdam, "PERIOD", 7)
    monkeypatch.setattr(SparseAdam, "BETA", 0.9)
    ours, theirs = (torch.nn.Parameter(torch.zeros(50)) for _ in range(2))
    sparse, dense = SparseAdam(ours, 1e-5, for_graphs=for_graphs), torch.optim.Adam([theirs], 0.1, (0.0, 0.9), 1e-5)
    set_lr(sparse, 0.1)
    generator = torch.Generator().manual_seed(0)
    for step in range(40):
        if step == 18:
            sparse.state[ours]["scaled_squares"].zero_()
            load_optimizer_state(sparse, optimizer_state(dense))
        grad = torch.randn(50, generator=generator) * (torch.rand(50, generator=generator) < 0.2)
        ours.grad, theirs.grad = grad, grad.clone()
        sparse.step()
        dense.step()
        torch.testing.assert_close(ours, theirs)


def test_it_learns_and_its_file_plays_with_no_env_at_hand(tmp_path):
    envs = parenv.make_vec(GAME, 256)
    agent = agent_for(envs, tuple_cells=4, minibatch_size=1024)
    agent.learn(steps=600_000)
    agent.policy.save(tmp_path)
    assert evaluate(load(tmp_path), envs, 256).mean > 7000  # Random play scores 1,100.


def test_it_is_refused_where_it_cannot_work():
    with pytest.raises(ValueError, match="needs a bare 4x4 board"):
        agent_for(parenv.make_vec(GAME, 2, score_features=True))
    with pytest.raises(ValueError, match="needs a bare 4x4 board"):
        C51(parenv.make_vec(GAME, 2, score_features=True), C51Config(net="afterstates"))


def test_c51s_logits_and_their_gradient_are_those_of_the_afterstates_entries(tmp_path):
    agent = C51(parenv.make_vec(GAME, 1), C51Config.tuned(GAME, net="afterstates", atoms=3), device="cpu")
    (model,) = agent.policy.models
    model.tables.data.normal_(generator=torch.Generator().manual_seed(0))
    boards = np.random.default_rng(0).choice([0, 1, 2, 15], size=(2, 4, 4)).astype(np.uint8)
    values = [afterstate_value(slid(board, move), model.tables, TUPLES[4]) for board in boards for move in range(4)]
    ours, expected = model([torch.from_numpy(boards)]), torch.stack(values).view(2, 4, 3)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sin().sum(), model.tables) for x in (ours, expected)))
    np.testing.assert_array_equal(load(agent.policy.save(tmp_path)).act(boards), agent.policy.act(boards))


@pytest.mark.parametrize("graphs", [False, True])
def test_c51_with_survival_stores_a_reward_of_1_and_reports_the_points(graphs):
    config = C51Config.tuned(GAME, survival=True, n_step=1, graphs=graphs, replay_size=5000, learning_starts=10**6)
    agent = C51(parenv.make_vec(GAME, 8), config, seed=0, device="cpu")
    assert agent.learn(steps=3000).mean_return > 500  # A game lasts about 150 moves.
    batch = agent.learners["agent"].replay.sample(100, 1, 1.0)
    assert batch.reward[batch.weight > 0].unique().tolist() == [1]


@pytest.mark.parametrize("version", [2, 3])
def test_a_checkpoint_of_either_optimizer_resumes_with_its_second_moments(version, tmp_path):
    with tarfile.open(ROOT / f"tests/fixtures/2048-afterstates-checkpoint-v{version}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    stored = Checkpoint.read(tmp_path / "latest.safetensors", "").state["agent"]["optimizers"]["agent"]["state"][0]
    squares = stored["exp_avg_sq" if version == 2 else "scaled_squares"].clone()
    agent = agent_for(parenv.make_vec(GAME, 2))
    run = Run.reopen(agent, tmp_path, steps=200)
    (state,) = agent.optimizers["agent"].state.values()
    assert squares.any()
    torch.testing.assert_close(state["scaled_squares"], squares, rtol=0.01, atol=0)
    assert run.train().steps >= 200
