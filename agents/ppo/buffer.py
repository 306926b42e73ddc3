"""One group's experience between two updates, in tensors that are allocated once, on the training device."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from parenv.agents.accel.cuda.graph import graph
from parenv.agents.data.masks import legal_actions
from parenv.agents.data.rows import not_finite
from parenv.agents.data.upload import Uploader
from parenv.agents.nets.encoders import leaves, stored_dtype, stored_torch_dtype
from parenv.agents.ppo.model import Model, Spaces

Place = int | tuple[Any, ...]
"""A tick of all rows, or an array of ticks and one of rows."""
CHUNK = 2**22
"""Elements of observations in one forward pass, where there are many to make."""


class TimeStep(NamedTuple):
    """What the envs report for some rows of a group."""

    inputs: Any
    masks: Any
    rewards: np.ndarray
    flags: np.ndarray
    """[4, rows]: active, terminated, truncated, and restarted for a failed worker."""

    def arrays(self, spaces: Spaces, mask_width: int) -> list[np.ndarray]:
        """Each [rows, ...], as it is stored: flags, rewards, legal actions, and the inputs' leaves."""
        observations = self.inputs if spaces.state is None else self.inputs[0]
        legal = legal_actions(self.masks, observations, len(self.rewards), mask_width)
        seen = [np.asarray(part, stored_dtype(leaf)) for leaf, part in leaves(spaces.inputs, self.inputs)]
        return [self.flags.T, self.rewards.astype(np.float32), legal, *seen]


class RolloutBuffer:
    """Tensors [length + 1, rows, ...]. The last tick ends the transitions before it, and is the next rollout's first.

    A tick does only what its actions need. The noise is drawn beforehand, and `finish` does the rest in large batches.
    """

    def __init__(self, model: Model, length: int, num_rows: int, generator: torch.Generator, may_wait: bool) -> None:
        self.model, self.length, self.generator, self._device = model, length, generator, generator.device

        def zeros(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.zeros((length + 1, num_rows, *shape), dtype=dtype, device=self._device)

        self.inputs = [
            zeros(*(leaf.shape or ()), dtype=stored_torch_dtype(leaf)) for leaf, _ in leaves(model.spaces.inputs)
        ]
        self.mask = zeros(model.mask_width, dtype=torch.bool)
        self.choice = zeros(model.head.action_size, dtype=model.head.action_dtype)
        self.log_prob, self.value, self.reward = zeros(), zeros(), zeros()
        self._flags = zeros(4, dtype=torch.bool)
        self.active, self.terminated, self.truncated, self.restarted = self._flags.unbind(dim=2)
        self.tensors = [*self.inputs, self.mask, self.choice, self.log_prob, self.value, self.reward, self._flags]
        self._recorded = [self._flags, self.reward, self.mask, *self.inputs]
        self._outputs, self._noise = zeros(model.head.width), zeros(*model.head.noise_shape)
        self._rows, self._may_wait = np.arange(num_rows), may_wait
        self.infer: Callable[[Sequence[Tensor]], tuple[Tensor, Tensor | None]] = model.infer
        self._arrays = [tensor.numpy() for tensor in self._recorded] if self._device.type == "cpu" else None
        self._uploader = Uploader(self._device)
        self._act_on_all: Callable[[], Sequence[Tensor]] | None = None

    def act_in_graph(self) -> None:
        """From now on, a graph stores each step of all rows and chooses its actions."""
        self._act_on_all = graph(self._act_on_uploaded, self.generator, True)

    def forget_moves(self) -> None:
        """A reset leaves no move waiting for its outcome."""
        self._flags.zero_()

    def act(self, place: Place, tick: TimeStep) -> np.ndarray:
        """Store a tick, and sample and store its actions, all in one forward pass."""
        arrays = tick.arrays(self.model.spaces, self.model.mask_width)
        if self._act_on_all is not None and isinstance(place, int):
            self._uploaded = self._uploader([np.full_like(self._rows, place), self._rows, *arrays])
            return self.to_env(self._act_on_all()[0])
        if self._arrays is not None:
            for stored, array in zip(self._arrays, arrays, strict=True):
                stored[place] = array
            return self.to_env(self.choose(place if isinstance(place, int) else tuple(map(torch.from_numpy, place))))
        if isinstance(place, int):
            self.store(place, self._uploader(arrays))
            return self.to_env(self.choose(place))
        self._uploaded = self._uploader([*place, *arrays])
        return self.to_env(self._act_on_uploaded()[0])

    def store(self, place: Place, tick: Sequence[Tensor]) -> None:
        for stored, given in zip(self._recorded, tick, strict=True):
            stored[place] = given

    @torch.no_grad()
    def choose(self, place: Place) -> Tensor:
        outputs, value = self.infer([stored[place] for stored in self.inputs])
        self._outputs[place] = outputs
        if value is not None:
            self.value[place] = value
        self.choice[place] = choices = self.model.head.sample(outputs, self.mask[place], self._noise[place])
        return choices

    def to_env(self, choices: Tensor) -> np.ndarray:
        actions = choices.cpu().numpy()
        if actions.dtype.kind == "f" and not np.isfinite(actions).all():  # before an env chokes on them
            self.check_finite()
            raise FloatingPointError("training has diverged, and the policy's actions are NaN; lower learning_rate")
        return self.model.head.to_env(actions)

    def check_finite(self) -> None:
        for name, tensors in (("a reward", [self.reward]), ("an observation", self.inputs)):
            if not all(tensor.isfinite().all() for tensor in tensors if tensor.is_floating_point()):
                raise not_finite(name)

    def start_over(self) -> Tensor:
        """Make the last tick the first, and choose for it with the policy as it is now.

        A player who is still waiting for their turn takes their last move along, so that it is learned from once it
        has an outcome.
        """
        self.model.head.draw_noise(self._noise, self.generator)
        carried = [*self.tensors, self._outputs]
        if self._may_wait:
            ends = self.active | self.terminated | self.truncated
            ticks, rows = (torch.arange(count, device=self._device) for count in ends.shape)
            last_end = (ends * ticks.unsqueeze(1)).amax(dim=0)
            waiting = self.active[last_end, rows] & ~ends[-1]
            moves = [tensor[last_end, rows] for tensor in carried]
        for tensor in self._recorded:
            tensor[0] = tensor[-1]
        choices = self.choose(0)
        if self._may_wait:
            for tensor, move in zip(carried, moves, strict=True):
                tensor[0] = torch.where(waiting.view(-1, *[1] * (move.ndim - 1)), move, tensor[0])
        return choices

    @torch.no_grad()
    def finish(self) -> None:
        """Work out the log probabilities, and the values that acting did not give."""
        flat = (tensor.flatten(0, 1) for tensor in (self._outputs, self.mask, self.choice))
        self.log_prob.view(-1).copy_(self.model.head.log_prob_and_entropy(*flat)[0])
        if not self.model.critic_is_free:
            count = max(1, CHUNK // sum(tensor[0, 0].numel() for tensor in self.inputs))
            chunks = (tensor.flatten(0, 1).split(count) for tensor in (self.value, *self.inputs))
            for value, *raw in zip(*chunks, strict=True):
                value.copy_(self.model.values(raw))

    def _act_on_uploaded(self) -> list[Tensor]:
        ticks, rows, *tick = self._uploaded
        self.store((ticks, rows), tick)
        return [self.choose((ticks, rows))]
