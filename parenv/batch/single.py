"""Presents one world of a compiled game as a single env, so that the game's rules are written only once."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded

from parenv.batch.protocol import RESET, STEP, Batch
from parenv.batch.rows import Rows
from parenv.batch.spec import WorldSpec
from parenv.batch.validation import SpaceMismatchError
from parenv.infos.assemble import assemble, split

StepResult = tuple[Any, float, bool, bool, dict[str, Any]]


class SingleWorldEnv(gymnasium.Env):
    """This `gymnasium.Env` runs a batch that has one world."""

    def __init__(self, batch: Batch) -> None:
        (spec,) = batch.specs
        self.observation_space = spec.groups[0].observation_space
        self.action_space = spec.groups[0].action_space
        self.render_mode = spec.render_mode
        self._batch = batch
        self._rows = Rows(spec, 1, range(1))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        observation, *_, info = self._advance(RESET, {} if seed is None else {0: seed}, options)
        return observation, info

    def step(self, action: Any) -> StepResult:
        if not self._rows.active[0]:
            raise ResetNeeded("the game is over or has not begun; call reset()")
        try:
            self._rows.actions[0][0] = action
        except SpaceMismatchError as mismatch:
            raise ValueError(f"got an action {mismatch}") from None
        return self._advance(STEP, {}, None)

    def render(self) -> Any:
        return self._batch.envs[0].render()

    def _advance(self, order: int, seeds: dict[int, int], options: dict[str, Any] | None) -> StepResult:
        rows = self._rows
        (info,) = split(1, assemble(1, self._batch.advance(rows, np.array([order], np.int8), seeds, [options])))
        flags = bool(rows.terminated[0]), bool(rows.truncated[0])
        return self._batch.last_observation(rows, 0), float(rows.rewards[0]), *flags, info


class WorldView:
    """`WorldView` is the read-only object that `call` and `get_attr` act on for one world of a compiled game."""

    def __init__(self, render: Callable[[], Any], spec: WorldSpec, seed: int | None) -> None:
        (group,) = spec.groups
        vars(self).update(render=render, render_mode=spec.render_mode, metadata=spec.metadata, np_random_seed=seed)
        vars(self).update(observation_space=group.observation_space, action_space=group.action_space)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"a compiled game's worlds have no {name!r}, only {', '.join(vars(self))}")

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a compiled game has no {name!r} to set; give its options to make_vec")
