"""The rules of 2048 (Gabriele Cirulli, 2014), as scalar functions.

A cell is one byte: its tile's exponent, or 0 if it is empty. A row is four of them in an integer, the leftmost lowest,
and a `Board` is four rows from the top down. Random boards defeat branch prediction, so the rules work on all four
bytes of a row at once, with masks in place of branches.
"""

import numpy as np

from parenv.envs.jit.decorators import rule
from parenv.envs.jit.streams import below

Board = tuple[int, int, int, int]

UP, RIGHT, DOWN, LEFT = range(4)
MAX_EXPONENT = 17
"""131,072, the largest tile that sixteen cells can build."""
_ONES = 0x01010101


@rule
def _empty(row: int) -> int:
    """Return 1 in each byte that is 0, and 0 in the others. Every byte must be under 128."""
    return (128 * _ONES - row) >> 7 & _ONES


@rule
def _merging(near: int, far: int) -> int:
    """Return 1 in each byte where the two rows hold equal tiles."""
    return _empty(near ^ far) & ~_empty(near)


@rule
def _pick(where: int, these: int, others: int) -> int:
    return others ^ ((these ^ others) & (255 * where))


@rule
def _points(tiles: int) -> int:
    """Return the sum of a row's tiles."""
    left = (1 << (tiles & 63) & ~1) + (1 << (tiles >> 8 & 63) & ~1)
    return left + (1 << (tiles >> 16 & 63) & ~1) + (1 << (tiles >> 24 & 63) & ~1)


@rule
def _transpose(board: Board) -> Board:
    a, b, c, d = board
    ab, cd = (a >> 8 ^ b) & 0x00FF00FF, (c >> 8 ^ d) & 0x00FF00FF
    a, b, c, d = a ^ ab << 8, b ^ ab, c ^ cd << 8, d ^ cd
    ac, bd = (a >> 16 ^ c) & 0xFFFF, (b >> 16 ^ d) & 0xFFFF
    return a ^ ac << 16, b ^ bd << 16, c ^ ac, d ^ bd


@rule
def _flip(board: Board) -> Board:
    return board[3], board[2], board[1], board[0]


@rule
def select(condition: int, this: Board, other: Board) -> Board:
    """Return `this` board if `condition` is 1, or the `other` if it is 0, without a branch."""
    where = condition * _ONES
    return (
        _pick(where, this[0], other[0]),
        _pick(where, this[1], other[1]),
        _pick(where, this[2], other[2]),
        _pick(where, this[3], other[3]),
    )


@rule
def _slide_up(board: Board) -> tuple[Board, int]:
    a, b, c, d = board
    gap = _empty(c)  # Close the gaps, from the bottom up.
    c, d = _pick(gap, d, c), _pick(gap, 0, d)
    gap = _empty(b)
    b, c, d = _pick(gap, c, b), _pick(gap, d, c), _pick(gap, 0, d)
    gap = _empty(a)
    a, b, c, d = _pick(gap, b, a), _pick(gap, c, b), _pick(gap, d, c), _pick(gap, 0, d)
    top = _merging(a, b)  # Merge from the top down, each tile once.
    a, b, c, d = a + top, _pick(top, c, b), _pick(top, d, c), _pick(top, 0, d)
    middle = _merging(b, c)
    b, c, d = b + middle, _pick(middle, d, c), _pick(middle, 0, d)
    bottom = _merging(c, d)
    c, d = c + bottom, _pick(bottom, 0, d)
    # No column merges both in the middle and at the bottom.
    return (a, b, c, d), _points(_pick(top, a, 0)) + _points(_pick(middle, b, _pick(bottom, c, 0)))


@rule
def slide(board: Board, direction: int) -> tuple[Board, int]:
    """Return the board after every tile has moved as far as it goes, and the points that the merges score."""
    sideways, backwards = direction & 1, (direction + 1) >> 1 & 1
    board = select(sideways, _transpose(board), board)
    board, points = _slide_up(select(backwards, _flip(board), board))
    board = select(backwards, _flip(board), board)
    return select(sideways, _transpose(board), board), points


@rule
def _can_enter(near: int, far: int) -> int:
    return (_empty(near) | _empty(near ^ far)) & ~_empty(far)


@rule
def _can_rise(board: Board) -> bool:
    return _can_enter(board[0], board[1]) | _can_enter(board[1], board[2]) | _can_enter(board[2], board[3]) != 0


@rule
def legal_moves(board: Board) -> int:
    """Return a bit for each direction in which a slide would change the board."""
    turned = _transpose(board)
    vertical = _can_rise(board) << UP | _can_rise(_flip(board)) << DOWN
    return vertical | _can_rise(turned) << LEFT | _can_rise(_flip(turned)) << RIGHT


@rule
def add_tile(board: Board, bits: np.uint64) -> Board:
    """Put a 2, or one time in ten a 4, in an empty cell, all of which are equally likely."""
    a, b, c, d = _empty(board[0]), _empty(board[1]), _empty(board[2]), _empty(board[3])
    # Multiplying by `_ONES` leaves in each byte the count of empty cells up to it.
    to_a = a * _ONES & 0xFFFFFFFF
    to_b = (b + (to_a >> 24)) * _ONES & 0xFFFFFFFF
    to_c = (c + (to_b >> 24)) * _ONES & 0xFFFFFFFF
    to_d = (d + (to_c >> 24)) * _ONES & 0xFFFFFFFF
    wanted = (1 + below(bits, to_d >> 24)) * _ONES
    tile = 1 + (below(bits >> np.uint64(32), 10) == 0)
    return (
        board[0] | tile * (a & _empty(to_a ^ wanted)),
        board[1] | tile * (b & _empty(to_b ^ wanted)),
        board[2] | tile * (c & _empty(to_c ^ wanted)),
        board[3] | tile * (d & _empty(to_d ^ wanted)),
    )


@rule
def largest_exponent(board: Board) -> int:
    """Return the exponent of the board's largest tile."""
    largest = 0
    for row in board:
        for shift in range(0, 32, 8):
            largest = max(largest, row >> shift & 255)
    return largest


@rule
def quality(board: Board) -> int:
    """Return a heuristic score of how promising a board is.

    It is 4 for each empty cell, 3 for each pair of neighbouring tiles of which one is twice the other, 5 for each
    doubling in the largest tile, and 6 for each row or column that never rises or never falls.
    """
    empty = chains = monotonic = 0
    for row in board:
        for shift in range(0, 32, 8):
            empty += row >> shift & 255 == 0
    for line in board + _transpose(board):
        rises = falls = False
        for shift in range(0, 24, 8):
            first, second = line >> shift & 255, line >> (shift + 8) & 255
            chains += (first != 0) & (second != 0) & (abs(first - second) == 1)
            rises |= second > first
            falls |= second < first
        monotonic += not (rises & falls)
    return 4 * empty + 3 * chains + 5 * largest_exponent(board) + 6 * monotonic
