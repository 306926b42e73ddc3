"""A user's game as a batch, as a vector env, and as a single Gymnasium env."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces
from numba.core.errors import NumbaError

from parenv.batch.protocol import SKIP, ResetOptions
from parenv.batch.rows import Rows
from parenv.batch.single import BatchOfOne
from parenv.batch.spec import WorldSpec
from parenv.batch.stores import ArrayStore
from parenv.envs.games.rng import STREAM
from parenv.envs.games.rules import Rules, bind
from parenv.envs.jit.batch import NO_LIMIT, Outcomes, Portable, Views
from parenv.envs.jit.factory import make_game
from parenv.envs.jit.streams import Streams
from parenv.infos.columns import Column
from parenv.options import check_choice, check_count, suggestion
from parenv.vector import VecEnv


class Game:
    """Many worlds that follow `rules`, as a `Batch`."""

    def __init__(
        self, num_worlds: int, *, rules: Rules, max_episode_steps: int | None = None, render_mode: str | None = None
    ) -> None:
        modes = [] if rules.render is None else ["rgb_array"]
        if render_mode == "rgb_array" and not modes:
            raise ValueError("this game cannot be drawn; give register_game a render function")
        check_choice("render_mode", render_mode, [None, *modes])
        check_count("max_episode_steps", limit := NO_LIMIT if max_episode_steps is None else max_episode_steps)
        metadata = {"render_fps": 30, **rules.metadata, "render_modes": modes}
        spec = WorldSpec.single(rules.observation_space, rules.action_space, metadata, render_mode)
        self.specs = [replace(spec, strict_actions=True)] * num_worlds
        self._rules, self._limit, self._render_mode = rules, int(min(limit, NO_LIMIT)), render_mode
        self._worlds, self._blank = np.zeros(num_worlds, rules.record), np.zeros(1, rules.record)
        self._streams = Streams(num_worlds, self._worlds[STREAM])
        self.envs = Views(spec, self._streams, self._render)
        self._tick, self._kernel = bind(rules.reset, rules.step, rules.observe)
        try:  # now, so that no step's timeout covers the compiling
            self._run(Rows(spec, 1, range(1)), np.full(1, SKIP, np.int8), self._blank)
        except KeyError as error:  # Numba's way to say that a record lacks a field
            nearest = suggestion(str(error.args[0]), rules.state.names or ())
            raise TypeError(f"the game's rules use the field {error}, which its state does not list{nearest}") from None
        except NumbaError as error:
            raise TypeError(
                "Numba cannot compile the game. It needs reset(world), step(world, action) -> (reward, terminated) and "
                f"observe(world, out), which make no arrays and call only functions marked @rule. Numba says: {error}"
            ) from None

    @property
    def state(self) -> dict[str, np.ndarray]:
        return {name: self._worlds[name] for name in self._worlds.dtype.names or ()}

    def advance(self, rows: Rows, orders: np.ndarray, seeds: Mapping[int, int], options: ResetOptions) -> list[Column]:
        self._streams.seed(seeds)
        self._run(rows, orders, self._worlds)
        rows.end_single_agent_tick()
        if not self._rules.infos:
            return []
        moved, kinds = np.flatnonzero(orders != SKIP), self._rules.state
        return [Column((key,), moved, self._worlds[key][moved].astype(kinds[key].base)) for key in self._rules.infos]

    def last_observation(self, rows: Rows, world: int) -> Any:
        return rows.observations[0].unbatch(slice(world, world + 1))[0]

    def portable(self, orders: np.ndarray, actions: np.ndarray, outcomes: Outcomes) -> Portable:
        space, kinds = self._rules.observation_space, self._rules.state
        out = np.zeros((len(orders), *(space.shape or ())), space.dtype)
        arguments = orders, actions, self._limit, self._worlds, self._blank, (out, *outcomes)
        infos = {key: self._worlds[key].view(kinds[key].base) for key in self._rules.infos}
        return Portable([(self._tick, len(orders))], arguments, self._streams, out, infos, {})

    def _run(self, rows: Rows, orders: np.ndarray, worlds: np.ndarray) -> None:
        actions, observations = rows.actions[0], rows.observations[0]
        assert isinstance(actions, ArrayStore)
        assert isinstance(observations, ArrayStore)
        outputs = observations.array, rows.rewards, rows.terminated, rows.truncated
        try:
            self._kernel(orders.astype(np.int8, copy=False), actions.array, self._limit, worlds, self._blank, outputs)
        except IndexError:
            raise ValueError(
                "the game's rules used an index outside a field, an action or the observation; "
                "set NUMBA_FULL_TRACEBACKS=1 to have it printed"
            ) from None

    def _render(self, world: int) -> np.ndarray | None:
        if self._render_mode is None or self._rules.render is None:
            return None
        return self._rules.render(self._worlds[world : world + 1].copy().view(np.recarray)[0])


class GameEnv(BatchOfOne):
    """One world. It takes `Game`'s options."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012 (Gymnasium reads it from the class)

    def __init__(self, **options: Any) -> None:
        super().__init__(game := Game(1, **options))
        self.metadata = game.specs[0].metadata

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        space = self.action_space
        if isinstance(space, spaces.Discrete) and np.any((action < space.start) | (action >= space.start + space.n)):
            raise ValueError(f"got the action {action!r}, but the action space is {space}")
        return super().step(action)


def make_vector_env(num_envs: int = 1, backend: str = "auto", **kwargs: Any) -> VecEnv:
    """The vector entry point, for `parenv.make_vec` and `gymnasium.make_vec`."""
    return make_game(Game, num_envs, backend, kwargs)
