"""C51 for one group: acting, remembering, and the update."""

import warnings
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from parenv.agents.config import C51Config
from parenv.agents.encoding import leaves, stored_dtype
from parenv.agents.masks import legal_actions
from parenv.agents.objectives import mass_beyond, project
from parenv.agents.qnetwork import QNetwork
from parenv.agents.replay import NONE, Moment, Replay, Transitions
from parenv.agents.rollout import Tick
from parenv.agents.rows import check_finite

CLIPPED_SHARE, CLIPPED_MEMORY = 0.1, 200
"""It warns when this share of the targets' mass falls outside the support, over about this many updates."""
NORMALISER_SAMPLES = 512
LEAST_PRIORITY = 1e-4


class QLearner:
    def __init__(self, model: QNetwork, replay: Replay, config: C51Config, random: np.random.Generator) -> None:
        self.model, self.replay, self._config, self._random = model, replay, config, random
        self.target = deepcopy(model).requires_grad_(False)
        self._parameters = list(model.parameters())
        self.optimizer = torch.optim.Adam(self._parameters, eps=0.01 / config.batch_size, fused=True)
        self.updates = 0
        self._steps = self._steps_learned = 0.0
        self._clipped, self._warned = np.zeros(2), False
        self._choices, self._device = model.choices.cpu().numpy(), model.support.device

    @torch.no_grad()
    def act(self, tick: Tick, epsilon: float) -> np.ndarray:
        """Remember a tick of all the group's rows, and choose their actions in one forward pass."""
        model, (active, terminated, truncated, invented) = self.model, tick.flags
        chosen = np.zeros(len(active), np.int64)
        if invented.any():
            self.replay.drop_open(invented)
        rows = np.flatnonzero(active | (terminated | truncated) & ~invented)
        if len(rows):
            parts = [(leaf, np.asarray(part)[rows]) for leaf, part in leaves(model.spaces.observation, tick.inputs)]
            observations, rewards = [part for _, part in parts], tick.rewards[rows]
            check_finite(rewards, tuple(observations))
            masks = legal_actions(tick.masks, tick.inputs, len(active), model.mask_width)[rows]
            legal = model.legal(self._tensor(masks))
            inputs = [self._tensor(part.astype(stored_dtype(leaf), copy=False)) for leaf, part in parts]
            actions, legal_here = model.best(model(inputs), legal).cpu().numpy(), legal.cpu().numpy()
            exploring = np.flatnonzero(self._random.random(len(rows)) < epsilon)
            noise = 1 + self._random.random((len(exploring), len(self._choices)))
            actions[exploring] = (noise * legal_here[exploring]).argmax(axis=1)
            chosen[rows] = actions
            actions[~active[rows]] = NONE
            self.replay.add(Moment(rows, observations, legal_here, rewards, terminated[rows], actions))
            self._steps += np.count_nonzero(active)
        return model.head.to_env(self._choices[chosen])

    @property
    def updates_due(self) -> int:
        config = self._config
        return max(0, int((self._steps - config.learning_starts - self._steps_learned) // config.train_every))

    def learn(self, learning_rate: float, done: float) -> dict[str, float]:
        """Make the updates that are due."""
        due, config = self.updates_due, self._config
        self._steps_learned += due * config.train_every
        if not due or not self.replay.priorities.total:
            return {}
        self.optimizer.param_groups[0]["lr"] = learning_rate
        importance = config.importance_exponent + done * (1 - config.importance_exponent)
        loss, value, *clipped = torch.stack([self._update(importance) for _ in range(due)]).mean(dim=0).tolist()
        self._clipped += (1 - (1 - 1 / CLIPPED_MEMORY) ** due) * (clipped - self._clipped)
        if self._clipped.sum() > CLIPPED_SHARE and self.updates >= CLIPPED_MEMORY and not self._warned:
            self._warned = True
            warnings.warn(
                f"{self._clipped.sum():.0%} of the targets' mass lies beyond the support, {config.v_min:g} to "
                f"{config.v_max:g}, so C51 cannot tell those returns apart; "
                f"{('lower v_min', 'raise v_max')[self._clipped.argmax()]} to cover the discounted returns",
                stacklevel=1,
            )
        return {"cross_entropy": loss, "value": value, "clipped": sum(clipped)}

    def state_dict(self) -> dict[str, Any]:
        return {"target": self.target.state_dict(), "optimizer": self.optimizer.state_dict(), "updates": self.updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.target.load_state_dict(state["target"])
        self.optimizer.load_state_dict(deepcopy(state["optimizer"]))
        self.updates = state["updates"]

    def replay_state(self) -> dict[str, Any]:
        """With the counts that pace the updates. Without them, it fills its replay to `learning_starts` again."""
        return {"replay": self.replay.state_dict(), "steps": self._steps, "steps_learned": self._steps_learned}

    def load_replay(self, state: dict[str, Any]) -> None:
        self.replay.load_state_dict(state["replay"])
        self._steps, self._steps_learned = state["steps"], state["steps_learned"]

    def _update(self, importance_exponent: float) -> torch.Tensor:
        """One step down the cross-entropy. Returns it, the mean value, and the mass clipped at each edge."""
        model, config = self.model, self._config
        if self.updates % config.target_every == 0:
            self._refresh_target()
        self.updates += 1
        batch = self.replay.sample(config.batch_size, config.n_step, config.gamma, self._random)
        targets, clipped = self._targets(batch)
        log_probs = _of_actions(model(batch.observations), batch.actions).log_softmax(dim=1)
        losses = -(targets * log_probs).sum(dim=1)
        weighted = (
            losses * self._reprioritise(batch, losses, targets, importance_exponent) if config.prioritized else losses
        )
        self.optimizer.zero_grad()
        weighted.mean().backward()
        torch.nn.utils.clip_grad_norm_(self._parameters, config.max_grad_norm, foreach=self._device.type != "mps")
        self.optimizer.step()
        return torch.stack([losses.detach().mean(), targets.mean(dim=0) @ model.support, *clipped])

    @torch.no_grad()
    def _targets(self, batch: Transitions) -> tuple[torch.Tensor, torch.Tensor]:
        model, logits = self.model, self.target(batch.later)
        best = model.best(model(batch.later) if self._config.double else logits, batch.later_legal)
        probabilities = _of_actions(logits, best).softmax(dim=1)
        returns = batch.rewards.unsqueeze(1) + batch.discounts.unsqueeze(1) * model.support
        return project(probabilities, returns, model.support), mass_beyond(probabilities, returns, model.support)

    @torch.no_grad()
    def _reprioritise(
        self, batch: Transitions, losses: torch.Tensor, targets: torch.Tensor, importance_exponent: float
    ) -> torch.Tensor:
        """Give the batch its KL divergences as priorities. Returns the weights that undo the bias of its drawing."""
        replay = self.replay
        weights = replay.priorities[batch.slots] ** -importance_exponent
        divergences = (losses + torch.xlogy(targets, targets).sum(dim=1)).nan_to_num().cpu().numpy()
        priorities = np.maximum(divergences, LEAST_PRIORITY) ** self._config.priority_exponent
        replay.priorities[batch.slots], replay.new_priority = priorities, max(replay.new_priority, priorities.max())
        return self._tensor((weights / weights.max()).astype(np.float32))

    def _refresh_target(self) -> None:
        """The normalisers move only now, so that both networks always read an observation alike."""
        observations = self.replay.sample(NORMALISER_SAMPLES, 1, 1.0, self._random).observations
        self.model.encoder.update(observations, torch.arange(NORMALISER_SAMPLES, device=self._device))
        self.target.load_state_dict(self.model.state_dict())

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self._device)


def _of_actions(logits: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
    """From [batch, actions, atoms] to [batch, atoms]."""
    return logits.gather(1, actions.view(-1, 1, 1).expand(-1, 1, logits.shape[2])).squeeze(1)
