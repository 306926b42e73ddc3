"""Draws numbers on an image, in a font of three by five blocks."""

import numpy as np

Colour = tuple[int, int, int]

_FONT = """
###  #  ### ### # # ### ### ### ### ###
# # ##    #   # # # #   #     # # # # #
# #  #  ### ### ### ### ###   # ### ###
# #  #  #     #   #   # # #   # # #   #
### ### ### ###   # ### ###   # ### ###
"""
_GLYPHS = np.array([[mark == "#" for mark in line.ljust(40)] for line in _FONT.strip("\n").splitlines()])


def draw_number(image: np.ndarray, number: int, centre: tuple[int, int], scale: int, colour: Colour) -> None:
    """Draw a number on `image` [height, width, 3] about `centre` (y, x), with blocks of `scale` pixels."""
    blocks = np.hstack([_GLYPHS[:, 4 * int(digit) : 4 * int(digit) + 4] for digit in str(number)])[:, :-1]
    mask = blocks.repeat(scale, axis=0).repeat(scale, axis=1)
    top, left = centre[0] - mask.shape[0] // 2, centre[1] - mask.shape[1] // 2
    image[top : top + mask.shape[0], left : left + mask.shape[1]][mask] = colour
