"""A scripted Flappy Bird player, with which the tests get past the pipes."""

import numpy as np

from parenv.envs.flappy.rules import BIRD_HEIGHT, FASTEST_FALL, GROUND

MARGIN = 6
"""The policy flaps when the bird would come within this many pixels of the gap's floor."""


def scripted_policy(obs: np.ndarray, gap: int = 100) -> np.ndarray:
    """Flap whenever the bird is about to sink below the next gap.

    Args:
        obs: "state" observations, [..., 5]. The policy suits the default `flap_speed` and `frame_skip`.
        gap: The env's `gap`.

    Returns:
        The actions, int64 [...]: 1 to flap and 0 to glide.
    """
    above_middle = GROUND * obs[..., 3] - FASTEST_FALL * obs[..., 1]  # in pixels, after one more frame
    return (above_middle < MARGIN - (gap - BIRD_HEIGHT) / 2).astype(np.int64)
