"""A map as arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from parenv.envs.traffic.grid import Grid, build_grid
from parenv.envs.traffic.records import PATCH

PATCH_BORDER = 0.1
"""How far outside a patch it can still be found."""


class Indexed(NamedTuple):
    """Records that have a rectangle's fields, and where to find them."""

    pieces: np.ndarray
    grid: Grid


class Layout(NamedTuple):
    lanes: np.ndarray
    roads: np.ndarray
    patches: np.ndarray
    edges: np.ndarray
    patch_grid: Grid
    lines: Indexed


def build_layout(
    lanes: np.ndarray, roads: np.ndarray, outlines: Sequence[tuple[int, np.ndarray]], lines: np.ndarray
) -> Layout:
    """`outlines` gives each patch's lane, and the corners [n, 2] of its convex outline, anticlockwise."""
    patches = np.zeros(len(outlines), PATCH)
    patches["lane"] = [lane for lane, _ in outlines]
    patches["edges"] = [len(corners) for _, corners in outlines]
    patches["first_edge"] = patches["edges"].cumsum() - patches["edges"]
    edges = np.concatenate([_edges(corners) for _, corners in outlines])
    low, high = (np.array([bound(corners, axis=0) for _, corners in outlines]) for bound in (np.min, np.max))
    return Layout(lanes, roads, patches, edges, build_grid(low - PATCH_BORDER, high + PATCH_BORDER), indexed(lines))


def indexed(pieces: np.ndarray, border: float = 0.0) -> Indexed:
    """Each can be found from `border` metres outside it."""
    centres, directions = np.c_[pieces["x"], pieces["y"]], np.abs(np.c_[pieces["ux"], pieces["uy"]])
    reach = directions * pieces["half_length"][:, None] + directions[:, ::-1] * pieces["half_width"][:, None] + border
    return Indexed(pieces, build_grid(centres - reach, centres + reach))


def _edges(corners: np.ndarray) -> np.ndarray:
    sides = np.roll(corners, -1, axis=0) - corners
    normals = sides[:, ::-1] * (1, -1) / np.linalg.norm(sides, axis=1, keepdims=True)
    return np.c_[normals, -(normals * corners).sum(axis=1)]
