"""One group's experience between two updates."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from parenv.agents.data.rows import MAX_MAGNITUDE, check_magnitude
from parenv.agents.data.upload import Uploader
from parenv.agents.nets.model import ActorCriticModel
from parenv.agents.ppo import losses
from parenv.agents.spaces import leaves, stored_dtype, stored_torch_dtype
from parenv.limits import check_fits

MAX_REWARD = MAX_MAGNITUDE / 1000
"""This leaves room for a return, which is the sum of many rewards."""
NORMALIZER_SAMPLES = 1024
"""More observations from one rollout would add little to their running statistics."""
Cells = slice | np.ndarray
"""Some of a buffer's cells. They are consecutive, except in first-ready collection."""
Entries = slice | Tensor
"""Some of a buffer's entries. They are consecutive, except in a CUDA graph."""


class Minibatch(NamedTuple):
    """Some transitions of a rollout. Each tensor is [batch, ...]."""

    obs: list[Tensor]
    """The raw observations, with a tensor for each array in the space, and then a central critic's state.

    For a recurrent model, the batch is sequences that lie end to end, and two more tensors follow: the state before
    each sample, and whether it starts a sequence. So pass the whole list to the model, with its samples in order.
    """
    mask: Tensor
    """True for the legal actions."""
    action: Tensor
    """The action that was taken, flat and counted from zero."""
    log_prob: Tensor
    """The log probability of the action when it was taken."""
    value: Tensor
    """The value of the observation when the action was taken."""
    advantage: Tensor
    """The advantage. PPO has standardised it over the rollout, but `compute_gae` alone does not."""
    returns: Tensor
    """The critic's target."""


class RolloutBuffer:
    """Holds a rollout of `length` + 1 steps, in tensors that are allocated once, on the training device.

    Step t has the observation, the reward that arrived with it, and the action that was then taken. The last step ends
    the transitions before it, and is the first step of the next rollout.

    Each step of each row is a *cell*, numbered step * rows + row. The flags, rewards, values and the like are
    [length + 1, rows]. The larger things (`obs`, `mask`, `action` and `outputs`) are kept only where a row is active or
    has just ended, as the first `size` *entries* of tensors [entries, ...]. So empty and waiting rows cost no more than
    those few numbers.
    """

    def __init__(self, model: ActorCriticModel, length: int, num_rows: int, device: torch.device) -> None:
        self.capacity = (length + 1) * num_rows
        if device.type == "cpu":
            sizes = (
                math.prod(leaf.shape or ()) * stored_dtype(leaf).itemsize for leaf, _ in leaves(model.spaces.inputs)
            )
            nbytes = self.capacity * (sum(sizes) + 8 * model.head.width + 4 * model.state_size + 48)
            check_fits(
                nbytes, f"a rollout of {length:,} steps in {num_rows:,} rows", "lower rollout_steps, or use fewer envs"
            )

        def per_cell(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.zeros((length + 1, num_rows, *shape), dtype=dtype, device=device)

        def per_entry(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.empty((self.capacity, *shape), dtype=dtype, device=device)  # Unused pages take no memory.

        self.model = model
        self.num_rows = num_rows
        self.log_prob, self.value, self.reward, self.advantage, self.returns = (per_cell() for _ in range(5))
        self.valid = per_cell(dtype=torch.bool)
        """True where a whole transition starts. `compute_gae` fills it in, with `advantage` and `returns`."""
        self._has_computed_gae = False
        self.flags = per_cell(4, dtype=torch.bool)
        self.active, self.terminated, self.truncated, self.restarted = self.flags.unbind(dim=2)
        self.entry = per_cell(dtype=torch.int64)
        """The entry of each cell that has one, once `index_entries` has been called."""
        self.running_return = torch.zeros(num_rows, device=device)
        """The discounted sum of each row's rewards so far in its episode, for normalising rewards."""

        self.size = 0
        self.cell = per_entry(dtype=torch.int64)
        """The cell of each entry."""
        inputs = leaves(model.spaces.inputs)
        self.obs = [per_entry(*leaf.shape or (), dtype=stored_torch_dtype(leaf)) for leaf, _ in inputs]
        self.mask = per_entry(model.mask_width, dtype=torch.bool)
        self.action = per_entry(model.head.action_size, dtype=model.head.action_dtype)
        self.outputs = per_entry(model.head.width)
        """The parameters of the distribution that each action was drawn from, which only `Actor` uses."""
        self.noise = per_entry(*model.head.noise_shape)

        self.states: list[Tensor] = []
        """A recurrent policy's states [entries, size], if it is one."""

        self.by_cell = [self.flags, self.reward, self.log_prob, self.value]
        self.by_entry = [self.mask, *self.obs, self.action]
        """These two lists are what learning needs of a rollout."""
        self._from_envs = [self.flags.flatten(0, 1), self.reward.flatten(), self.cell, self.mask, *self.obs]
        self._arrays = [tensor.numpy() for tensor in self._from_envs] if device.type == "cpu" else None
        self._upload = Uploader(device)

    # Filling it

    def add(self, cells: Cells, arrays: Sequence[np.ndarray], kept: np.ndarray | None = None) -> slice:
        """Store `TimeStep.arrays` in some cells. Make entries for the positions in `kept`, or all, and return them."""
        flags, reward, *larger = arrays
        numbers = np.arange(cells.start, cells.stop) if isinstance(cells, slice) else cells
        new = [numbers, *larger] if kept is None else [array.take(kept, axis=0) for array in (numbers, *larger)]
        entries = slice(self.size, self.size + len(new[0]))
        self.size = entries.stop
        if self._arrays is None:
            on_device, *tensors = self._upload([numbers, flags, reward, *new])
            _write(self._from_envs, on_device, entries, tensors)
        else:  # NumPy writes small rows several times as fast as torch does.
            _write(self._arrays, cells, entries, [flags, reward, *new])
        return entries

    def add_tensors(self, cells: Tensor, tensors: Sequence[Tensor]) -> None:
        """Store a time step that is on the device, with fixed shapes. Every cell gets the entry of its own number."""
        flags, reward, *larger = tensors
        _write(self._from_envs, cells, cells, [flags, reward, cells, *larger])

    def as_arrays(self) -> list[np.ndarray]:
        """Return views of the rollout, which is on the CPU, for another buffer's `load_parts`."""
        by_entry = (tensor[: self.size] for tensor in (*self.by_entry, self.cell))
        return [tensor.numpy() for tensor in (*self.by_cell, *by_entry)]

    def load_parts(self, parts: Iterable[Sequence[np.ndarray]]) -> None:
        """Take the rollout from the `as_arrays` of buffers whose rows make up this one's, in order."""
        first_row = self.size = 0
        for *arrays, cells in parts:
            num_rows = arrays[0].shape[1]
            steps, rows = np.divmod(cells, num_rows)
            targets = [tensor[:, first_row : first_row + num_rows] for tensor in self.by_cell]
            targets += [tensor[self.size : self.size + len(cells)] for tensor in (*self.by_entry, self.cell)]
            for target, array in zip(targets, [*arrays, steps * self.num_rows + first_row + rows], strict=True):
                target.copy_(torch.from_numpy(array))
            first_row += num_rows
            self.size += len(cells)
        self.valid.zero_()
        self.index_entries()

    def index_entries(self) -> None:
        """Fill in `entry`, once the entries have been added."""
        self.entry.zero_().view(-1)[self.cell[: self.size]] = torch.arange(self.size, device=self.cell.device)

    def clear(self) -> None:
        """Forget the episodes that are under way, before a reset."""
        self.size = 0
        self.flags.zero_()  # No earlier action is waiting for its outcome now.
        self.running_return.zero_()

    def wrap_around(self, may_wait: bool) -> slice:
        """Make the last step the first, and return its entries, whose actions must be sampled again.

        A player who is still waiting for their turn brings their last action along instead, so that it is learned from
        once it has an outcome. Those entries come before the ones that are returned.
        """
        last_step = self.capacity - self.num_rows
        sources = torch.arange(last_step, self.capacity, device=self.cell.device)
        moved = (self.cell[: self.size] >= last_step).nonzero()[:, 0]
        num_waiting = 0
        if may_wait:
            is_end = self.active | self.terminated | self.truncated
            steps = torch.arange(len(is_end), dtype=torch.int32, device=is_end.device).unsqueeze(1)
            last_end = sources - last_step + (is_end * steps).amax(dim=0) * self.num_rows
            is_waiting = self.active.flatten()[last_end] & ~is_end[-1]
            sources = torch.where(is_waiting, last_end, sources)
            turns = self.entry.view(-1)[last_end[is_waiting]]
            moved = torch.cat([turns, moved[~is_waiting[self.cell[moved] - last_step]]])
            num_waiting = len(turns)
        self.size = len(moved)
        for tensor in self.by_cell:
            tensor[0] = tensor.flatten(0, 1).index_select(0, sources)
        for tensor in (*self.by_entry, self.cell):
            tensor[: self.size] = tensor.index_select(0, moved)
        self.cell[: self.size] %= self.num_rows
        return slice(num_waiting, self.size)

    def copy_last_step_to_first(self) -> None:
        """Do as `wrap_around` does with fixed shapes, after `add_tensors`, for envs in which nobody waits."""
        for tensor in self.by_cell:
            tensor[0] = tensor[-1]
        for tensor in self.by_entry:
            tensor[: self.num_rows] = tensor[-self.num_rows :]

    def infer(self, entries: Entries) -> tuple[Tensor, Tensor | None]:
        """Run the model on some entries' observations, as `ActorCriticModel.infer` does."""
        return self.model.infer([tensor[entries] for tensor in self.obs])

    def carried(self) -> list[Tensor]:
        """Return what passes from one rollout to the next: the running returns, and the last step. All are [rows, ...].

        Checkpoints store this list, so its order must not change.
        """
        entries = self.entry[-1]
        by_entry = [tensor[entries] for tensor in (*self.obs, self.mask, self.action)]
        by_cell = [tensor[-1] for tensor in (self.log_prob, self.value, self.reward, self.flags)]
        return [self.running_return, *by_entry, *by_cell, *(tensor[entries] for tensor in self.states)]

    def load_carried(self, carried: Sequence[Tensor], every_row: bool) -> None:
        """Put back what `carried` gave. With `every_row`, empty rows have entries too, as fixed shapes need."""
        self.clear()
        tensors = (tensor.to(self.cell.device) for tensor in carried)
        running_return = next(tensors)
        obs = [next(tensors) for _ in self.obs]
        mask, action, log_prob, value, reward, flags, *states = tensors
        self.running_return.copy_(running_return)
        self.flags[-1], self.reward[-1], self.log_prob[-1], self.value[-1] = flags, reward, log_prob, value
        # The empty rows go past the last entry, where only `carried` reads them.
        is_empty = ~(flags.any(dim=1) | every_row)
        rows = is_empty.byte().argsort(stable=True)
        self.size = int((~is_empty).sum())
        self.cell[: self.num_rows] = self.capacity - self.num_rows + rows
        for stored, tensor in zip(self.by_entry, [mask, *obs, action, *states], strict=True):
            stored[: self.num_rows] = tensor[rows]
        self.entry.zero_()[-1] = rows.argsort()

    # Learning from it

    def compute_gae(self, gamma: float, gae_lambda: float, reward: Tensor | None = None) -> None:
        """Fill in `advantage`, `returns` and `valid`, from the envs' rewards or from `reward` [length + 1, rows]."""
        reward = self.reward if reward is None else reward
        flags = self.active, self.terminated, self.truncated, self.restarted
        advantage, valid = losses.gae(reward, self.value, *flags, gamma, gae_lambda)
        self.advantage.copy_(advantage)
        self.returns.copy_(advantage + self.value)
        self.valid.copy_(valid)
        self._has_computed_gae = True

    def valid_indices(self) -> Tensor:
        """Return the cells of the valid transitions, which `compute_gae` finds."""
        indices = self.valid.flatten().nonzero()[:, 0]
        if not len(indices):
            self._check_has_computed_gae()
        return indices

    def _check_has_computed_gae(self) -> None:
        if not self._has_computed_gae:
            raise RuntimeError("a rollout's transitions are found by compute_gae; call it before valid_indices")

    def shuffled(self, valid: Tensor, generator: torch.Generator) -> Tensor:
        """Return the `valid_indices` in a random order for one epoch, to be cut into minibatches."""
        return valid[torch.randperm(len(valid), generator=generator, device=valid.device)]

    def minibatch(self, indices: Tensor) -> Minibatch:
        """Return the transitions at some of the `valid_indices`."""
        entries = self.entry.flatten().index_select(0, indices)
        *obs, mask, action = (tensor.index_select(0, entries) for tensor in (*self.obs, self.mask, self.action))
        numbers = self.log_prob, self.value, self.advantage, self.returns
        return Minibatch(obs, mask, action, *(tensor.flatten().index_select(0, indices) for tensor in numbers))

    def of_entries(self, by_cell: Tensor) -> Tensor:
        """Return the value [size] that a tensor [length + 1, rows] has for each entry."""
        return by_cell.flatten().index_select(0, self.cell[: self.size])

    def update_normalizers(self) -> None:
        """Update the model's observation normalisers from the valid transitions, or from an even sample of many."""
        used: Entries = slice(self.size)
        if self.size > NORMALIZER_SAMPLES:
            steps = torch.arange(NORMALIZER_SAMPLES, device=self.cell.device)
            used = steps * (self.size - 1) // (NORMALIZER_SAMPLES - 1)
        self.model.update_normalizers([tensor[used] for tensor in self.obs], self.of_entries(self.valid)[used])

    def check_finite(self) -> None:
        """Raise `FloatingPointError` if an env gave a reward or an observation that is NaN, infinite or huge."""
        for name, tensors, limit in (
            ("a reward", [self.reward], MAX_REWARD),
            ("an observation", [tensor[: self.size] for tensor in self.obs], MAX_MAGNITUDE),
        ):
            for tensor in tensors:
                if tensor.is_floating_point() and tensor.numel():
                    check_magnitude(name, float(torch.stack(tensor.aminmax()).abs().max()), limit)


def _write(stores: Sequence[Any], cells: Any, entries: Entries, values: Sequence[Any]) -> None:
    """Write the flags and the rewards to some cells, and the remaining values to some entries."""
    flags, rewards, *by_entry = stores
    flags[cells], rewards[cells], *remaining = values
    for store, value in zip(by_entry, remaining, strict=True):
        store[entries] = value
