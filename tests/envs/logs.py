"""Scenes that are simple enough to work out by hand, and the real recordings if they are at hand."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest

FRAMES = 60
FAR = np.array([7000.0, -3000.0])
"""Real logs are nowhere near the origin."""


def real(name):
    folder = Path(os.environ.get("PARENV_SCENES", "no-such-folder")) / name
    if not folder.is_dir():
        pytest.skip("PARENV_SCENES does not name the real recordings")
    return folder


def track(x, y, speed=0.0, heading=0.0, *, kind="VEHICLE", first=0, last=FRAMES - 1, size=(4, 2), gain=0.0, bend=0.0):
    """At (x, y) in its first frame. It speeds up by `gain` each second, and turns by `bend` each metre."""
    frames = np.arange(FRAMES)
    time = (frames - first) / 10
    along = speed * time + gain * time**2 / 2
    headings = heading + bend * along
    way = (np.exp(1j * bend * along) - 1) / (1j * bend) if bend else along
    points, velocity = x + 1j * y + way * np.exp(1j * heading), (speed + gain * time) * np.exp(1j * headings)
    valid = (frames >= first) & (frames <= last)
    state = {
        "position": np.c_[np.c_[points.real, points.imag] + FAR, np.zeros(FRAMES)] * valid[:, None],
        "heading": np.angle(np.exp(1j * headings)) * valid,
        "velocity": np.c_[velocity.real, velocity.imag],
        "valid": valid,
        "length": size[0] * valid,
        "width": size[1] * valid,
    }
    return {"type": kind, "state": state}


def line(kind, start, end, exits=()):
    return {"type": kind, "polyline": np.linspace(start, end, 41) + FAR, "exit_lanes": list(exits)}


def light(lane, point, states):
    return {
        "type": "TRAFFIC_LIGHT",
        "lane": lane,
        "stop_point": np.r_[point + FAR, 0],
        "state": {"object_state": states},
    }


def scene(*tracks, features=None, lights=(), **metadata):
    return {
        "length": FRAMES,
        "metadata": {
            **metadata,
            "ts": np.arange(FRAMES) / 10,
            "object_summary": {n: {"type": t["type"]} for n, t in enumerate(tracks)},
        },
        "tracks": {str(index): each for index, each in enumerate(tracks)},
        "map_features": features or {},
        "dynamic_map_states": {str(each["lane"]): each for each in lights},
    }


def write(folder, *scenes):
    folder.mkdir(exist_ok=True)
    names = [f"sd_{index}.pkl" for index in range(len(scenes))]
    for name, each in zip(names, scenes, strict=True):
        (folder / name).write_bytes(pickle.dumps(each))
    summary = {name: each["metadata"] for name, each in zip(names, scenes, strict=True)}
    (folder / "dataset_summary.pkl").write_bytes(pickle.dumps(summary))
    return folder
