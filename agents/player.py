"""Playing a policy on a vector env's rows, with each agent's recurrent state."""

from typing import Any

import numpy as np
import torch
from gymnasium.vector import VectorEnv
from torch import Tensor

from parenv.agents.data.env_access import ask_for_masks, has_mask_method, report_masks
from parenv.agents.data.masks import legal_actions
from parenv.agents.data.rows import RowView
from parenv.agents.decision import Decision, decide, merge_decisions
from parenv.agents.nets.recurrent import next_state
from parenv.agents.policy import Policy
from parenv.agents.spaces import put, take


class Player:
    """A player runs a policy in your own loop. Give it what the envs return, and give them its decision's actions.

    An agent's state starts at zero, advances when the agent acts, and is held while it waits for its turn.

    Args:
        policy: A policy, or an agent.
        envs: The vector env that it plays in. The player reads its layout, and any `action_masks()`.
        deterministic: Whether the actions are greedy, or else sampled.
        seed: The seed of the sampling.

    Attributes:
        state: The state [rows, size] of each recurrent model's rows, by the model's name.
    """

    def __init__(self, policy: Any, envs: VectorEnv, *, deterministic: bool = True, seed: int | None = None) -> None:
        policy = getattr(policy, "policy", policy)
        if not isinstance(policy, Policy):
            raise TypeError(f"only a trained policy has a state or samples its actions, not {policy!r:.80}; use load")
        if not deterministic:
            policy._check_can_sample()
        self._view = RowView(envs, policy.mapping)
        self._models = policy.all_models()
        if len(self._models) == len(self._view.groups) == 1:
            self._models = dict(zip(self._view.groups, self._models.values(), strict=True))
        if missing := self._view.groups.keys() - self._models.keys():
            raise ValueError(f"the policy has the groups {list(self._models)}, not {sorted(missing)}; use its own env")
        report_masks(envs)
        self._to_ask = envs if has_mask_method(envs) else None
        self._deterministic = deterministic
        self._generator = torch.Generator().manual_seed(int(np.random.SeedSequence(seed).generate_state(1)[0]))
        self.state: dict[str, Tensor] = {
            name: next(model.parameters()).new_zeros((len(group.rows), model.state_size))
            for name, group in self._view.groups.items()
            if (model := self._models[name]).state_size
        }

    def reset(self, obs: Any, info: dict[str, Any]) -> Decision:
        """Clear every state, and decide from the results of `envs.reset()`."""
        for state in self.state.values():
            state.zero_()
        nobody = np.zeros(len(self._view.rows), bool)
        return self._decide(obs, nobody, nobody, info)

    def step(
        self, obs: Any, rewards: np.ndarray, terminated: np.ndarray, truncated: np.ndarray, info: dict[str, Any]
    ) -> Decision:
        """Decide from the results of `envs.step` or `envs.recv`. Pass each step's results exactly once."""
        rows = info.get("rows")
        # After `step`, an info of that name is the env's own. After `recv`, it lists some of the rows, or all of them.
        is_recv = len(rewards) < len(self._view.rows) or self._is_every_row(rows)
        return self._decide(obs, terminated, truncated, info, rows if is_recv else None)

    def _is_every_row(self, rows: Any) -> bool:
        return (
            isinstance(rows, np.ndarray) and rows.dtype.kind == "i" and np.array_equal(np.sort(rows), self._view.rows)
        )

    def _decide(
        self,
        obs: Any,
        terminated: np.ndarray,
        truncated: np.ndarray,
        info: dict[str, Any],
        rows: np.ndarray | None = None,
        actions_only: bool = False,
    ) -> Decision:
        active, done = self._view.active(terminated, truncated, info), terminated | truncated
        if (masks := info.get("action_mask")) is None and self._to_ask is not None:
            masks = ask_for_masks(self._to_ask)
        batches = self._view.split(obs, masks)
        decisions = {}
        for name, own, positions in self._view.select(self._view.rows if rows is None else rows):
            decisions[name] = self._decide_for(name, *batches[name], positions, active[own], done[own], actions_only)
        if len(decisions) == 1:
            return next(iter(decisions.values()))
        return merge_decisions(decisions, self._view.merge)

    def _decide_for(
        self,
        name: str,
        obs: Any,
        masks: Any,
        positions: np.ndarray,
        active: np.ndarray,
        done: np.ndarray,
        actions_only: bool,
    ) -> Decision:
        """Decide for the rows of one model. It does not run on empty or waiting rows, whose numbers are NaN."""
        model, count = self._models[name], len(positions)
        (used,) = (active | done).nonzero()
        if len(used) < count:
            masks = legal_actions(masks, obs, count, model.spaces.action)[used]
            obs = take(model.spaces.observation, obs, used)
        state = self.state[name][positions[used]] if name in self.state else None
        options: dict[str, Any] = {"deterministic": self._deterministic, "generator": self._generator}
        decision = decide(model, obs, masks, state, actions_only=actions_only, **options)
        if state is not None:
            flags = (torch.from_numpy(each[used]).to(state.device) for each in (active, done))
            self.state[name][positions[used]] = next_state(state, decision.state, *flags)
            decision = decision._replace(state=self.state[name][positions])
        if len(used) == count:
            return decision
        log_probs, values = np.full((2, count), np.nan, np.float32)
        log_probs[used], values[used] = decision.log_probs, decision.values
        actions = put(model.spaces.action, model.head.blank_actions(count), used, decision.actions)
        return Decision(actions, log_probs, values, decision.state)
