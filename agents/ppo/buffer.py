"""One group's experience between two updates."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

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
Index = int | tuple[Tensor, ...]
"""One step of all rows, or a tensor of steps and a tensor of rows."""


class Actor(Protocol):
    """What actions are sampled from: a model, or a faster substitute that reads its weights."""

    def infer(self, obs: Sequence[Tensor]) -> tuple[Tensor, Tensor | None]: ...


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
    log_prob: Tensor
    """The log probability of the action when it was taken."""
    value: Tensor
    """The value of the observation when the action was taken."""
    advantage: Tensor
    returns: Tensor
    """The critic's target."""


class RolloutBuffer:
    """Holds a rollout in tensors [length + 1, rows, ...], which are allocated once, on the training device.

    Step t has the observation, the reward that arrived with it, and the action that was then taken. The last step ends
    the transitions before it, and is the first step of the next rollout.
    """

    def __init__(self, model: ActorCriticModel, length: int, num_rows: int, device: torch.device) -> None:
        def zeros(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.zeros((length + 1, num_rows, *shape), dtype=dtype, device=device)

        if device.type == "cpu":
            sizes = (
                math.prod(leaf.shape or ()) * stored_dtype(leaf).itemsize for leaf, _ in leaves(model.spaces.inputs)
            )
            nbytes = (length + 1) * num_rows * (sum(sizes) + 8 * model.head.width + 4 * model.state_size + 32)
            check_fits(
                nbytes, f"a rollout of {length:,} steps in {num_rows:,} rows", "lower rollout_steps, or use fewer envs"
            )
        self.model = model
        self.obs = [zeros(*leaf.shape or (), dtype=stored_torch_dtype(leaf)) for leaf, _ in leaves(model.spaces.inputs)]
        self.mask = zeros(model.mask_width, dtype=torch.bool)
        self.action = zeros(model.head.action_size, dtype=model.head.action_dtype)
        self.log_prob, self.value, self.reward, self.advantage, self.returns = (zeros() for _ in range(5))
        self.valid = zeros(dtype=torch.bool)
        """True where a whole transition starts. `compute_gae` fills it in, with `advantage` and `returns`."""
        self.flags = zeros(4, dtype=torch.bool)
        self.active, self.terminated, self.truncated, self.restarted = self.flags.unbind(dim=2)
        self.outputs = zeros(model.head.width)
        """The parameters of the distribution that each action was drawn from."""
        self.noise = zeros(*model.head.noise_shape)
        self.running_return = torch.zeros(num_rows, device=device)
        """The discounted sum of each row's rewards so far in its episode, for normalising rewards."""
        self.tensors = [*self.obs, self.mask, self.action, self.log_prob, self.value, self.reward, self.flags]
        self.from_envs = [self.flags, self.reward, self.mask, *self.obs]
        """The tensors that the envs fill, in the order of `TimeStep.arrays`."""
        self._arrays = [tensor.numpy() for tensor in self.from_envs] if device.type == "cpu" else None
        self._upload = Uploader(device)

    def add(self, index: int | tuple[np.ndarray, ...], arrays: Sequence[np.ndarray]) -> Index:
        """Store `TimeStep.arrays` at one step, or at an array of steps and one of rows. Return torch's index."""
        places = () if isinstance(index, int) else index
        if self._arrays is not None:  # NumPy writes small rows several times as fast as torch does.
            for stored, array in zip(self._arrays, arrays, strict=True):
                stored[index] = array
            return index if isinstance(index, int) else tuple(map(torch.from_numpy, places))
        uploaded = self._upload([*places, *arrays])
        on_device = index if isinstance(index, int) else tuple(uploaded[: len(places)])
        self.add_tensors(on_device, uploaded[len(places) :])
        return on_device

    def add_tensors(self, index: Index, tensors: Sequence[Tensor]) -> None:
        """Store a time step that is already on the device."""
        for stored, tensor in zip(self.from_envs, tensors, strict=True):
            stored[index] = tensor

    def clear(self) -> None:
        """Forget the episodes that are under way, before a reset."""
        self.flags.zero_()  # No earlier action is waiting for its outcome now.
        self.running_return.zero_()

    def wrap_around(self) -> None:
        """Copy what the last step's actions depend on to the first step."""
        for tensor in self.from_envs:
            tensor[0] = tensor[-1]

    def infer(self, actor: Actor, index: Index) -> tuple[Tensor, Tensor | None]:
        """Run `actor` on the observations at `index`, as `ActorCriticModel.infer` does."""
        return actor.infer([tensor[index] for tensor in self.obs])

    def compute_gae(self, gamma: float, gae_lambda: float, reward: Tensor | None = None) -> None:
        """Fill in `advantage`, `returns` and `valid`, from the envs' rewards or from `reward` [length + 1, rows]."""
        reward = self.reward if reward is None else reward
        flags = self.active, self.terminated, self.truncated, self.restarted
        advantage, valid = losses.gae(reward, self.value, *flags, gamma, gae_lambda)
        self.advantage.copy_(advantage)
        self.returns.copy_(advantage + self.value)
        self.valid.copy_(valid)

    def valid_indices(self) -> Tensor:
        """Return the indices of the valid transitions, counted along the steps and rows together."""
        return self.valid.flatten().nonzero()[:, 0]

    def shuffled(self, valid: Tensor, generator: torch.Generator) -> Tensor:
        """Return the `valid_indices` in a random order for one epoch, to be cut into minibatches."""
        return valid[torch.randperm(len(valid), generator=generator, device=valid.device)]

    def minibatch(self, indices: Tensor) -> Minibatch:
        """Return the transitions at some of the `valid_indices`."""
        tensors = self.mask, self.action, self.log_prob, self.value, self.advantage, self.returns
        obs, rest = ([each.flatten(0, 1).index_select(0, indices) for each in part] for part in (self.obs, tensors))
        return Minibatch(obs, *rest)

    def update_normalizers(self) -> None:
        """Update the model's observation normalisers from the valid transitions."""
        self.model.update_normalizers([tensor.flatten(0, 1) for tensor in self.obs], self.valid.flatten())

    def carried(self) -> list[Tensor]:
        """Return the live tensors that pass from one rollout to the next."""
        return [self.running_return, *(tensor[-1] for tensor in self.tensors)]

    def check_finite(self) -> None:
        """Raise `FloatingPointError` if an env gave a reward or an observation that is NaN, infinite or huge."""
        for name, tensors, limit in (
            ("a reward", [self.reward], MAX_REWARD),
            ("an observation", self.obs, MAX_MAGNITUDE),
        ):
            for tensor in tensors:
                if tensor.is_floating_point() and tensor.numel():
                    check_magnitude(name, float(torch.stack(tensor.aminmax()).abs().max()), limit)
