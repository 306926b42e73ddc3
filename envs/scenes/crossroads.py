"""Generates a small ScenarioNet data set for trying things out: rule-following cars at a crossroads with lights."""

import os
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from parenv.envs.scenes.dataset import SUMMARY
from parenv.envs.traffic.records import STEP_SECONDS

FRAMES, ARM, JUNCTION, LANE = 200, 70.0, 9.0, 3.6
"""The last three are in metres: from the centre to a road's end and to its stop line, and across a lane."""
PHASE, GREEN_FOR, YELLOW_FOR = 90, 45, 20
"""The lights' timing, in frames. The two pairs of opposite arms take turns."""
CAR_SIZE, PEDESTRIAN_SIZE = (4.6, 1.9), (0.6, 0.6)
TURNS = 1j ** np.arange(4)
"""Points are complex numbers, and each arm is the first one turned."""


def write_crossroads(folder: str | os.PathLike[str], count: int, seed: int = 0) -> Path:
    """Write `count` synthetic scenes of 20 s into a new folder, and return its path.

    Raises:
        FileExistsError: The folder exists and is not empty.
    """
    folder = Path(folder)
    if folder.exists() and any(folder.iterdir()):
        raise FileExistsError(f"{folder} is not empty; choose another folder for the scenes, or remove it")
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    summary = {}
    for index in range(count):
        scene, name = _scene(f"{index:05}", rng), f"sd_crossroads_v1_{index:05}.pkl"
        (folder / name).write_bytes(pickle.dumps(scene))
        summary[name] = scene["metadata"]
    (folder / SUMMARY).write_bytes(pickle.dumps(summary))
    return folder


def _scene(name: str, rng: np.random.Generator) -> dict[str, Any]:
    features: dict[str, Any] = {}
    lights, tracks = {}, []
    start = rng.integers(2 * PHASE)
    for arm, turn in enumerate(TURNS):
        clock = (np.arange(FRAMES) + start + arm % 2 * PHASE) % (2 * PHASE)
        states = np.select([clock < GREEN_FOR, clock < GREEN_FOR + YELLOW_FOR], ["GO", "CAUTION"], "STOP")
        arm_features, routes = _arm(arm)
        features |= arm_features
        for way in ("ahead", "right"):
            lights[f"{way}{arm}"] = {
                "type": "TRAFFIC_LIGHT",
                "state": {"object_state": [f"LANE_STATE_{state}" for state in states]},
                "lane": f"{way}{arm}",
                "stop_point": arm_features[f"{way}{arm}"]["polyline"][0],
            }
        tracks += _queue(routes, states == "GO", rng)
        parked = np.full(FRAMES, turn * (-rng.uniform(20, 60) - 1.5j * LANE))
        walking = turn * (-ARM + np.arange(FRAMES) * STEP_SECONDS * 1.4 + 1.4j * LANE)
        heading, always = np.full(FRAMES, np.angle(turn)), np.ones(FRAMES, bool)
        tracks += [_track("VEHICLE", parked, heading, always), _track("PEDESTRIAN", walking, heading, always)]
    metadata = {
        "scenario_id": name,
        "ts": np.arange(FRAMES) * STEP_SECONDS,
        "coordinate": "right-handed",
        "metadrive_processed": False,
        "sdc_id": "0",
        "object_summary": {str(index): {"type": track["type"]} for index, track in enumerate(tracks)},
    }
    return {
        "id": name,
        "version": "v1",
        "length": FRAMES,
        "metadata": metadata,
        "tracks": {str(index): track for index, track in enumerate(tracks)},
        "dynamic_map_states": lights,
        "map_features": features,
    }


def _arm(arm: int) -> tuple[dict[str, Any], list[np.ndarray]]:
    """Return one arm's map features, and the routes that start on it."""

    def corner(right_of_middle: float) -> np.ndarray:
        return -JUNCTION * (1 + 1j) + (JUNCTION - right_of_middle) * np.exp(1j * np.linspace(np.pi / 2, 0, 20))

    def feature(kind: str, points: np.ndarray, *exits: str) -> dict[str, Any]:
        return {"type": kind, "polyline": _plane(points * TURNS[arm]), "exit_lanes": list(exits)}

    middle = np.linspace(-ARM, -JUNCTION, 62) + 0j
    inbound, outbound = middle - 0.5j * LANE, -middle[::-1] - 0.5j * LANE
    ahead, right = np.linspace(inbound[-1], outbound[0], 19), corner(LANE / 2)
    edge = np.r_[middle[:-1] - 1j * LANE, corner(LANE), (-middle[-2::-1] - 1j * LANE) * -1j]
    features = {
        f"in{arm}": feature("LANE_SURFACE_STREET", inbound, f"ahead{arm}", f"right{arm}"),
        f"ahead{arm}": feature("LANE_SURFACE_STREET", ahead, f"out{arm}"),
        f"right{arm}": feature("LANE_SURFACE_STREET", right, f"out{(arm - 1) % 4}"),
        f"out{arm}": feature("LANE_SURFACE_STREET", outbound),
        f"middle{arm}": feature("ROAD_LINE_BROKEN_SINGLE_YELLOW", middle),
        f"edge{arm}": feature("ROAD_EDGE_BOUNDARY", edge),
    }
    routes = np.r_[inbound, ahead[1:], outbound[1:]], np.r_[inbound, right[1:], outbound[1:] * -1j]
    return features, [route * TURNS[arm] for route in routes]


def _queue(routes: list[np.ndarray], green: np.ndarray, rng: np.random.Generator) -> list[dict[str, Any]]:
    """Simulate the cars of one arm, each behind the last, by the intelligent driver model (Treiber et al. 2000)."""
    tracks, leader, stop = [], np.full(FRAMES + 1, np.inf), ARM - JUNCTION - CAR_SIZE[0] / 2
    for first, start in ((0, rng.uniform(30, 45)), (0, rng.uniform(0, 12)), (rng.integers(50, 100), 0.0)):
        turning, desired_speed = rng.integers(2), rng.uniform(8, 11)
        along, speed = np.full(FRAMES + 1, start), 5.0
        for frame in range(first, FRAMES):
            to_stop, gap = stop - along[frame], leader[frame] - along[frame] - CAR_SIZE[0]
            if not green[frame] and to_stop > speed**2 / 8:
                gap = min(gap, to_stop + 1)
            limit = 4.5 if turning and -14 < to_stop < 12 else desired_speed
            desired_gap = 2 + 1.2 * speed + speed**2 / 12
            acceleration = max(2 * (1 - (speed / limit) ** 4 - (desired_gap / max(gap, 0.1)) ** 2), -4.5)
            speed = max(speed + acceleration * STEP_SECONDS, 0.0)
            along[frame + 1] = along[frame] + speed * STEP_SECONDS
        route, leader = routes[turning], along
        marks = np.r_[0, np.abs(np.diff(route)).cumsum()]
        behind, points, ahead = (np.interp(along[:-1] + shift, marks, route) for shift in (-1, 0, 1))
        valid = (np.arange(FRAMES) >= first) & (along[:-1] < marks[-1])
        tracks.append(_track("VEHICLE", points, np.angle(ahead - behind), valid))
    return tracks


def _track(kind: str, points: np.ndarray, heading: np.ndarray, valid: np.ndarray) -> dict[str, Any]:
    length, width = CAR_SIZE if kind == "VEHICLE" else PEDESTRIAN_SIZE
    state = {
        "position": np.c_[_plane(points), np.zeros(FRAMES)],
        "heading": heading,
        "velocity": _plane(np.diff(points, append=2 * points[-1] - points[-2]) / STEP_SECONDS),
        "valid": valid,
        **{key: np.full(FRAMES, size) for key, size in (("length", length), ("width", width), ("height", 1.6))},
    }
    return {"type": kind, "state": state, "metadata": {"type": kind}}


def _plane(points: np.ndarray) -> np.ndarray:
    return np.c_[points.real, points.imag]
