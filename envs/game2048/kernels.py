"""One step of many games of 2048.

`out.observations` is only the two features, [worlds, 2]. The env takes the boards straight from the state.
"""

from typing import NamedTuple

import numpy as np

from parenv.batch.protocol import RESET, SKIP, STEP
from parenv.envs.game2048.rules import LEFT, Board, add_tile, largest_exponent, legal_moves, quality, select, slide
from parenv.envs.jit.batch import Arrays, Outputs
from parenv.envs.jit.decorators import kernel, rule
from parenv.envs.jit.streams import GOLDEN_GAMMA, below, mix, next_random

FULL_SCORE, FULL_QUALITY = 50_000, 200
"""The score and the quality at which the two features reach 1."""
REMEMBER_EVERY = 256
"""For late starts, a world remembers its board after every this many moves."""
CERTAIN = 2**30
"""A probability of 1, as an integer."""
_ADD_TILE, _STAY = 4, 5
"""A board's operation on a step is a slide in one of the four directions, or one of these."""


class Params(NamedTuple):
    """The options of `Game2048`, as integers."""

    max_steps: int
    score_features: int
    shaped_reward: int
    late_starts: int


class State(NamedTuple):
    """The games' arrays, which are [worlds] unless a shape is given.

    Attributes:
        boards: [worlds * 4] int32, with a row of a board in each.
        results: The last move's points times 16, plus a bit for each legal move.
        masks: The legal moves again, as four bytes.
        features: [worlds, 2].
        finals: [3, worlds], the score, the largest tile and the number of moves of a game that has just ended.
        late_boards: The board that a late start would begin from, laid out as `boards` is.
        late_scores: The score at that board, or 0 if the world has none.
    """

    boards: np.ndarray
    results: np.ndarray
    masks: np.ndarray
    scores: np.ndarray
    moves: np.ndarray
    steps: np.ndarray
    features: np.ndarray
    finals: np.ndarray
    streams: np.ndarray
    late_boards: np.ndarray
    late_scores: np.ndarray


@kernel
def advance(orders: np.ndarray, actions: np.ndarray, params: Params, state: State, arrays: Arrays) -> None:
    """Do what `step_world` does, in passes over all the worlds so that the slides can use SIMD."""
    out = Outputs(*arrays)  # Inside a loop, this would count references for every world.
    operations = np.empty(len(orders), np.int32)
    for world in range(len(orders)):
        operations[world] = _operation(orders[world] == STEP, actions[world], state.results[world])
    for world in range(len(orders)):
        if orders[world] == RESET:
            operations[world] = _reset(world, params, state)
    _move_all(operations, state.boards, state.streams, state.results)
    for world in range(len(orders)):
        if orders[world] != SKIP:
            _write_outputs(world, orders[world], operations[world], params, state, out)


@rule
def step_world(world: int, orders: np.ndarray, actions: np.ndarray, params: Params, state: State, out: Outputs) -> None:
    """Step or reset one world, as a GPU's thread does. Its final infos are zero unless the game ends."""
    order = orders[world]
    if order != SKIP:
        operation = (
            _reset(world, params, state) if order == RESET else _operation(True, actions[world], state.results[world])
        )
        _move(world, operation, state.boards, state.streams, state.results)
        state.finals[0, world] = state.finals[1, world] = state.finals[2, world] = 0
        _write_outputs(world, order, operation, params, state, out)


@kernel
def slide_lines(rows: np.ndarray) -> None:
    """Slide each packed row to the left, in place."""
    for index in range(len(rows)):
        rows[index] = slide((rows[index] + 0, 0, 0, 0), LEFT)[0][0]


@rule
def _load(boards: np.ndarray, world: int) -> Board:
    a, b, c, d = boards[4 * world], boards[4 * world + 1], boards[4 * world + 2], boards[4 * world + 3]
    return np.int64(a), np.int64(b), np.int64(c), np.int64(d)  # type: ignore[return-value]


@rule
def _store(boards: np.ndarray, world: int, board: Board) -> None:
    boards[4 * world], boards[4 * world + 1], boards[4 * world + 2], boards[4 * world + 3] = board


@rule
def _operation(stepping: bool, action: int, result: int) -> int:
    """Return the action if the world steps and the move is legal, or else `_STAY`, without a branch."""
    return _STAY + (action - _STAY) * (stepping & result >> (action & 3))


@rule
def _reset(world: int, params: Params, state: State) -> int:
    """Start a game from a late position, or else with one tile. Return the operation that completes its board."""
    state.scores[world] = state.moves[world] = state.steps[world] = 0
    if state.late_scores[world] and below(next_random(state.streams, world), CERTAIN) < params.late_starts:
        _store(state.boards, world, _load(state.late_boards, world))
        state.scores[world] = state.late_scores[world]
        return _STAY
    _store(state.boards, world, add_tile((0, 0, 0, 0), next_random(state.streams, world)))
    return _ADD_TILE


@rule
def _move(world: int, operation: int, boards: np.ndarray, streams: np.ndarray, results: np.ndarray) -> None:
    board = _load(boards, world)
    slid, points = slide(board, operation & 3)
    board = select(operation < _ADD_TILE, slid, board)
    stream = streams[world] + GOLDEN_GAMMA * np.uint64(operation != _STAY)
    board = select(operation != _STAY, add_tile(board, mix(stream)), board)
    streams[world] = stream
    _store(boards, world, board)
    results[world] = 16 * points * (operation < _ADD_TILE) + legal_moves(board)


@kernel
def _move_all(operations: np.ndarray, boards: np.ndarray, streams: np.ndarray, results: np.ndarray) -> None:
    """Move every board. With no branch and few arrays, LLVM turns this loop into SIMD code."""
    for world in range(len(operations)):
        _move(world, operations[world] + 0, boards, streams, results)


@rule
def _write_outputs(world: int, order: int, operation: int, params: Params, state: State, out: Outputs) -> None:
    points, legal = state.results[world] >> 4, state.results[world] & 15
    state.steps[world] = steps = state.steps[world] + (order == STEP)
    state.scores[world] += points
    state.moves[world] += operation < _ADD_TILE
    out.rewards[world], out.terminated[world], out.truncated[world] = points, legal == 0, steps >= params.max_steps
    if params.late_starts and legal and operation < _ADD_TILE and state.moves[world] % REMEMBER_EVERY == 0:
        _store(state.late_boards, world, _load(state.boards, world))
        state.late_scores[world] = state.scores[world]
    if (legal == 0) | (steps >= params.max_steps):
        legal = 15  # An inactive row's mask is all true.
        state.finals[0, world], state.finals[2, world] = state.scores[world], state.moves[world]
        state.finals[1, world] = 1 << largest_exponent(_load(state.boards, world))
    state.masks[world] = legal * 0x204081 & 0x01010101  # Each bit becomes a byte.
    if params.score_features or params.shaped_reward:
        features = state.features[world]
        before = features[0] + features[1]
        out.observations[world, 0] = features[0] = min(state.scores[world] / FULL_SCORE, 1.0)
        out.observations[world, 1] = features[1] = min(quality(_load(state.boards, world)) / FULL_QUALITY, 1.0)
        if params.shaped_reward:
            out.rewards[world] = features[0] + features[1] - before if order == STEP else 0.0
