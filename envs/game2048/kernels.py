"""One tick of many games of 2048. `boards` is [worlds * 4] int32, a row in each; other arrays are [worlds, ...]."""

import numpy as np

from parenv.batch.protocol import RESET, SKIP, STEP
from parenv.envs.compiled import GOLDEN_GAMMA, kernel, mix, next_random, rule
from parenv.envs.game2048.rules import Board, add_tile, choose, legal_moves, quality, slide

FULL_SCORE, FULL_QUALITY = 50_000, 200
"""Where the two features reach 1."""
_ADD_TILE, _STAY = 4, 5
"""What a board does on a tick, where that is not a slide in one of the four directions."""


@rule
def _load(boards: np.ndarray, world: int) -> Board:
    """Adding a Python integer widens each row to the 64 bits that the rules use."""
    return boards[4 * world] + 0, boards[4 * world + 1] + 0, boards[4 * world + 2] + 0, boards[4 * world + 3] + 0


@rule
def _store(boards: np.ndarray, world: int, board: Board) -> None:
    boards[4 * world], boards[4 * world + 1], boards[4 * world + 2], boards[4 * world + 3] = board


@kernel
def _move(plans: np.ndarray, boards: np.ndarray, random_state: np.ndarray, results: np.ndarray) -> None:
    """Carry out `plans`. A result is the points times 16, plus the legal moves.

    With no branch and few arrays, LLVM turns this loop into SIMD code that moves several boards at once.
    """
    for world in range(len(plans)):
        board, plan = _load(boards, world), plans[world] + 0
        slid, points = slide(board, plan & 3)
        board = choose(plan < _ADD_TILE, slid, board)
        state = random_state[world] + GOLDEN_GAMMA * np.uint64(plan != _STAY)
        board = choose(plan != _STAY, add_tile(board, mix(state)), board)
        random_state[world] = state
        _store(boards, world, board)
        results[world] = 16 * points * (plan < _ADD_TILE) + legal_moves(board)


@kernel
def advance(
    orders: np.ndarray,
    actions: np.ndarray,
    max_steps: int,
    state: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    outputs: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
) -> int:
    """Step or reset each world. Returns -1, or with nothing changed the first world whose action is no direction."""
    boards, results, scores, moves, steps, random_state = state
    rewards, terminated, truncated, masks = outputs
    plans = np.empty(len(orders), np.int32)
    for world in range(len(orders)):
        action, stepping = actions[world], orders[world] == STEP
        if stepping & (action >> 2 != 0):
            return world
        plans[world] = _STAY + (action - _STAY) * (stepping & results[world] >> (action & 3))
    for world in range(len(orders)):
        if orders[world] == RESET:
            _store(boards, world, add_tile((0, 0, 0, 0), next_random(random_state, world)))
            scores[world], moves[world], steps[world], plans[world] = 0, 0, 0, _ADD_TILE
    _move(plans, boards, random_state, results)
    for world in range(len(orders)):
        if orders[world] != SKIP:
            points, legal, step = results[world] >> 4, results[world] & 15, steps[world] + (orders[world] == STEP)
            steps[world], rewards[world] = step, points
            scores[world] += points
            moves[world] += plans[world] < _ADD_TILE
            terminated[world], truncated[world] = legal == 0, step >= max_steps
            legal |= 15 * ((legal == 0) | (step >= max_steps))  # an inactive row's mask is all true
            masks[world] = legal * 0x204081 & 0x01010101  # a bit becomes a byte
    return -1


@kernel
def update_features(
    orders: np.ndarray, boards: np.ndarray, scores: np.ndarray, features: np.ndarray, gains: np.ndarray
) -> None:
    """Refresh `features` [worlds, 2], and write to `gains` how much a step has raised their sum."""
    for world in range(len(orders)):
        if orders[world] != SKIP:
            before = features[world, 0] + features[world, 1]
            features[world, 0] = min(scores[world] / FULL_SCORE, 1.0)
            features[world, 1] = min(quality(_load(boards, world)) / FULL_QUALITY, 1.0)
            gains[world] = features[world, 0] + features[world, 1] - before if orders[world] == STEP else 0.0
