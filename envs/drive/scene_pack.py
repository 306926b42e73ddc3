"""Many logged scenes in one set of flat arrays, so that a kernel can give each world its own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from parenv.envs.jit.decorators import rule
from parenv.envs.scenes.scene import Scene
from parenv.envs.scenes.scoring import initial_outcomes
from parenv.envs.traffic.grid import Grid, IndexedShapes
from parenv.envs.traffic.records import record_type

GRID = record_type("x y", "columns rows first_piece first_start first_item")
"""One scene's grid, and the index at which each of its arrays begins."""
SCENE = record_type("", "frames tracks moving lights first_body first_moving first_light")
"""One scene's sizes, and the index at which each of its arrays begins."""
MOVING = record_type("", "track first_frame")


class PackedShapes(NamedTuple):
    """The `IndexedShapes` of every scene, end to end."""

    grids: np.ndarray
    pieces: np.ndarray
    starts: np.ndarray
    items: np.ndarray


class PackedScenes(NamedTuple):
    """The arrays of every scene, flattened and joined end to end.

    Attributes:
        scenes: A `SCENE` record for each.
        bodies, present: Each scene's [frames, tracks].
        moving, outcomes: A record for each moving vehicle, and its outcome before its first step.
        lights: Each scene's [frames, lights].
    """

    scenes: np.ndarray
    bodies: np.ndarray
    present: np.ndarray
    moving: np.ndarray
    outcomes: np.ndarray
    lights: np.ndarray
    lines: PackedShapes
    lanes: PackedShapes


def pack_scenes(scenes: Sequence[Scene]) -> PackedScenes:
    """Copy scenes into one set of arrays."""
    logs = [scene.tracks for scene in scenes]
    sizes = [(*scene.tracks.present.shape, len(scene.tracks.moving), scene.lights.shape[1]) for scene in scenes]
    table = np.array([(*each, 0, 0, 0) for each in sizes], SCENE)
    bodies, table["first_body"] = _join([log.bodies for log in logs])
    lights, table["first_light"] = _join([scene.lights for scene in scenes])
    vehicles = [np.array(list(zip(log.moving, log.first[log.moving], strict=True)), MOVING) for log in logs]
    moving, table["first_moving"] = _join(vehicles)
    outcomes, _ = _join([initial_outcomes(scene)[scene.tracks.moving] for scene in scenes])
    shapes = _pack_shapes([scene.lines for scene in scenes]), _pack_shapes([scene.lanes for scene in scenes])
    return PackedScenes(table, bodies, _join([log.present for log in logs])[0], moving, outcomes, lights, *shapes)


@rule
def shapes_of(packed: PackedShapes, scene: int) -> IndexedShapes:
    """Return a view of one scene's shapes."""
    own = packed.grids[scene]
    grid = Grid(own.x, own.y, own.columns, own.rows, packed.starts[own.first_start :], packed.items[own.first_item :])
    return IndexedShapes(packed.pieces[own.first_piece :], grid)


def _pack_shapes(shapes: Sequence[IndexedShapes]) -> PackedShapes:
    grids = np.array([(*each.grid[:4], 0, 0, 0) for each in shapes], GRID)
    pieces, grids["first_piece"] = _join([each.pieces for each in shapes])
    starts, grids["first_start"] = _join([each.grid.starts for each in shapes])
    items, grids["first_item"] = _join([each.grid.items for each in shapes])
    return PackedShapes(grids, pieces, starts, items)


def _join(arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Flatten and concatenate arrays. Also return the index at which each begins."""
    starts = np.cumsum([0, *(array.size for array in arrays[:-1])])
    return np.concatenate([array.reshape(-1) for array in arrays], dtype=arrays[0].dtype), starts
