"""One tick of many games of 2048. `boards` is [worlds * 4] int32, a row in each; other arrays are [worlds, ...]."""

import numpy as np

from parenv.batch.protocol import RESET, SKIP, STEP
from parenv.envs.game2048.rules import LEFT, Board, add_tile, choose, largest_exponent, legal_moves, quality, slide
from parenv.envs.jit.decorators import kernel, rule
from parenv.envs.jit.streams import GOLDEN_GAMMA, mix, next_random

FULL_SCORE, FULL_QUALITY = 50_000, 200
"""Where the two features reach 1."""
_ADD_TILE, _STAY = 4, 5
"""What a board does on a tick, where that is not a slide in one of the four directions."""

State = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""Boards, results, scores, moves, steps and random states. A result is the points times 16, plus the legal moves."""
Outputs = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""Rewards, terminated, truncated and masks."""


@rule
def _load(boards: np.ndarray, world: int) -> Board:
    first = 4 * world
    rows = (
        np.int64(boards[first]),
        np.int64(boards[first + 1]),
        np.int64(boards[first + 2]),
        np.int64(boards[first + 3]),
    )
    return rows  # type: ignore[return-value]


@rule
def _store(boards: np.ndarray, world: int, board: Board) -> None:
    boards[4 * world], boards[4 * world + 1], boards[4 * world + 2], boards[4 * world + 3] = board


@rule
def _plan(stepping: bool, action: int, result: int) -> int:
    return _STAY + (action - _STAY) * (stepping & result >> (action & 3))


@rule
def _restart(world: int, state: State) -> None:
    """Place the first tile. The plan `_ADD_TILE` places the second."""
    boards, _, scores, moves, steps, random_state = state
    _store(boards, world, add_tile((0, 0, 0, 0), next_random(random_state, world)))
    scores[world], moves[world], steps[world] = 0, 0, 0


@rule
def _move(world: int, plan: int, boards: np.ndarray, random_state: np.ndarray, results: np.ndarray) -> None:
    board = _load(boards, world)
    slid, points = slide(board, plan & 3)
    board = choose(plan < _ADD_TILE, slid, board)
    state = random_state[world] + GOLDEN_GAMMA * np.uint64(plan != _STAY)
    board = choose(plan != _STAY, add_tile(board, mix(state)), board)
    random_state[world] = state
    _store(boards, world, board)
    results[world] = 16 * points * (plan < _ADD_TILE) + legal_moves(board)


@rule
def _report(world: int, order: int, plan: int, max_steps: int, state: State, outputs: Outputs) -> None:
    _, results, scores, moves, steps, _ = state
    rewards, terminated, truncated, masks = outputs
    points, legal, step = results[world] >> 4, results[world] & 15, steps[world] + (order == STEP)
    steps[world], rewards[world] = step, points
    scores[world] += points
    moves[world] += plan < _ADD_TILE
    terminated[world], truncated[world] = legal == 0, step >= max_steps
    legal |= 15 * ((legal == 0) | (step >= max_steps))  # an inactive row's mask is all true
    masks[world] = legal * 0x204081 & 0x01010101  # a bit becomes a byte


@rule
def _refresh_features(world: int, order: int, boards: np.ndarray, scores: np.ndarray, features: np.ndarray) -> float:
    """Returns how much a step has raised their sum."""
    before = features[world, 0] + features[world, 1]
    features[world, 0] = min(scores[world] / FULL_SCORE, 1.0)
    features[world, 1] = min(quality(_load(boards, world)) / FULL_QUALITY, 1.0)
    return features[world, 0] + features[world, 1] - before if order == STEP else 0.0


@kernel
def _move_all(plans: np.ndarray, boards: np.ndarray, random_state: np.ndarray, results: np.ndarray) -> None:
    """With no branch and few arrays, LLVM turns this loop into SIMD code that moves several boards at once."""
    for world in range(len(plans)):
        _move(world, plans[world] + 0, boards, random_state, results)


@kernel
def advance(orders: np.ndarray, actions: np.ndarray, max_steps: int, state: State, outputs: Outputs) -> int:
    """Step or reset each world. Returns -1, or with nothing changed the first world whose action is no direction."""
    boards, results, _, _, _, random_state = state
    plans = np.empty(len(orders), np.int32)
    for world in range(len(orders)):
        action, stepping = actions[world], orders[world] == STEP
        if stepping & (action >> 2 != 0):
            return world
        plans[world] = _plan(stepping, action, results[world])
    for world in range(len(orders)):
        if orders[world] == RESET:
            _restart(world, state)
            plans[world] = _ADD_TILE
    _move_all(plans, boards, random_state, results)
    for world in range(len(orders)):
        if orders[world] != SKIP:
            _report(world, orders[world], plans[world], max_steps, state, outputs)
    return -1


@kernel
def update_features(
    orders: np.ndarray, boards: np.ndarray, scores: np.ndarray, features: np.ndarray, gains: np.ndarray
) -> None:
    """Refresh `features` [worlds, 2], and write to `gains` how much a step has raised their sum."""
    for world in range(len(orders)):
        if orders[world] != SKIP:
            gains[world] = _refresh_features(world, orders[world], boards, scores, features)


@kernel
def slide_lines(rows: np.ndarray) -> None:
    """Slide each row to the left."""
    for index in range(len(rows)):
        rows[index] = slide((rows[index] + 0, 0, 0, 0), LEFT)[0][0]


@rule
def tick(
    world: int,
    orders: np.ndarray,
    actions: np.ndarray,
    max_steps: int,
    state: State,
    outputs: Outputs,
    extras: tuple[int, int, np.ndarray, np.ndarray],
    finals: np.ndarray,
) -> None:
    """All the passes above, for one world, as a GPU's thread makes them. `finals` is [3, worlds]."""
    boards, results, scores, moves, _, random_state = state
    rewards, terminated, truncated, _ = outputs
    has_features, shaped, features, shown = extras
    order = orders[world]
    if order == SKIP:
        return
    plan = _plan(order == STEP, actions[world], results[world])
    if order == RESET:
        _restart(world, state)
        plan = _ADD_TILE
    _move(world, plan, boards, random_state, results)
    _report(world, order, plan, max_steps, state, outputs)
    if has_features:
        gain = _refresh_features(world, order, boards, scores, features)
        shown[world, 0], shown[world, 1] = features[world, 0], features[world, 1]
        if shaped:
            rewards[world] = gain
    finals[0, world], finals[1, world], finals[2, world] = 0, 0, 0
    if terminated[world] or truncated[world]:
        finals[0, world], finals[2, world] = scores[world], moves[world]
        finals[1, world] = 1 << largest_exponent(_load(boards, world))
