"""A user's game as a batch, as a vector env, and as a single Gymnasium env."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from numba.core.errors import NumbaError

from parenv.batch.rows import Rows
from parenv.batch.spec import WorldSpec
from parenv.envs.games.rng import STREAM
from parenv.envs.games.rules import Rules, bind
from parenv.envs.jit.batch import CompiledBatch, loop_over_worlds, parse_limit
from parenv.envs.jit.entry_points import CompiledEnv, make_game
from parenv.infos.columns import Column
from parenv.options import suggestion


class UserGame(CompiledBatch):
    """A batch of worlds that follow a registered game's `rules`.

    Raises:
        TypeError: Numba cannot compile the rules.
    """

    def __init__(
        self, num_worlds: int, *, rules: Rules, max_episode_steps: int | None = None, render_mode: str | None = None
    ) -> None:
        if render_mode == "rgb_array" and rules.render is None:
            raise ValueError("this game cannot be drawn; give register_game a render function")
        metadata = {"render_fps": 30, **rules.metadata, "render_modes": [] if rules.render is None else ["rgb_array"]}
        spec = WorldSpec.single(rules.observation_space, rules.action_space, metadata, render_mode)
        super().__init__(num_worlds, spec)
        self._rules = rules
        self._records = np.zeros(num_worlds, rules.record)
        self._records[STREAM] = self._streams
        self._params = parse_limit("max_episode_steps", max_episode_steps)
        self._state = self._records, np.zeros(1, rules.record)
        step_world = bind(rules.reset, rules.step, rules.observe)
        self._kernel, self._phases = loop_over_worlds(step_world), [(step_world, 1)]
        try:
            self.compile()
        except KeyError as error:  # This is how Numba says that a record lacks a field.
            hint = suggestion(str(error.args[0]), rules.state.names or ())
            raise TypeError(f"the game's rules use the field {error}, which its state does not list{hint}") from None
        except NumbaError as error:
            raise TypeError(
                "Numba cannot compile the game. It needs reset(world), step(world, action) -> (reward, terminated) and "
                f"observe(world, out), which make no arrays and call only functions marked @rule. Numba says: {error}"
            ) from None

    def seed(self, seeds: Mapping[int, int]) -> None:
        """Seed some worlds, whose records hold their random streams."""
        super().seed(seeds)
        self._records[STREAM][list(seeds)] = self._streams[list(seeds)]

    def infos(self) -> dict[str, np.ndarray]:
        """Return the fields that the game lists in `infos`, with the dtypes that it gave them."""
        return {key: self._records[key].view(self._rules.state[key].base) for key in self._rules.infos}

    def _run(self, rows: Rows, orders: np.ndarray) -> None:
        try:
            super()._run(rows, orders)
        except IndexError:
            raise ValueError(
                "the game's rules used an index outside a field, an action or the observation; "
                "set NUMBA_FULL_TRACEBACKS=1 to have it printed"
            ) from None

    def _finish_step(self, rows: Rows, orders: np.ndarray) -> list[Column]:
        columns = super()._finish_step(rows, orders)
        for _, _, values in columns:
            if values is not None and values.dtype == bool:  # It is stored as bytes, which may hold any number.
                values[:] = values.view(np.uint8)
        return columns

    def _saved_arrays(self) -> dict[str, np.ndarray]:
        return {"": self._records}

    def _render(self, world: int) -> np.ndarray:
        assert self._rules.render is not None
        return self._rules.render(self._records[world : world + 1].copy().view(np.recarray)[0])


class GameEnv(CompiledEnv):
    """One world of a registered game. It takes `UserGame`'s options."""

    game = UserGame
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012 (Gymnasium reads it from the class)


make_vector_env = partial(make_game, UserGame)
