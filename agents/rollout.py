"""One group's experience between two updates, in tensors that are allocated once, on the training device."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from parenv.agents.encoding import leaves, stored_dtype, to_tensors
from parenv.agents.masks import legal_actions
from parenv.agents.model import ActorCritic
from parenv.agents.rows import not_finite

Place = tuple[int, slice] | tuple[Tensor, Tensor]
"""A tick and all rows, or a tick for each of some rows."""


class Tick(NamedTuple):
    """What the envs report for some rows of a group."""

    inputs: Any
    masks: Any
    rewards: np.ndarray
    flags: np.ndarray
    """[4, rows]: active, terminated, truncated, and invented for a failed worker."""


class Rollout:
    """Tensors [steps + 1, rows, ...]. The last tick ends the transitions before it, and is the next rollout's first."""

    def __init__(self, model: ActorCritic, steps: int, num_rows: int, generator: torch.Generator) -> None:
        self.model, self._generator, self._device = model, generator, generator.device

        def zeros(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.zeros((steps + 1, num_rows, *shape), dtype=dtype, device=self._device)

        self.inputs = [
            zeros(*(leaf.shape or ()), dtype=torch.from_numpy(np.zeros(0, stored_dtype(leaf))).dtype)
            for leaf, _ in leaves(model.spaces.inputs)
        ]
        self.mask = zeros(model.mask_width, dtype=torch.bool)
        self.choice = zeros(model.head.choice_size, dtype=model.head.choice_dtype)
        self.log_prob, self.value, self.reward = zeros(), zeros(), zeros()
        self._flags = zeros(4, dtype=torch.bool)
        self.active, self.terminated, self.truncated, self.invented = self._flags.unbind(dim=2)
        self.tensors = [*self.inputs, self.mask, self.choice, self.log_prob, self.value, self.reward, self._flags]

    def record(self, place: Place, tick: Tick) -> None:
        model, count = self.model, len(tick.rewards)
        for stored, given in zip(self.inputs, to_tensors(model.spaces.inputs, tick.inputs, self._device), strict=True):
            stored[place] = given
        observations = tick.inputs if model.spaces.state is None else tick.inputs[0]
        self.mask[place] = self._tensor(legal_actions(tick.masks, observations, count, model.mask_width))
        self.reward[place] = self._tensor(tick.rewards.astype(np.float32))
        self._flags[place] = self._tensor(tick.flags.T)

    @torch.no_grad()
    def act(self, place: Place) -> np.ndarray:
        """Sample and store the actions for a recorded tick, all in one forward pass."""
        outputs, self.value[place] = self.model([stored[place] for stored in self.inputs])
        choices, self.log_prob[place] = self.model.head.sample(outputs, self.mask[place], self._generator)
        self.choice[place] = choices
        actions = choices.cpu().numpy()
        if actions.dtype.kind == "f" and not np.isfinite(actions).all():  # before an env chokes on them
            self.check_finite()
            raise FloatingPointError("training has diverged, and the policy's actions are NaN; lower learning_rate")
        return self.model.head.to_env(actions)

    def check_finite(self) -> None:
        for name, tensors in (("a reward", [self.reward]), ("an observation", self.inputs)):
            if not all(tensor.isfinite().all() for tensor in tensors if tensor.is_floating_point()):
                raise not_finite(name)

    def start_over(self) -> np.ndarray:
        """Make the last tick the first, and act on it with the policy as it is now.

        A player who is still waiting for their turn takes their last move along, so that it is learned from once it
        has an outcome.
        """
        ends = self.active | self.terminated | self.truncated
        last_end = (ends * torch.arange(len(ends), device=self._device).unsqueeze(1)).amax(dim=0, keepdim=True)
        waiting = (self.active.gather(0, last_end)[0] & ~ends[-1]).nonzero()[:, 0]
        moves = [tensor[last_end[0, waiting], waiting] for tensor in self.tensors]
        for tensor in self.tensors:
            tensor[0] = tensor[-1]
        actions = self.act((0, slice(None)))
        for tensor, move in zip(self.tensors, moves, strict=True):
            tensor[0, waiting] = move
        return actions

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)
