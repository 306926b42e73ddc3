"""The games on a device beside the same games on the CPU.

As a script, it compares them in Numba's CUDA simulator where NUMBA_ENABLE_CUDASIM is set, and otherwise on the mock
driver. Its arguments are options for the driving simulator, in JSON. With none, it compares the other games.
"""

import json
import os
import sys

import numpy as np
import torch
from gymnasium import spaces

import parenv
from parenv.envs import drive
from parenv.envs.games import random_below, random_float, register_game, rule
from parenv.snapshots import snapshot
from tests.envs.cuda.emulator import EmulatingDriver


@rule
def wrapped(place):
    return place % 5


def reset(world):
    world.place, world.prize = random_below(world, 5), random_float(world)
    world.action_mask[0] = world.action_mask[1] = True


def step(world, action):
    world.place = wrapped(world.place + action)
    world.trail[world.place] += 1
    world.action_mask[2] = world.place > 1
    return world.prize, random_below(world, 6) == 0


def observe(world, out):
    out[0, world.place] = 1
    for place in range(5):
        out[1, place] = world.trail[place]


register_game(
    "Ring-v0",
    state=[("place", np.int64), ("prize", np.float64), ("trail", np.uint8, 5), ("action_mask", np.bool_, 3)],
    reset=reset,
    step=step,
    observe=observe,
    observation_space=spaces.Box(0, 9, (2, 5), np.uint8),
    action_space=spaces.Discrete(3, start=-1),
    max_episode_steps=9,
    infos=["prize", "action_mask"],
)

GAMES = {
    "2048": ("parenv/2048-v0", {}, 330),
    "2048 with features": (
        "parenv/2048-v0",
        {"score_features": True, "shaped_reward": True, "max_episode_steps": 20},
        45,
    ),
    "flappy": ("parenv/FlappyBird-v0", {"frame_skip": 2, "gap": 230, "flap_speed": -2, "max_pipes": 1}, 80),
    "flappy from pixels": ("parenv/FlappyBird-v0", {"obs_type": "pixels", "frame_stack": 2, "frame_skip": 9}, 12),
    "a user's": ("Ring-v0", {}, 40),
}


def compare_driving(worlds, steps, **options):
    """A GPU rounds otherwise, so it starts every step from the CPU's state."""
    pair = device, host = [drive.make(num_worlds=worlds, device=kind, vary=0.1, **options) for kind in ("cuda", "cpu")]
    results, endings = [envs.reset(seed=7) for envs in pair], 0
    host.action_space.seed(0)
    for _ in range(steps):
        for theirs, ours in zip(*(result[1:-1] for result in results), strict=True):
            np.testing.assert_allclose(theirs.cpu().numpy() * 1.0, ours, atol=1e-5)
        theirs, ours = results[0][0].cpu().numpy(), results[1][0]
        assert np.isclose(theirs, ours, atol=1e-5).mean() > 0.9999
        for key, value in results[1][-1].items():
            np.testing.assert_allclose(results[0][-1][key].cpu().numpy() * 1.0, value, atol=1e-5, err_msg=key)
        theirs, ours = snapshot(device), snapshot(host)
        assert theirs.keys() == ours.keys()
        for key, array in ours.items():
            if array.dtype.kind == "f":
                np.testing.assert_allclose(theirs[key], array, rtol=1e-6, atol=1e-5, err_msg=key)
            else:
                np.testing.assert_array_equal(theirs[key], array, err_msg=key)
        device.restore(ours)
        actions = host.action_space.sample()
        results = [device.step(torch.from_numpy(actions).to(device.device)), host.step(actions)]
        endings += (results[1][2] | results[1][3]).sum()
    assert endings >= worlds


def assert_same(theirs, ours):
    """Bit for bit. An info that the CPU leaves out must be marked as given to no row."""
    if isinstance(ours, tuple):
        for pair in zip(theirs, ours, strict=True):
            assert_same(*pair)
    elif isinstance(ours, dict):
        assert ours.keys() <= theirs.keys()
        for key, value in theirs.items():
            assert_same(value, ours[key]) if key in ours else np.testing.assert_array_equal(value.cpu(), 0)
    else:
        theirs = theirs.cpu().numpy()
        assert (theirs.dtype, theirs.shape, theirs.tobytes()) == (ours.dtype, ours.shape, ours.tobytes())


def compare(name, worlds, repeats=1):
    env_id, options, steps = GAMES[name]
    pair = device, host = [parenv.make_vec(env_id, worlds, device=kind, **options) for kind in ("cuda", "cpu")]
    assert_same(*(envs.reset(seed=7) for envs in pair))
    host.action_space.seed(0)
    endings = 0
    for _ in range(steps * repeats):
        actions = host.action_space.sample()
        assert_same(device.step(torch.from_numpy(actions).to(device.device)), result := host.step(actions))
        endings += (result[2] | result[3]).sum()
    assert endings >= worlds
    some = {"reset_mask": np.arange(worlds) % 2 == 0}
    assert_same(*(envs.reset(seed=9, options=some)[0] for envs in pair))
    assert_same(*(envs.step(actions) for envs in pair))
    np.testing.assert_equal(snapshot(device), snapshot(host))


def main():
    simulated = "NUMBA_ENABLE_CUDASIM" in os.environ  # There, each thread is a Python thread, so few worlds are run.
    if not simulated:
        vars(np).pop("row_stack", None)  # As in NumPy 2.5, whichever version this is.
        EmulatingDriver().install()
    for name in GAMES if len(sys.argv) == 1 else ():
        compare(name, 3 if simulated else 200)
        print(name, "is the same")
    for options in map(json.loads, sys.argv[1:]):
        compare_driving(*(2, 12) if simulated else (8, 60), **options)
        print("driving is the same")


if __name__ == "__main__":
    main()
