"""Playing the rows that do not learn, as the envs are stepped for training."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from parenv.agents.data.collector import TimeStep
from parenv.agents.data.masks import legal_actions
from parenv.agents.data.rows import RowView
from parenv.agents.decision import decide
from parenv.agents.spaces import leaves, nest, take
from parenv.agents.trainee import Trainee


class Opponents:
    """Opponents play the rows of frozen policies, and those that a pool is given. They sample their actions.

    A game against the pool has one team that learns, drawn at random. Who plays a row changes only between games.
    """

    def __init__(self, agent: Trainee) -> None:
        self._agent = agent
        self._view = view = RowView(agent.envs, agent.policy.mapping)
        self._teams = view.teams()
        self._names = view.group_names()
        self._is_frozen = np.isin(self._names, list(agent.policy.frozen))
        self._learning_teams = np.unique(self._teams[~self._is_frozen[: view.rows_per_world]])
        if agent.pool is not None and len(self._learning_teams) < 2:
            raise ValueError("a pool plays the other teams that learn, and all are frozen; drop pool_size or frozen")
        self._models = np.full(len(view.rows), None, object)
        """The model that plays each row, or None where the agent does."""
        self._is_opponent = agent.episode_stats.is_opponent = self._is_frozen.copy()
        self._labels = agent.episode_stats.policy_of = self._names.copy()
        self._actions, self._states = {}, {}
        for name, model in agent.policy.all_models().items():
            group = view.groups[name]
            blank = model.head.blank_actions(len(group.rows))
            self._actions[name] = [part for _, part in leaves(group.action_space, blank)]
            self._states[name] = torch.zeros((len(group.rows), model.state_size), device=agent.device)
            if name in agent.policy.frozen:
                self._models[group.rows] = [model] * len(group.rows)

    def reset(self) -> None:
        """Start every world's game."""
        for state in self._states.values():
            state.zero_()
        if self._agent.pool is not None:
            self._agent.pool.refresh()
            self._draw_teams(np.arange(self._agent.num_worlds))

    def respond(self, steps: Mapping[str, TimeStep], rows: np.ndarray, active: np.ndarray) -> dict[str, TimeStep]:
        """Choose the opponents' next actions, and return the learners' time steps with the opponents' rows emptied."""
        for_agent = {}
        for name, own, positions in self._view.select(rows):
            step, theirs = steps[name], self._is_opponent[rows[own]]
            models = self._models[rows[own]]
            for model in dict.fromkeys(models[theirs & step.active]):
                self._act(name, model, step, np.flatnonzero((models == model) & step.active), positions)
            self._states[name][positions[step.terminated | step.truncated]] = 0
            if name not in self._agent.policy.frozen:
                flags = {
                    key: getattr(step, key) & ~theirs for key in ("active", "terminated", "truncated", "restarted")
                }
                for_agent[name] = step._replace(reward=np.where(theirs, 0, step.reward), **flags)
        if self._agent.pool is not None:
            width = self._view.rows_per_world
            self._draw_teams(rows[::width][~active.reshape(-1, width).any(axis=1)] // width)
        return for_agent

    def fill_in(self, actions: Mapping[str, Any], rows: np.ndarray) -> dict[str, Any]:
        """Return every group's actions for `rows`, with the opponents' in place of the agent's."""
        filled = {}
        for name, own, positions in self._view.select(rows):
            space, ours = self._view.groups[name].action_space, ~self._is_opponent[rows[own]]
            parts = [stored[positions] for stored in self._actions[name]]
            if name in actions:
                for part, (_, given) in zip(parts, leaves(space, actions[name]), strict=True):
                    part[ours] = given[ours]
            filled[name] = nest(space, iter(parts))
        return filled

    def _act(self, name: str, model: Any, step: TimeStep, index: np.ndarray, positions: np.ndarray) -> None:
        """Choose and keep the actions of the rows at `index` of a group's time step."""
        group, where = self._view.groups[name], positions[index]
        legal = legal_actions(step.action_mask, step.obs, len(positions), group.action_space)[index]
        obs, state = take(group.observation_space, step.obs, index), self._states[name][where]
        generator = self._agent.generator
        decision = decide(model, obs, legal, state, deterministic=False, generator=generator, actions_only=True)
        for stored, (_, part) in zip(self._actions[name], leaves(group.action_space, decision.actions), strict=True):
            stored[where] = part
        if decision.state is not None:
            self._states[name][where] = decision.state

    def _draw_teams(self, worlds: np.ndarray) -> None:
        """Decide for each of `worlds` whether its next game is against the pool, and which team then learns."""
        agent, width = self._agent, self._view.rows_per_world
        if not len(worlds) or agent.pool is None or agent.pool.current is None:
            return
        draws = torch.rand((2, len(worlds), 1), generator=agent.generator, device=agent.device).cpu().numpy()
        learning_team = self._learning_teams[(draws[1] * len(self._learning_teams)).astype(int)]
        rows = (worlds[:, None] * width + np.arange(width)).ravel()
        is_past = ((draws[0] < agent.pool.fraction) & (self._teams != learning_team)).ravel()
        models = agent.pool.current.by_group()
        for row, plays in zip(rows[~self._is_frozen[rows]], is_past[~self._is_frozen[rows]], strict=True):
            name = self._names[row]
            self._is_opponent[row] = plays
            self._models[row] = models[name] if plays else None
            self._labels[row] = f"past {name}" if plays else name
