"""The replay interface that C51 learns from, and the buffer that keeps its bookkeeping on the host."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.random import Generator
from torch import Tensor

from parenv.agents.data.sum_tree import SumTree
from parenv.agents.device import on_device
from parenv.agents.jit import kernel
from parenv.agents.spaces import leaves
from parenv.limits import MemoryLimit, format_bytes, tightest_memory_limit

NONE = -1
MIN_PRIORITY = 1e-4
_TORCH_LACKS = {"float64": np.float32, "uint16": np.int32, "uint32": np.int64, "uint64": np.int64}
"""Some devices cannot index these dtypes, so they are converted. A network reads float32 in any case."""


class ReplayStep(NamedTuple):
    """`ReplayStep` is a time step of those rows of a group that are active or done. Each array is [rows, ...]."""

    rows: np.ndarray
    obs: list[np.ndarray]
    """One array for each leaf of the observation space."""
    legal: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    action: np.ndarray
    """The number of each action, or `NONE` where the agent has ended."""


class Transitions(NamedTuple):
    """A batch of n-step transitions. Each tensor is [batch, ...]. A target is `reward + discount * value(next_obs)`."""

    obs: list[Tensor]
    """The raw observations, with a tensor for each array in the space."""
    action: Tensor
    """The index of the action that was taken."""
    reward: Tensor
    """The discounted sum of the rewards over the steps."""
    discount: Tensor
    """Gamma to the power of the number of steps, or 0 if the episode terminated."""
    next_obs: list[Tensor]
    """The observations after those steps."""
    next_legal: Tensor
    """True for the actions that are legal in `next_obs`."""
    weight: Tensor
    """The importance weights, which undo the bias of prioritised sampling. They are 1 without it."""
    error: Tensor
    """The loss writes each transition's error here, for its new priority. They are 1 until it does."""
    slots: Any
    """Where the transitions are in the replay buffer."""

    def priorities(self, exponent: float) -> Tensor:
        """Return the new priorities, which are all above 0."""
        return self.error.nan_to_num().clamp(min=MIN_PRIORITY) ** exponent


class Replay(Protocol):
    """`Replay` is the interface of one group's replay buffer. Each buffer has a collector that fills it."""

    steps: float
    """The number of actions that have been added."""

    @property
    def can_sample(self) -> bool:
        """True once the buffer holds a complete transition."""

    def sample(self, count: int, n_step: int, gamma: float) -> Transitions:
        """Draw transitions of `n_step` steps, or of fewer where the episode, or what is known of it, ends sooner."""

    def set_importance_exponent(self, beta: float) -> None:
        """Set the exponent of the importance weights in later batches."""

    def update_priorities(self, batch: Transitions, exponent: float) -> None:
        """Set the priorities of a batch's transitions from its `error`."""

    def state_dict(self) -> dict[str, Any]:
        """Return the buffer's contents as views, since a copy might not fit in memory."""

    def fits(self, state: dict[str, Any]) -> bool:
        """Tell whether a `state_dict` has this buffer's layout."""

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore a `state_dict` that `fits`."""


class ReplayBuffer:
    """This `Replay` keeps a circular buffer of frames on the training device, and the links between them on the host.

    Each slot holds a frame. Slots are filled in turn, and a frame's *serial* counts all that came before it. A time
    step is stored in the slot of its newest frame, and lists the serials of all its frames and of the agent's next time
    step. So each frame is stored once, a waiting or empty row takes no room, and no link joins two episodes.
    """

    def __init__(
        self, space: Space, actions: int, rows: int, size: int, stacked: bool, device: torch.device, random: Generator
    ) -> None:
        self.steps = self._beta = 0.0
        self._random = random
        self._depth, frames = _frames(space, stacked)
        if size < (least := 4 * self._depth * rows):
            raise ValueError(f"replay_size={size} is too small for {rows} rows; make it at least {least}")
        self._size = size
        self._stacked = stacked
        self._device = device
        self._count = 0
        self._dtypes = [dtype for _, dtype in frames]
        self.frames = [
            torch.empty((size, *shape), dtype=torch.from_numpy(np.zeros(0, dtype)).dtype, device=device)
            for shape, dtype in frames
        ]
        self._legal = torch.zeros((size, actions), dtype=torch.bool, device=device)
        self._serials = np.zeros((size, self._depth), np.int64)
        self._next = np.full(size, NONE)
        self._actions, self._rewards = np.zeros(size, np.int64), np.zeros(size, np.float32)
        self._terminated = np.zeros(size, bool)
        self.priorities = SumTree(size)
        self.new_priority = 1.0
        """A new transition gets this priority. A time step at which no complete transition starts has priority 0."""
        self._open = np.full(rows, NONE)
        """For each row, the serial of the time step whose action awaits its outcome."""
        self._last_stacks = np.zeros((rows, self._depth * stacked, *frames[0][0]), frames[0][1])

    @staticmethod
    def nbytes(space: Space, actions: int, rows: int, size: int, stacked: bool) -> tuple[int, int]:
        """Return the bytes that a buffer would need on the device, and on the host."""
        depth, frames = _frames(space, stacked)
        frame = sum(math.prod(shape) * dtype.itemsize for shape, dtype in frames)
        return size * (frame + actions), size * (8 * depth + 30)

    def state_dict(self) -> dict[str, Any]:
        filled = min(self._count, self._size)
        return {
            "count": self._count,
            "slots": {name: store[:filled] for name, store in self._stores().items()},
            "priorities": self.priorities[np.arange(filled)],
            "new_priority": self.new_priority,
            "open": self._open,
            "last_stacks": self._last_stacks,
        }

    def fits(self, state: dict[str, Any]) -> bool:
        return "count" in state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._count, self.new_priority = state["count"], state["new_priority"]
        filled = min(self._count, self._size)
        for name, store in self._stores().items():
            store[:filled] = state["slots"][name]
        self.priorities = SumTree(self._size)
        self.priorities[np.arange(filled)] = state["priorities"]
        self.drop_open()
        if len(state["open"]) == len(self._open):
            self._open[:], self._last_stacks[:] = state["open"], state["last_stacks"]

    def drop_open(self, rows: Any = slice(None)) -> None:
        """Discard the unfinished transitions of `rows`, whose last actions will have no real outcome."""
        self._open[rows] = NONE

    def add(self, step: ReplayStep) -> None:
        """Store a time step, which completes the previous transition of each of its rows."""
        earlier = self._open[step.rows]
        earlier[earlier < self._count - self._size] = NONE
        frames, serials = self._split(step, earlier)
        filled = np.arange(self._count, self._count + len(frames[0])) % self._size
        self._count += len(filled)
        if self._count > self._size:
            self.priorities[self._invalidated_by(filled)] = 0.0
        self._next[filled] = NONE
        for store, frame, dtype in zip(self.frames, frames, self._dtypes, strict=True):
            self._put(store, filled, frame.astype(dtype, copy=False))
        self._put(self._legal, serials[:, -1] % self._size, step.legal)
        stores = self._serials, self._next, self._actions, self._rewards, self._terminated, self._open
        added = step.rows, earlier, serials, step.action, step.reward, step.terminated
        complete = _record_steps(stores, added, max(self._count - self._size, 0))
        self.priorities[complete] = self.new_priority
        self.steps += np.count_nonzero(step.action != NONE)

    @property
    def can_sample(self) -> bool:
        return self.priorities.total > 0

    def sample(self, count: int, n_step: int, gamma: float) -> Transitions:
        slots = self.priorities.draw(count, self._random)
        ends, returns, discounts = _look_ahead(slots, self._next, self._rewards, self._terminated, n_step, float(gamma))
        weights = self.priorities[slots] ** -self._beta if self._beta else np.ones(count)
        weights = (weights / weights.max()).astype(np.float32)
        action, reward, discount, weight = map(self._tensor, (self._actions[slots], returns, discounts, weights))
        obs, next_obs = self._gather(slots), self._gather(ends)
        next_legal = self._take(self._legal, ends)
        return Transitions(obs, action, reward, discount, next_obs, next_legal, weight, torch.ones_like(weight), slots)

    def set_importance_exponent(self, beta: float) -> None:
        self._beta = beta

    def update_priorities(self, batch: Transitions, exponent: float) -> None:
        self.priorities[batch.slots] = priorities = batch.priorities(exponent).cpu().numpy()
        self.new_priority = max(self.new_priority, priorities.max())

    def _stores(self) -> dict[str, Any]:
        links = {"serials": self._serials, "next": self._next}
        outcomes = {"actions": self._actions, "rewards": self._rewards, "terminated": self._terminated}
        frames = {f"frames/{index}": store for index, store in enumerate(self.frames)}
        return {"legal": self._legal, **frames, **links, **outcomes}

    def _split(self, step: ReplayStep, earlier: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the frames that are not yet stored, and the serials [rows, depth] that make up each observation."""
        if not self._stacked:
            return step.obs, self._count + np.arange(len(earlier))[:, None]
        (stacks,) = step.obs
        within_frame = tuple(range(2, stacks.ndim))
        # Nothing is assumed: a stack is compared with the one before, and is stored whole if it does not follow it.
        follows = (earlier != NONE) & (stacks[:, :-1] == self._last_stacks[step.rows, 1:]).all(axis=(1, *within_frame))
        self._last_stacks[step.rows] = stacks
        new = np.zeros(stacks.shape[:2], bool)
        new[:, -1] = True
        new[~follows, :-1] = (stacks[~follows, :-1] != stacks[~follows, 1:]).any(axis=within_frame)
        serials = self._count + (new.cumsum() - new.ravel()).reshape(new.shape)  # A repeat is the next new frame.
        serials[follows, :-1] = self._serials[earlier[follows] % self._size, 1:]
        return [stacks[new]], serials

    def _invalidated_by(self, slots: np.ndarray) -> np.ndarray:
        """Return the slots of all time steps whose stacks use the frames in `slots`."""
        if not self._stacked:
            return slots
        # A first stack's older frames lie just before its time step, which is the first to link onwards.
        found = [(slots[:, None] + np.arange(self._depth)).ravel() % self._size]
        for _ in range(self._depth - 1):
            following = self._next[found[-1]]
            found.append(following[following != NONE] % self._size)
        suspects = np.unique(np.concatenate(found))
        return np.concatenate([slots, suspects[self._serials[suspects, 0] < self._count - self._size]])

    def _gather(self, slots: np.ndarray) -> list[Tensor]:
        if not self._stacked:
            return [self._take(store, slots) for store in self.frames]
        frames = self._take(self.frames[0], self._serials[slots].ravel() % self._size)
        return [frames.unflatten(0, (len(slots), self._depth))]

    def _take(self, store: Tensor, slots: np.ndarray) -> Tensor:
        """Return `store[slots]`. On a CPU it uses NumPy, which indexes small rows several times as fast as torch."""
        return torch.from_numpy(store.numpy().take(slots, axis=0)) if store.is_cpu else store[self._tensor(slots)]

    def _put(self, store: Tensor, slots: np.ndarray, values: np.ndarray) -> None:
        if store.is_cpu:
            store.numpy()[slots] = values
        else:
            store[self._tensor(slots)] = self._tensor(values)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return on_device(array, self._device)


def check_memory(needs: Sequence[tuple[int, int]], size: int, device: torch.device, hint: str = "") -> None:
    """Raise `MemoryError` unless buffers of `size` fit. `needs` has each one's bytes on the device and the host."""
    in_device, in_host = map(sum, zip(*needs, strict=True))
    places = [("memory", in_host + in_device * (device.type != "cuda"), tightest_memory_limit())]
    if device.type == "cuda":
        places.append(("GPU memory", in_device, MemoryLimit(torch.cuda.mem_get_info(device)[0], None)))
    for place, needed, limit in places:
        if needed > limit.free:
            raise MemoryError(
                f"a replay of {size:,} needs {format_bytes(needed)} of {place}, and {limit}; "
                f"lower replay_size to well under {size * limit.free // needed:,}{hint}"
            )


@kernel
def _record_steps(stores: Any, added: Any, oldest: int) -> np.ndarray:
    """Store new time steps, link each row's previous one to them, and return the slots of the completed transitions."""
    all_serials, following, all_actions, all_rewards, all_terminated, awaiting = stores
    rows, earlier, serials, actions, rewards, terminated = added
    complete = np.empty_like(earlier)
    count = 0
    for index in range(len(rows)):
        newest = serials[index, -1]
        slot = newest % len(following)
        for frame in range(serials.shape[1]):
            all_serials[slot, frame] = serials[index, frame]
        all_actions[slot], all_rewards[slot], all_terminated[slot] = actions[index], rewards[index], terminated[index]
        awaiting[rows[index]] = NONE if actions[index] == NONE else newest
        if earlier[index] >= oldest:
            complete[count] = start = earlier[index] % len(following)
            following[start] = newest
            count += all_serials[start, 0] >= oldest
    return complete[:count]


@kernel
def _look_ahead(
    slots: np.ndarray, following: np.ndarray, rewards: np.ndarray, terminated: np.ndarray, steps: int, gamma: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each n-step transition's last slot, its discounted sum of rewards, and its bootstrap discount."""
    ends, returns, discounts = np.empty_like(slots), np.empty(len(slots), np.float32), np.empty(len(slots), np.float32)
    for index in range(len(slots)):
        end, total, discount = slots[index], 0.0, 1.0
        for _ in range(steps):
            if following[end] == NONE:
                break
            end = following[end] % len(following)
            total += discount * rewards[end]
            discount *= gamma
        ends[index], returns[index], discounts[index] = end, total, 0.0 if terminated[end] else discount
    return ends, returns, discounts


def _frames(space: Space, stacked: bool) -> tuple[int, list[tuple[tuple[int, ...], np.dtype]]]:
    """Return the number of frames in an observation, and the shape and dtype of each leaf of a frame."""
    parts = [(leaf.shape or (), np.dtype(leaf.dtype)) for leaf, _ in leaves(space)]
    parts = [(shape, np.dtype(_TORCH_LACKS.get(dtype.name, dtype))) for shape, dtype in parts]
    if not stacked:
        return 1, parts
    if not isinstance(space, spaces.Box) or not space.shape:
        raise ValueError(f"stacked_frames needs one Box, whose first axis is the frames, not {space}; leave it off")
    return space.shape[0], [(space.shape[1:], parts[0][1])]
