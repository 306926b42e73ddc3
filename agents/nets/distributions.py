"""Action distributions, one for each kind of action space.

A head reads `outputs` [batch, width] from the actor. Its *choices* are actions in the form that it learns from, flat
and counted from zero, and `to_env` turns them into the space's own. `mask` is [batch, mask width], true where legal.
"""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

_ILLEGAL = -1e9
"""A masked logit. It is finite, so that an illegal action adds 0 and not NaN to the entropy."""
FIRST_NOISE = 0.5
"""A new Gaussian's standard deviation, after Andrychowicz et al. (2021)."""


class Distribution(nn.Module):
    width: int
    action_size: int
    action_dtype = torch.float32

    @property
    def noise_shape(self) -> tuple[int, ...]:
        return (self.width,)

    def draw_noise(self, out: Tensor, generator: torch.Generator) -> None:
        """Fill `out` [..., *noise_shape], for any number of samples to come."""
        raise NotImplementedError

    def sample(self, outputs: Tensor, mask: Tensor, noise: Tensor) -> Tensor:
        """Choices [batch, choice size]."""
        raise NotImplementedError

    def log_prob_and_entropy(self, outputs: Tensor, mask: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        """The log probabilities of `choices`, and the entropies, both [batch]."""
        raise NotImplementedError

    def greedy(self, outputs: Tensor, mask: Tensor) -> Tensor:
        raise NotImplementedError

    def to_env(self, choices: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def to_device_env(self, choices: Tensor) -> Tensor:
        """As `to_env`, but without leaving the device, and in any dtype."""
        raise NotImplementedError

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        return actions.reshape(len(actions), -1)

    def clamp_std(self, final_noise: float, done: float) -> None:
        """Hold continuous actions' noise under a ceiling, which is `final_noise` when the share `done` is 1."""


class Categorical(Distribution):
    """For `Discrete`, and for `MultiDiscrete`, whose parts are independent."""

    action_dtype = torch.int64
    _start: Tensor

    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete) -> None:
        super().__init__()
        self._space = space
        self._sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        self.width, self.action_size = sum(self._sizes), len(self._sizes)
        self.register_buffer("_start", torch.tensor(np.asarray(space.start, np.int64)), persistent=False)

    @property
    def noise_shape(self) -> tuple[int, ...]:
        return max(self._sizes), self.action_size

    def draw_noise(self, out: Tensor, generator: torch.Generator) -> None:
        """For the Gumbel-max trick. The clamp keeps the noise finite, so that it never outweighs the mask."""
        out.uniform_(generator=generator).clamp_(min=1e-20).log_().neg_().log_().neg_()

    def sample(self, outputs: Tensor, mask: Tensor, noise: Tensor) -> Tensor:
        return (self._logits(outputs, mask) + noise).argmax(dim=1)

    def log_prob_and_entropy(self, outputs: Tensor, mask: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = self._logits(outputs, mask).log_softmax(dim=1)
        return log_probs.gather(1, choices.unsqueeze(1)).sum(dim=(1, 2)), -(log_probs.exp() * log_probs).sum(dim=(1, 2))

    def greedy(self, outputs: Tensor, mask: Tensor) -> Tensor:
        return self._logits(outputs, mask).argmax(dim=1)

    def to_env(self, choices: np.ndarray) -> np.ndarray:
        return (choices.reshape(len(choices), *(self._space.shape or ())) + self._space.start).astype(self._space.dtype)

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        return super().from_env(actions.astype(np.int64) - self._space.start)

    def to_device_env(self, choices: Tensor) -> Tensor:
        return choices.view(len(choices), *self._start.shape) + self._start

    def _logits(self, outputs: Tensor, mask: Tensor) -> Tensor:
        """[batch, most options, parts]. A part with fewer options is padded with illegal ones."""
        logits = torch.where(mask, outputs, _ILLEGAL)
        if len(self._sizes) == 1:
            return logits.unsqueeze(2)
        most = max(self._sizes)
        parts = [
            nn.functional.pad(part, (0, most - part.shape[1]), value=2 * _ILLEGAL)
            for part in logits.split(self._sizes, 1)
        ]
        return torch.stack(parts, dim=2)


class Bernoulli(Distribution):
    def __init__(self, space: spaces.MultiBinary) -> None:
        super().__init__()
        self._space = space
        self.width = self.action_size = math.prod(space.shape)

    def draw_noise(self, out: Tensor, generator: torch.Generator) -> None:
        out.uniform_(generator=generator)

    def sample(self, outputs: Tensor, mask: Tensor, noise: Tensor) -> Tensor:
        return (noise < outputs.sigmoid()).float()

    def log_prob_and_entropy(self, outputs: Tensor, mask: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        return self._log_prob(outputs, choices), -self._log_prob(outputs, outputs.sigmoid())

    def greedy(self, outputs: Tensor, mask: Tensor) -> Tensor:
        return (outputs > 0).float()

    def to_env(self, choices: np.ndarray) -> np.ndarray:
        return choices.reshape(len(choices), *self._space.shape).astype(self._space.dtype)

    def to_device_env(self, choices: Tensor) -> Tensor:
        return choices.view(len(choices), *self._space.shape)

    @staticmethod
    def _log_prob(logits: Tensor, ones: Tensor) -> Tensor:
        return (ones * logits - nn.functional.softplus(logits)).sum(dim=1)


class Gaussian(Distribution):
    """For `Box`. Where it is bounded, choices from -1 to 1 span the bounds, and actions are clipped to them."""

    _frame: Tensor

    def __init__(self, space: spaces.Box) -> None:
        super().__init__()
        self._space = space
        self.width = self.action_size = math.prod(space.shape)
        self.log_std = nn.Parameter(torch.full((self.width,), math.log(FIRST_NOISE)))
        # Many envs write "unbounded" as the dtype's largest value.
        bounded = (np.abs(space.low.astype(float)) < 1e9) & (np.abs(space.high.astype(float)) < 1e9)
        low, high = np.where(bounded, space.low, -1.0).astype(float), np.where(bounded, space.high, 1.0).astype(float)
        self._centre, self._radius = (high + low) / 2, (high - low) / 2
        frame = np.stack([self._centre, self._radius, space.low, space.high])
        self.register_buffer("_frame", torch.from_numpy(frame).float(), persistent=False)

    def draw_noise(self, out: Tensor, generator: torch.Generator) -> None:
        out.normal_(generator=generator)

    def sample(self, outputs: Tensor, mask: Tensor, noise: Tensor) -> Tensor:
        return outputs.addcmul(noise, self.log_std.exp())

    def log_prob_and_entropy(self, outputs: Tensor, mask: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        entropy = (self.log_std + 0.5 * math.log(2 * math.pi * math.e)).sum()
        return self._log_prob((choices - outputs) / self.log_std.exp()), entropy.expand(len(outputs))

    def greedy(self, outputs: Tensor, mask: Tensor) -> Tensor:
        return outputs

    def to_env(self, choices: np.ndarray) -> np.ndarray:
        space = self._space
        actions = np.clip(
            self._centre + self._radius * choices.reshape(len(choices), *space.shape), space.low, space.high
        )
        return (actions if space.low.dtype.kind == "f" else actions.round()).astype(space.dtype)

    def to_device_env(self, choices: Tensor) -> Tensor:
        centre, radius, low, high = self._frame
        actions = centre.addcmul(radius, choices.view(len(choices), *centre.shape)).clamp(low, high)
        return actions if self._space.low.dtype.kind == "f" else actions.round()

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        actions = actions.clip(self._space.low, self._space.high)  # logs often hold them as they were before clipping
        return super().from_env((actions - self._centre) / np.where(self._radius > 0, self._radius, 1.0))

    def clamp_std(self, final_noise: float, done: float) -> None:
        self.log_std.data.clamp_(max=(1 - done) * math.log(FIRST_NOISE) + done * math.log(final_noise))

    def _log_prob(self, noise: Tensor) -> Tensor:
        return (-0.5 * noise**2 - self.log_std - 0.5 * math.log(2 * math.pi)).sum(dim=1)


def build_distribution(space: Space[Any]) -> Distribution:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return Categorical(space)
    if isinstance(space, spaces.MultiBinary):
        return Bernoulli(space)
    if isinstance(space, spaces.Box):
        return Gaussian(space)
    raise ValueError(
        f"PPO acts in Discrete, MultiDiscrete, MultiBinary and Box spaces, not {space}; use an ActionWrapper"
    )
