"""Many logged scenes in one set of flat arrays, so that a kernel can give each world its own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from parenv.envs.jit.decorators import rule
from parenv.envs.scenes.scene import Scene
from parenv.envs.scenes.scoring import start_drives
from parenv.envs.traffic.grid import Grid
from parenv.envs.traffic.layout import Indexed
from parenv.envs.traffic.records import record_type

PART = record_type("x y", "columns rows first_piece first_start first_item")
"""One scene's grid, and where its arrays begin."""
SCENE = record_type("", "frames tracks movers lights first_body first_mover first_colour")
MOVER = record_type("", "track first")


class Shelf(NamedTuple):
    """An `Indexed` for each scene."""

    parts: np.ndarray
    pieces: np.ndarray
    starts: np.ndarray
    items: np.ndarray


class Pack(NamedTuple):
    scenes: np.ndarray
    bodies: np.ndarray
    present: np.ndarray
    """These two are each scene's [frames, tracks], flattened."""
    movers: np.ndarray
    drives: np.ndarray
    """Each mover's, before its first step."""
    colours: np.ndarray
    lines: Shelf
    lanes: Shelf


def pack(scenes: Sequence[Scene]) -> Pack:
    table, logs = np.zeros(len(scenes), SCENE), [scene.tracks for scene in scenes]
    table["frames"], table["tracks"] = np.transpose([log.present.shape for log in logs])
    table["movers"], table["lights"] = [len(log.movers) for log in logs], [scene.lights.shape[1] for scene in scenes]
    bodies, table["first_body"] = _joined([log.bodies for log in logs])
    colours, table["first_colour"] = _joined([scene.lights for scene in scenes])
    movers = [np.array(list(zip(log.movers, log.first[log.movers], strict=True)), MOVER) for log in logs]
    movers_joined, table["first_mover"] = _joined(movers)
    drives = _joined([start_drives(scene)[scene.tracks.movers] for scene in scenes])[0]
    shelves = _shelf([scene.lines for scene in scenes]), _shelf([scene.lanes for scene in scenes])
    return Pack(table, bodies, _joined([log.present for log in logs])[0], movers_joined, drives, colours, *shelves)


@rule
def take(shelf: Shelf, scene: int) -> Indexed:
    part = shelf.parts[scene]
    grid = Grid(
        part.x, part.y, part.columns, part.rows, shelf.starts[part.first_start :], shelf.items[part.first_item :]
    )
    return Indexed(shelf.pieces[part.first_piece :], grid)


def _shelf(own: Sequence[Indexed]) -> Shelf:
    parts = np.array([(*each.grid[:4], 0, 0, 0) for each in own], PART)
    pieces, parts["first_piece"] = _joined([each.pieces for each in own])
    starts, parts["first_start"] = _joined([each.grid.starts for each in own])
    items, parts["first_item"] = _joined([each.grid.items for each in own])
    return Shelf(parts, pieces, starts, items)


def _joined(arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """And where each begins."""
    starts = np.cumsum([0, *(array.size for array in arrays[:-1])])
    return np.concatenate([array.reshape(-1) for array in arrays], dtype=arrays[0].dtype), starts
