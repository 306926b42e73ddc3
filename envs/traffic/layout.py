"""A map as the arrays that the rules read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from parenv.envs.traffic.grid import Grid, IndexedShapes, build_grid, index_shapes
from parenv.envs.traffic.records import PATCH

PATCH_BORDER = 0.1
"""The distance outside a patch from which the grid still finds it."""


class Layout(NamedTuple):
    """A map's geometry and routes.

    Attributes:
        lanes, roads, patches: Records of `LANE`, `ROAD` and `PATCH`.
        edges: [edges, 3], the patches' edges.
        lines: The pieces of the painted lines and the kerbs.
        routes: The roads of all the routes, end to end.
    """

    lanes: np.ndarray
    roads: np.ndarray
    patches: np.ndarray
    edges: np.ndarray
    patch_grid: Grid
    lines: IndexedShapes
    routes: np.ndarray

    @property
    def max_patches(self) -> int:
        """The most patches that any one cell of the grid lists."""
        return int(np.diff(self.patch_grid.starts).max())


def build_layout(
    lanes: np.ndarray, roads: np.ndarray, outlines: Sequence[tuple[int, np.ndarray]], lines: np.ndarray
) -> Layout:
    """Index a map, with no routes yet. Each of `outlines` is a lane, and its convex hull [n, 2], anticlockwise."""
    patches = np.zeros(len(outlines), PATCH)
    patches["lane"] = [lane for lane, _ in outlines]
    patches["edges"] = [len(corners) for _, corners in outlines]
    patches["first_edge"] = patches["edges"].cumsum() - patches["edges"]
    edges = np.concatenate([_edges(corners) for _, corners in outlines])
    low, high = (np.array([bound(corners, axis=0) for _, corners in outlines]) for bound in (np.min, np.max))
    grid = build_grid(low - PATCH_BORDER, high + PATCH_BORDER)
    return Layout(lanes, roads, patches, edges, grid, index_shapes(lines), np.zeros(0, np.int64))


def _edges(corners: np.ndarray) -> np.ndarray:
    sides = np.roll(corners, -1, axis=0) - corners
    normals = sides[:, ::-1] * (1, -1) / np.linalg.norm(sides, axis=1, keepdims=True)
    return np.c_[normals, -(normals * corners).sum(axis=1)]
