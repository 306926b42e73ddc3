"""Where each road user of a scene was in each frame, and how it moved."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from parenv.envs.traffic.records import BODY, MAX_COORDINATE, STEP_SECONDS

SMOOTHING = 4.0
"""The standard deviation, in frames, of the window over which speeds and turn rates are fitted."""
SPEED_DECAY = 3.0
"""A vehicle starts at its recorded speed. Over about this many frames, that gives way to what its positions show."""
MIN_SIZE = 0.2
MIN_TRAVEL = 3.0
"""A vehicle that ends nearer than this to where it began is parked. The others are the *moving* vehicles."""


class Tracks(NamedTuple):
    """A scene's road users.

    Attributes:
        bodies: [frames, tracks] of `BODY`.
        present: [frames, tracks]. A moving vehicle is present from its first valid frame to its last, with gaps filled.
        moving: The tracks of the moving vehicles, in order of appearance. A `SceneSet` leaves only the drivers.
        first, last: [tracks], the first and the last frame in which each is present.
    """

    bodies: np.ndarray
    present: np.ndarray
    moving: np.ndarray
    first: np.ndarray
    last: np.ndarray

    def path(self, track: int) -> np.ndarray:
        """Return a contiguous array of one track's bodies, from its first frame to its last."""
        return np.ascontiguousarray(self.bodies[self.first[track] : self.last[track] + 1, track])


def read_tracks(tracks: dict[Any, Any], frames: int) -> tuple[Tracks, np.ndarray, list[str]]:
    """Convert a scene's tracks. Also return the point in the file's coordinates that they are from, and their ids.

    As in MetaDrive, tracks of the type OTHER are left out.
    """
    known = {name: track for name, track in tracks.items() if track["type"] != "OTHER"}
    logs = [(name, track["type"] == "VEHICLE", _valid_part(track, frames)) for name, track in known.items()]
    logs = [(name, vehicle, log) for name, vehicle, log in logs if len(log["frames"])]
    origin = np.median([log["position"][0, :2] for *_, log in logs] or [np.zeros(2)], axis=0)
    bodies, present = np.zeros((frames, len(logs)), BODY), np.zeros((frames, len(logs)), bool)
    moves = np.zeros(len(logs), bool)
    for index, (name, vehicle, log) in enumerate(logs):
        if not all(np.isfinite(values).all() for values in log.values()):
            raise ValueError(f"its track {name} has a NaN or an infinity")
        valid, points, body = log["frames"], log["position"][:, :2] - origin, bodies[:, index]
        if np.abs(points).max() >= MAX_COORDINATE:
            raise ValueError(f"its track {name} goes over {MAX_COORDINATE:,.0f} m from the traffic")
        moves[index] = vehicle and np.hypot(*points[-1] - points[0]) >= MIN_TRAVEL
        span = np.arange(valid[0], valid[-1] + 1)
        present[span if moves[index] else valid, index] = True
        x, y, heading = (np.interp(span, valid, values) for values in (*points.T, np.unwrap(log["heading"][:, 0])))
        ux, uy = np.cos(heading), np.sin(heading)
        for field, values in {"x": x, "y": y, "heading": heading, "ux": ux, "uy": uy}.items():
            body[field][span] = values
        if vehicle:
            dx, dy, body["turn_rate"][span] = derivatives(np.stack([x, y, heading]))
            speed, recorded = dx * ux + dy * uy, log["velocity"][0, :2] @ (ux[0], uy[0])
            body["speed"][span] = speed + (recorded - speed[0]) * np.exp((span[0] - span) / SPEED_DECAY)
        for key in ("length", "width"):
            body[f"half_{key}"] = max(np.median(log[key]), MIN_SIZE) / 2
        body["vehicle"] = vehicle
    first, last = present.argmax(axis=0), frames - 1 - present[::-1].argmax(axis=0)
    moving = np.flatnonzero(moves)
    in_order = moving[first[moving].argsort(kind="stable")]
    return Tracks(bodies, present, in_order, first, last), origin, [str(name) for name, *_ in logs]


def derivatives(series: np.ndarray) -> np.ndarray:
    """Return the rate of change of each of `series` [n, frames], from a parabola fitted round each frame."""
    frames, radius = series.shape[1], int(3 * SMOOTHING)
    if frames < 3:
        return np.broadcast_to((series[:, -1:] - series[:, :1]) / STEP_SECONDS, series.shape)
    offsets = np.arange(-radius, radius + 1)
    inside = sliding_window_view(np.pad(np.ones(frames), radius), len(offsets))
    weights, powers = inside * np.exp(-0.5 * (offsets / SMOOTHING) ** 2), offsets[:, None] ** np.arange(3.0)
    moments = weights @ (powers[:, :, None] * powers[:, None]).reshape(-1, 9)
    slope_weights = np.linalg.inv(moments.reshape(-1, 3, 3))[:, 1] @ powers.T * weights
    windows = sliding_window_view(np.pad(series, ((0, 0), (radius, radius))), len(offsets), axis=1)
    return (windows * slope_weights).sum(axis=2) / STEP_SECONDS


def _valid_part(track: dict[str, Any], frames: int) -> dict[str, np.ndarray]:
    """Return each quantity as [valid frames, values]. Only a vehicle must have a size and a velocity."""
    state, vehicle = track["state"], track["type"] == "VEHICLE"

    def column(key: str, default: Any = None) -> np.ndarray:
        values = state[key] if key in state or vehicle or default is None else np.tile(default, (frames, 1))
        return np.asarray(values, float).reshape(frames, -1)

    valid = np.flatnonzero(column("valid")[:, 0])
    defaults = {"position": None, "heading": None, "velocity": [0, 0], "length": 0, "width": 0}
    return {"frames": valid} | {key: column(key, default)[valid] for key, default in defaults.items()}
