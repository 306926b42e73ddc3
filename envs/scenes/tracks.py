"""Where everyone was in each frame, and how they moved."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from parenv.envs.scenes.records import BODY, FARTHEST, LEAST_JOURNEY, STEP

SMOOTHING = 4.0
"""Frames: the standard deviation of the window that speeds and turn rates are fitted over."""
CATCHING_UP = 3.0
"""Frames. A vehicle starts at its recorded speed, which then gives way to the one that its positions show."""
LEAST_SIZE = 0.2


class Tracks(NamedTuple):
    bodies: np.ndarray
    """[frames, tracks]."""
    present: np.ndarray
    """[frames, tracks]. A moving vehicle is so from its first valid frame to its last, with any gaps filled."""
    movers: np.ndarray
    """The tracks of the moving vehicles, in the order in which they appear."""
    first: np.ndarray
    last: np.ndarray
    """These two are frames, [tracks]."""


def read_tracks(tracks: dict[Any, Any], frames: int) -> tuple[Tracks, np.ndarray]:
    """Also returns the point that they are measured from."""
    logs = [(name, track["type"] == "VEHICLE", _valid_part(track, frames)) for name, track in tracks.items()]
    logs = [(name, vehicle, log) for name, vehicle, log in logs if len(log["frames"])]
    origin = np.median([log["position"][0, :2] for *_, log in logs] or [np.zeros(2)], axis=0)
    bodies, present = np.zeros((frames, len(logs)), BODY), np.zeros((frames, len(logs)), bool)
    moves = np.zeros(len(logs), bool)
    for index, (name, vehicle, log) in enumerate(logs):
        if not all(np.isfinite(values).all() for values in log.values()):
            raise ValueError(f"its track {name} has a NaN or an infinity")
        valid, points, own = log["frames"], log["position"][:, :2] - origin, bodies[:, index]
        if np.abs(points).max() >= FARTHEST:
            raise ValueError(f"its track {name} goes over {FARTHEST:,.0f} m from the traffic")
        moves[index] = vehicle and np.hypot(*points[-1] - points[0]) >= LEAST_JOURNEY
        span = np.arange(valid[0], valid[-1] + 1)
        present[span if moves[index] else valid, index] = True
        x, y, heading = (np.interp(span, valid, values) for values in (*points.T, np.unwrap(log["heading"][:, 0])))
        ux, uy = np.cos(heading), np.sin(heading)
        for field, values in {"x": x, "y": y, "heading": heading, "ux": ux, "uy": uy}.items():
            own[field][span] = values
        if vehicle:
            dx, dy, own["turn_rate"][span] = rates(np.stack([x, y, heading]))
            speed, recorded = dx * ux + dy * uy, log["velocity"][0, :2] @ (ux[0], uy[0])
            own["speed"][span] = speed + (recorded - speed[0]) * np.exp((span[0] - span) / CATCHING_UP)
        for key in ("length", "width"):
            own[f"half_{key}"] = max(np.median(log[key]), LEAST_SIZE) / 2
        own["vehicle"] = vehicle
    first, last = present.argmax(axis=0), frames - 1 - present[::-1].argmax(axis=0)
    movers = np.flatnonzero(moves)
    return Tracks(bodies, present, movers[first[movers].argsort(kind="stable")], first, last), origin


def rates(series: np.ndarray) -> np.ndarray:
    """How fast each of `series` [n, frames] changes, from a parabola fitted round each frame."""
    frames, reach = series.shape[1], int(3 * SMOOTHING)
    if frames < 3:
        return np.broadcast_to((series[:, -1:] - series[:, :1]) / STEP, series.shape)
    offsets = np.arange(-reach, reach + 1)
    inside = sliding_window_view(np.pad(np.ones(frames), reach), len(offsets))
    weights, powers = inside * np.exp(-0.5 * (offsets / SMOOTHING) ** 2), offsets[:, None] ** np.arange(3.0)
    moments = weights @ (powers[:, :, None] * powers[:, None]).reshape(-1, 9)
    slope_weights = np.linalg.inv(moments.reshape(-1, 3, 3))[:, 1] @ powers.T * weights
    windows = sliding_window_view(np.pad(series, ((0, 0), (reach, reach))), len(offsets), axis=1)
    return (windows * slope_weights).sum(axis=2) / STEP


def _valid_part(track: dict[str, Any], frames: int) -> dict[str, np.ndarray]:
    """Each quantity as [valid frames, values]. What is not a vehicle, such as a cone, may have no size or velocity."""
    state, vehicle = track["state"], track["type"] == "VEHICLE"

    def column(key: str, default: Any = None) -> np.ndarray:
        values = state[key] if key in state or vehicle or default is None else np.tile(default, (frames, 1))
        return np.asarray(values, float).reshape(frames, -1)

    valid = np.flatnonzero(column("valid")[:, 0])
    defaults = {"position": None, "heading": None, "velocity": [0, 0], "length": 0, "width": 0}
    return {"frames": valid} | {key: column(key, default)[valid] for key, default in defaults.items()}
