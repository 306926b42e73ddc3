"""Fills the rollouts by stepping the envs, all together or first-ready."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from parenv.agents.accel.cuda.envs import on_host
from parenv.agents.data.episode_stats import EpisodeStats
from parenv.agents.data.rows import RowView
from parenv.agents.device import leave_cores_to
from parenv.agents.ppo.buffer import Place, RolloutBuffer, TimeStep
from parenv.batch.autoreset import RESTARTED
from parenv.vector import VecEnv


class Collector:
    def __init__(
        self, envs: VectorEnv, view: RowView, rollouts: Mapping[str, RolloutBuffer], first_ready: bool
    ) -> None:
        if first_ready and not isinstance(envs, VecEnv):
            raise ValueError("first_ready needs a parenv vector env with no vector wrapper round it")
        self.tally = EpisodeStats(envs.num_envs)
        self._envs: Any = on_host(envs)
        self._view, self._rollouts, self._first_ready = view, rollouts, first_ready
        some = next(iter(rollouts.values()))
        self._length = some.length
        self._wants_state = some.model.spaces.state is not None
        self._all_rows = np.arange(envs.num_envs)
        self._group_of, self._place_of = np.empty((2, envs.num_envs), dtype=np.int64)
        for index, group in enumerate(view.groups.values()):
            self._group_of[group.rows], self._place_of[group.rows] = index, np.arange(len(group.rows))

    def reset(self, seed: int | None) -> None:
        observations, info = self._envs.reset(seed=seed)
        count = len(self._all_rows)
        self.tally.lap(None)
        self.tally.drop_lives()
        for rollout in self._rollouts.values():
            rollout.forget_moves()
        self._record((observations, np.zeros(count), np.zeros(count, bool), np.zeros(count, bool), info), self._length)

    def collect(self) -> None:
        rollouts = self._rollouts
        with leave_cores_to(self._envs):
            actions = self._for_envs({name: each.to_env(each.start_over()) for name, each in rollouts.items()})
            self.tally.lap("inference")
            if self._first_ready:
                self._collect_first_ready(actions)
            else:
                for tick in range(1, self._length + 1):
                    actions = self._for_envs(self._record(self._envs.step(actions), tick))
        for rollout in rollouts.values():
            rollout.check_finite()
            rollout.finish()
        self.tally.lap("inference")

    def settle(self) -> None:
        """The tally is always up to date."""

    def _collect_first_ready(self, actions: Any) -> None:
        """Each worker takes the same number of steps, at its own pace."""
        ticks = np.zeros(len(self._all_rows), dtype=np.int64)
        self._envs.send(actions)
        while ticks.min() < self._length:
            result = self._envs.recv()
            rows = result[4]["rows"]
            ticks[rows] += 1
            going = ticks[rows] < self._length
            by_group = self._record(result, ticks[rows], rows)
            if going.any():
                kinds = self._group_of[rows]
                chosen = {name: batch[going[kinds == index]] for index, (name, batch) in enumerate(by_group.items())}
                self._envs.send(self._for_envs(chosen), rows[going])

    def _record(self, result: tuple[Any, ...], tick: Any, rows: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Store a result, at one `tick` for all rows or at one for each of `rows`. Returns the actions by group."""
        self.tally.lap("envs")
        observations, rewards, terminated, truncated, info = result
        given = self._all_rows if rows is None else rows
        active, over = self._view.active(terminated, truncated, info), terminated | truncated
        restarted = info.get(RESTARTED, np.zeros(len(given), dtype=bool))
        flags = np.array([active, terminated, truncated, restarted])
        self.tally.add(slice(None) if rows is None else rows, rewards, active, over, info)
        states = self._states(given)
        masks, several, actions = info.get("action_mask"), len(self._rollouts) > 1, {}
        for index, (name, rollout) in enumerate(self._rollouts.items()):
            own = self._group_of[given] == index if several else slice(None)
            place: Place = tick if rows is None else (tick[own], self._place_of[rows[own]])
            inputs = observations[name] if several else observations
            own_masks = (masks or {}).get(name) if several else masks
            seen = inputs if states is None else (inputs, states[own])
            actions[name] = rollout.act(place, TimeStep(seen, own_masks, rewards[own], flags[:, own]))
        self.tally.lap("inference")
        return actions

    def _states(self, rows: np.ndarray) -> np.ndarray | None:
        """Each row's world's state."""
        if not self._wants_state:
            return None
        worlds, positions = np.unique(rows // self._view.seats, return_inverse=True)
        return self._envs.unwrapped.state(worlds)[positions]

    def _for_envs(self, by_group: dict[str, np.ndarray]) -> Any:
        return by_group if len(by_group) > 1 else next(iter(by_group.values()))
