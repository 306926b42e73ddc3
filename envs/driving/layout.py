"""A map as arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from parenv.envs.driving.grid import Grid, build_grid
from parenv.envs.driving.records import PATCH

PATCH_BORDER = 0.1
"""How far outside a patch it can still be found."""


class Layout(NamedTuple):
    lanes: np.ndarray
    roads: np.ndarray
    patches: np.ndarray
    edges: np.ndarray
    patch_grid: Grid
    lines: np.ndarray
    line_grid: Grid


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
    centres, directions = np.c_[lines["x"], lines["y"]], np.abs(np.c_[lines["ux"], lines["uy"]])
    reach = directions * lines["half_length"][:, None] + directions[:, ::-1] * lines["half_width"][:, None]
    patch_grid = build_grid(low - PATCH_BORDER, high + PATCH_BORDER)
    return Layout(lanes, roads, patches, edges, patch_grid, lines, build_grid(centres - reach, centres + reach))


def _edges(corners: np.ndarray) -> np.ndarray:
    sides = np.roll(corners, -1, axis=0) - corners
    normals = sides[:, ::-1] * (1, -1) / np.linalg.norm(sides, axis=1, keepdims=True)
    return np.c_[normals, -(normals * corners).sum(axis=1)]
