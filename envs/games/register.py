"""Gives a user's game a Gymnasium id."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space
from numpy.typing import DTypeLike

from parenv.envs.games.rules import Function, Rules


def register_game(
    id: str,
    *,
    state: DTypeLike,
    reset: Function,
    step: Function,
    observe: Function,
    observation_space: Space,
    action_space: Space,
    max_episode_steps: int | None = None,
    infos: Sequence[str] = (),
    render: Function | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """Register a game, which `parenv.make_vec` and `gymnasium.make` then compile.

    Args:
        id: The Gymnasium id, such as "Catch-v0".
        state: The fields of one world, as a NumPy structured dtype. They are all that it may remember.
        reset: `reset(world)` begins an episode. The fields are zero when it is called.
        step: `step(world, action)` returns the reward, and whether the episode has terminated.
        observe: `observe(world, out)` fills the array `out`, which is zero when it is called.
        observation_space: A space of one array, such as a `Box`.
        action_space: A `Discrete` or a `Box`.
        max_episode_steps: Truncate an episode after this many steps.
        infos: The fields that every info holds. Agents take one named "action_mask" as the legal actions.
        render: `render(world)` returns an RGB image. It is not compiled.
        metadata: The env's metadata, such as "render_fps".

    Raises:
        TypeError: The state or a space is of a kind that a compiled game cannot have.
        ValueError: `infos` names a field that the state lacks.
    """
    listed = (infos,) if isinstance(infos, str) else tuple(infos)
    spaces = observation_space, action_space
    rules = Rules(np.dtype(state), reset, step, observe, *spaces, listed, render, dict(metadata or {}))
    gymnasium.register(
        id,
        entry_point="parenv.envs.games.batch:GameEnv",
        vector_entry_point="parenv.envs.games.batch:make_vector_env",
        max_episode_steps=max_episode_steps,
        kwargs={"rules": rules},
    )
