"""The standard preprocessing of Atari games."""

from typing import Any

import gymnasium
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from parenv.errors import require_extra

__all__ = ["preprocess_atari"]


def preprocess_atari(env: gymnasium.Env[Any, Any], frame_skip: int = 4) -> gymnasium.Env[Any, Any]:
    """Wrap an ALE game, made with `frameskip=1`, so that it observes its last four frames in grey, [4, 84, 84].

    An episode starts with up to 30 no-ops, and lasts the whole game (Machado et al. 2018). Each action is repeated
    `frame_skip` times. The rewards stay the game's own, so that returns are scores; agents have `clip_rewards`.
    """
    require_extra("atari", "cv2")
    if not hasattr(env.unwrapped, "ale"):
        raise ValueError(f"the Atari preprocessing is for ALE's games, and not for {env.unwrapped}; leave it out")
    has_noop = env.unwrapped.get_action_meanings()[0] == "NOOP"  # type: ignore[attr-defined]
    return FrameStackObservation(AtariPreprocessing(env, noop_max=30 * has_noop, frame_skip=frame_skip), 4)
