"""Corrections for what ScenarioNet's converters write, by the data set that a scene's metadata names."""

from itertools import pairwise
from typing import Any

import numpy as np

from parenv.envs.scenes.roads import Features, Stops
from parenv.envs.traffic.grid import IndexedShapes
from parenv.envs.traffic.records import KERB, SOLID

ARGOVERSE_BLOCK = 20
PROBE, NEAR_LANE = 1.5, 1.4
"""A line has a lane on one side if a point this far out on that side is this near to a lane's middle, in metres."""


def fix_ego_size(dataset: str, bodies: np.ndarray) -> None:
    """Swap the length and the width of nuScenes' ego car, whose `bodies` are [frames] (ScenarioNet's issue 68)."""
    if dataset == "nuscenes" and bodies["half_length"][0] < bodies["half_width"][0]:
        bodies["half_length"], bodies["half_width"] = bodies["half_width"].copy(), bodies["half_length"].copy()


def fix_stops(dataset: str, features: Features, stops: Stops) -> Stops:
    """Move nuPlan's stop points, which are 8 m inside the junction, back to the starts of their lanes."""
    if dataset != "nuplan":
        return stops
    return {
        lane: (light, features[lane]["polyline"][0] if lane in features else point)
        for lane, (light, point) in stops.items()
    }


def join_edges(dataset: str, features: dict[Any, Any]) -> dict[Any, Any]:
    """Close the gaps in Argoverse 2's edges, which are rings that come in blocks with no point in common.

    A ring ends where a block's last point is the ring's first.
    """
    if dataset != "av2":
        return features
    blocks = {name: np.asarray(each["polyline"]) for name, each in features.items() if str(name).startswith("boundary")}
    joined = features | {name: {**features[name], "is_block": True} for name in blocks}
    start = None
    for (name, points), (_, following) in pairwise(blocks.items()):
        start = points[0] if start is None else start
        if len(points) == ARGOVERSE_BLOCK and not np.array_equal(points[-1], start):
            joined[name] = {**joined[name], "polyline": np.vstack([points, following[:1]])}
        else:
            start = None
    return joined


def mark_edges(dataset: str, lines: IndexedShapes, lanes: IndexedShapes) -> None:
    """Make an edge of each solid line with a lane on one side alone, since MetaDrive's own export has no edges."""
    pieces, lane_pieces = lines.pieces, lanes.pieces
    if dataset != "metadrive" or (pieces["kind"] & KERB).any() or not len(lane_pieces):
        return
    middles, directions = (lane_pieces[x] + 1j * lane_pieces[y] for x, y in (("x", "y"), ("ux", "uy")))
    for piece in pieces:
        probes = piece["x"] + 1j * piece["y"] + np.array([[1j], [-1j]]) * PROBE * (piece["ux"] + 1j * piece["uy"])
        offsets = (probes - middles) / directions
        distances = np.hypot((np.abs(offsets.real) - lane_pieces["half_length"]).clip(min=0), offsets.imag)
        if piece["kind"] & SOLID and (distances.min(axis=1) < NEAR_LANE).sum() == 1:
            piece["kind"] |= KERB
