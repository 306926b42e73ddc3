"""A replay buffer that is wholly on the device, and in which no shape depends on the data."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from gymnasium import Space
from torch import Tensor

from parenv.agents.data.replay import NONE, Transitions
from parenv.agents.spaces import leaves, stored_dtype, stored_torch_dtype

UNIT = 2**20
"""This stands for a priority of 1. Priorities are integers, so sums are exact and a slot with 0 is never drawn."""


class DeviceReplayBuffer:
    """In this `Replay`, every step takes a slot for every row. A slot links to its agent's next time step."""

    can_sample = True
    """Until there is a complete transition, `sample` gives transitions whose weight is 0."""

    def __init__(self, space: Space, actions: int, num_rows: int, size: int, generator: torch.Generator) -> None:
        device = generator.device
        self.steps = 0.0
        self._generator = generator
        self._beta = torch.zeros((), device=device)
        if size < 4 * num_rows:
            raise ValueError(f"replay_size={size} is too small for {num_rows} rows; make it at least {4 * num_rows}")
        size -= size % num_rows

        def zeros(*shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
            return torch.zeros(shape, dtype=dtype, device=device)

        self.frames = [zeros(size, *(leaf.shape or ()), dtype=stored_torch_dtype(leaf)) for leaf, _ in leaves(space)]
        self._legal = zeros(size, actions, dtype=torch.bool)
        self._terminated = zeros(size, dtype=torch.bool)
        self._actions, self._rewards = zeros(size), zeros(size, dtype=torch.float32)
        self._next = zeros(size + 1) + NONE
        self.priorities = zeros(size + 1)
        """This and `_next` end with a spare slot, to which rows that complete no transition write."""
        self._size = size
        self._new_priority = zeros() + UNIT
        self._slots = torch.arange(num_rows, device=device)
        """The next step is stored in these slots."""
        self._open = zeros(num_rows) + NONE
        """For each row, the slot whose action awaits its outcome."""

    @staticmethod
    def nbytes(space: Space, actions: int, num_rows: int, size: int) -> int:
        """Return the bytes that a buffer would need on the device."""
        frame = sum(math.prod(leaf.shape or ()) * stored_dtype(leaf).itemsize for leaf, _ in leaves(space))
        return size * (frame + actions + 40)

    def state_dict(self) -> dict[str, Tensor]:
        actions = {"legal": self._legal, "actions": self._actions}
        outcomes = {"rewards": self._rewards, "terminated": self._terminated}
        links = {"next": self._next, "priorities": self.priorities, "new_priority": self._new_priority}
        frames = {f"frames/{index}": store for index, store in enumerate(self.frames)}
        return {"next_slots": self._slots, "open": self._open, **actions, **outcomes, **links, **frames}

    def fits(self, state: dict[str, Any]) -> bool:
        return len(state.get("next_slots", ())) == len(self._slots)

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])

    def drop_open(self) -> None:
        """Discard every row's unfinished transition, whose action will have no real outcome."""
        self._open.fill_(NONE)

    def add(
        self, flags: Tensor, rewards: Tensor, legal: Tensor, observations: Sequence[Tensor], actions: Tensor
    ) -> None:
        """Store a time step of every row. Each tensor is [rows, ...], and `flags` is as in `TimeStep.arrays`."""
        active, terminated, truncated, restarted = flags.unbind(dim=1)
        slots = self._slots
        stores = self._legal, self._actions, self._rewards, self._terminated, *self.frames
        for store, values in zip(stores, (legal, actions, rewards, terminated, *observations), strict=True):
            store.index_copy_(0, slots, values)
        self._next.index_fill_(0, slots, NONE)
        self.priorities.index_fill_(0, slots, 0)
        earlier = self._open.masked_fill(restarted | (self._open == slots), NONE)
        ends = active | terminated | truncated
        starts = torch.where(ends & (earlier != NONE), earlier, self._size)
        self._next.index_copy_(0, starts, slots)
        self.priorities.index_copy_(0, starts, self._new_priority.expand(len(starts)))
        self._open.copy_(torch.where(active, slots, earlier.masked_fill(ends, NONE)))
        slots.add_(len(slots)).remainder_(self._size)

    def sample(self, count: int, n_step: int, gamma: float) -> Transitions:
        sums = self.priorities[:-1].cumsum(0)
        # Scaling a uniform draw means that a last-bit change in one priority leaves the batch almost as it was.
        fractions = torch.rand(count, dtype=torch.float64, generator=self._generator, device=sums.device)
        points = (fractions * sums[-1]).long()
        slots = ends = torch.searchsorted(sums, points, right=True).clamp_(max=self._size - 1)
        rewards, discounts = self._rewards.new_zeros(count), self._rewards.new_ones(count)
        for _ in range(n_step):
            continues = (following := self._next[ends]) != NONE
            ends = torch.where(continues, following, ends)
            rewards = rewards.addcmul(continues * discounts, self._rewards[ends])
            discounts = torch.where(continues, gamma * discounts, discounts)
        obs, next_obs = ([store[places] for store in self.frames] for places in (slots, ends))
        discounts = discounts.masked_fill(self._terminated[ends], 0)
        priorities = self.priorities[slots].float()
        weight = (priorities.min() / priorities.clamp(min=1)) ** self._beta * (priorities > 0)
        outcome = self._actions[slots], rewards, discounts, next_obs, self._legal[ends]
        return Transitions(obs, *outcome, weight, torch.ones_like(weight), slots)

    def set_importance_exponent(self, beta: float) -> None:
        self._beta.fill_(beta)

    def update_priorities(self, batch: Transitions, exponent: float) -> None:
        priorities = (batch.priorities(exponent) * UNIT).clamp(1, UNIT**2).long() * (self.priorities[batch.slots] > 0)
        self.priorities.index_copy_(0, batch.slots, priorities)
        self._new_priority.clamp_(min=priorities.max())
