"""Action distributions, one for each kind of action space.

A distribution reads `outputs` [batch, width] from the actor. It works with flat actions [batch, action size] that count
from zero, and `to_env` converts them to the action space. `mask` is [batch, mask width], and true where legal.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn
from torch.nn.functional import pad, softplus

from parenv.agents.spaces import ARRAY_SPACES, leaves, nest, unusable_parts
from parenv.batch.rows import mask_width

_ILLEGAL = -1e9
"""The logit of an illegal action. It is finite, so that an illegal action adds 0 and not NaN to the entropy."""
INITIAL_STD = 0.5
"""A Gaussian starts with this standard deviation, following Andrychowicz et al. (2021)."""


class Distribution(nn.Module):
    """A distribution turns an actor's outputs into actions. Each subclass serves one kind of action space."""

    width: int
    action_size: int
    action_dtype = torch.float32

    @property
    def noise_shape(self) -> tuple[int, ...]:
        """The noise for one sample has this shape."""
        return (self.width,)

    def draw_noise(self, out: Tensor, generator: torch.Generator | None) -> None:
        """Fill `out` [..., *noise_shape] with noise for later calls to `sample`."""
        raise NotImplementedError

    def sample(self, outputs: Tensor, mask: Tensor, noise: Tensor) -> Tensor:
        """Sample actions [batch, action size], using `noise` [batch, *noise_shape]."""
        raise NotImplementedError

    def log_prob_and_entropy(self, outputs: Tensor, mask: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log probabilities of `actions`, and the entropies. Both are [batch]."""
        raise NotImplementedError

    def greedy(self, outputs: Tensor, mask: Tensor) -> Tensor:
        """Return the most likely actions [batch, action size]."""
        raise NotImplementedError

    def to_env(self, actions: np.ndarray) -> Any:
        """Convert flat actions to a batch [batch, *shape] in the action space."""
        raise NotImplementedError

    def blank_actions(self, count: int) -> Any:
        """Return a batch of actions in the action space, for rows whose actions the envs ignore."""
        return self.to_env(np.zeros((count, self.action_size), np.int64))

    def to_device_env(self, actions: Tensor) -> Any:
        """Do as `to_env` does, but stay on the device. The result may have any dtype."""
        raise NotImplementedError

    def from_env(self, actions: Any) -> np.ndarray:
        """Convert a batch in the action space to flat actions. This is the inverse of `to_env`."""
        return actions.reshape(len(actions), -1)

    def clamp_std(self, final_noise: float, fraction_done: float, initial_noise: float = INITIAL_STD) -> None:
        """Cap the standard deviation of continuous actions. The cap reaches `final_noise` when training ends."""


class Categorical(Distribution):
    """`Categorical` is the distribution for `Discrete`, and for `MultiDiscrete`, whose parts are independent."""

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

    def draw_noise(self, out: Tensor, generator: torch.Generator | None) -> None:
        """Draw noise for the Gumbel-max trick. The clamp keeps it finite, so that it never outweighs the mask."""
        out.uniform_(generator=generator).clamp_(min=1e-20).log_().neg_().log_().neg_()

    def sample(self, outputs: Tensor, mask: Tensor, noise: Tensor) -> Tensor:
        return (self._logits(outputs, mask) + noise).argmax(dim=1)

    def log_prob_and_entropy(self, outputs: Tensor, mask: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = self._logits(outputs, mask).log_softmax(dim=1)
        return log_probs.gather(1, actions.unsqueeze(1)).sum(dim=(1, 2)), -(log_probs.exp() * log_probs).sum(dim=(1, 2))

    def greedy(self, outputs: Tensor, mask: Tensor) -> Tensor:
        return self._logits(outputs, mask).argmax(dim=1)

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        return (actions.reshape(len(actions), *(self._space.shape or ())) + self._space.start).astype(self._space.dtype)

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        return super().from_env(actions.astype(np.int64) - self._space.start)

    def to_device_env(self, actions: Tensor) -> Tensor:
        return actions.reshape(actions.shape[0], *self._start.shape) + self._start

    def _logits(self, outputs: Tensor, mask: Tensor) -> Tensor:
        """Return masked logits [batch, most options, parts]. A part with fewer options is padded with illegal ones."""
        logits = torch.where(mask, outputs, _ILLEGAL)
        if len(self._sizes) == 1:
            return logits.unsqueeze(2)
        most = max(self._sizes)
        parts = logits.split(self._sizes, dim=1)
        return torch.stack([pad(part, (0, most - part.shape[1]), value=2 * _ILLEGAL) for part in parts], dim=2)


class Bernoulli(Distribution):
    """`Bernoulli` is the distribution for `MultiBinary`, whose bits are independent."""

    def __init__(self, space: spaces.MultiBinary) -> None:
        super().__init__()
        self._space = space
        self.width = self.action_size = math.prod(space.shape)

    def draw_noise(self, out: Tensor, generator: torch.Generator | None) -> None:
        out.uniform_(generator=generator)

    def sample(self, outputs: Tensor, mask: Tensor, noise: Tensor) -> Tensor:
        return (noise < outputs.sigmoid()).float()

    def log_prob_and_entropy(self, outputs: Tensor, mask: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        return self._log_prob(outputs, actions), -self._log_prob(outputs, outputs.sigmoid())

    def greedy(self, outputs: Tensor, mask: Tensor) -> Tensor:
        return (outputs > 0).float()

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        return actions.reshape(len(actions), *self._space.shape).astype(self._space.dtype)

    def to_device_env(self, actions: Tensor) -> Tensor:
        return actions.reshape(actions.shape[0], *self._space.shape)

    @staticmethod
    def _log_prob(logits: Tensor, ones: Tensor) -> Tensor:
        return (ones * logits - softplus(logits)).sum(dim=1)


class Gaussian(Distribution):
    """This is the distribution for `Box`. Where it is bounded, -1 to 1 spans the bounds, and actions are clipped."""

    _bounds: Tensor

    def __init__(self, space: spaces.Box) -> None:
        super().__init__()
        self._space = space
        self.width = self.action_size = math.prod(space.shape)
        self.log_std = nn.Parameter(torch.full((self.width,), math.log(INITIAL_STD)))
        # Many envs write "unbounded" as the dtype's largest value.
        bounded = (np.abs(space.low.astype(float)) < 1e9) & (np.abs(space.high.astype(float)) < 1e9)
        low, high = np.where(bounded, space.low, -1.0).astype(float), np.where(bounded, space.high, 1.0).astype(float)
        self._centre, self._radius = (high + low) / 2, (high - low) / 2
        bounds = np.stack([self._centre, self._radius, space.low, space.high])
        self.register_buffer("_bounds", torch.from_numpy(bounds).float(), persistent=False)

    def draw_noise(self, out: Tensor, generator: torch.Generator | None) -> None:
        out.normal_(generator=generator)

    def sample(self, outputs: Tensor, mask: Tensor, noise: Tensor) -> Tensor:
        return outputs.addcmul(noise, self.log_std.exp())

    def log_prob_and_entropy(self, outputs: Tensor, mask: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        entropy = (self.log_std + 0.5 * math.log(2 * math.pi * math.e)).sum()
        return self._log_prob((actions - outputs) / self.log_std.exp()), entropy.expand(len(outputs))

    def greedy(self, outputs: Tensor, mask: Tensor) -> Tensor:
        return outputs

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        space = self._space
        actions = self._centre + self._radius * actions.reshape(len(actions), *space.shape)
        actions = actions.clip(space.low, space.high)
        return (actions if space.low.dtype.kind == "f" else actions.round()).astype(space.dtype)

    def to_device_env(self, actions: Tensor) -> Tensor:
        centre, radius, low, high = self._bounds
        actions = centre.addcmul(radius, actions.reshape(actions.shape[0], *centre.shape)).clamp(low, high)
        return actions if self._space.low.dtype.kind == "f" else actions.round()

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        actions = actions.clip(self._space.low, self._space.high)  # Logs often hold unclipped actions.
        return super().from_env((actions - self._centre) / np.where(self._radius > 0, self._radius, 1.0))

    def clamp_std(self, final_noise: float, fraction_done: float, initial_noise: float = INITIAL_STD) -> None:
        max_log_std = (1 - fraction_done) * math.log(initial_noise) + fraction_done * math.log(final_noise)
        self.log_std.data.clamp_(max=max_log_std)

    def _log_prob(self, noise: Tensor) -> Tensor:
        return (-0.5 * noise**2 - self.log_std - 0.5 * math.log(2 * math.pi)).sum(dim=1)


class Composite(Distribution):
    """`Composite` is the distribution for `Tuple` and `Dict`, however they are nested. Their parts are independent.

    The outputs, masks, noise and actions are those of the parts, joined end to end.
    """

    def __init__(self, space: spaces.Tuple | spaces.Dict) -> None:
        super().__init__()
        self._space = space
        self._parts = [build_distribution(leaf) for leaf, _ in leaves(space)]
        self.parts = nn.ModuleList(self._parts)
        self._widths = [part.width for part in self._parts]
        self._mask_widths = [mask_width(leaf) for leaf, _ in leaves(space)]
        self._action_sizes = [part.action_size for part in self._parts]
        self._noise_sizes = [math.prod(part.noise_shape) for part in self._parts]
        self.width, self.action_size = sum(self._widths), sum(self._action_sizes)

    @property
    def noise_shape(self) -> tuple[int, ...]:
        return (sum(self._noise_sizes),)

    def draw_noise(self, out: Tensor, generator: torch.Generator | None) -> None:
        for part, noise in zip(self._parts, out.split(self._noise_sizes, dim=-1), strict=True):
            part.draw_noise(noise, generator)

    def sample(self, outputs: Tensor, mask: Tensor, noise: Tensor) -> Tensor:
        pairs = zip(self._split(outputs, mask), noise.split(self._noise_sizes, dim=1), strict=True)
        actions = [part.sample(own, legal, each.unflatten(1, part.noise_shape)) for (part, own, legal), each in pairs]
        return torch.cat([action.float() for action in actions], dim=1)

    def log_prob_and_entropy(self, outputs: Tensor, mask: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        pairs = zip(self._split(outputs, mask), actions.split(self._action_sizes, dim=1), strict=True)
        terms = [
            part.log_prob_and_entropy(own, legal, each.to(part.action_dtype)) for (part, own, legal), each in pairs
        ]
        log_probs, entropies = zip(*terms, strict=True)
        return torch.stack(log_probs).sum(dim=0), torch.stack(entropies).sum(dim=0)

    def greedy(self, outputs: Tensor, mask: Tensor) -> Tensor:
        return torch.cat([part.greedy(own, legal).float() for part, own, legal in self._split(outputs, mask)], dim=1)

    def to_env(self, actions: np.ndarray) -> Any:
        pairs = zip(self._parts, np.split(actions, np.cumsum(self._action_sizes)[:-1], axis=1), strict=True)
        return nest(self._space, (part.to_env(each) for part, each in pairs))

    def to_device_env(self, actions: Tensor) -> Any:
        pairs = zip(self._parts, actions.split(self._action_sizes, dim=1), strict=True)
        return nest(self._space, (part.to_device_env(each.to(part.action_dtype)) for part, each in pairs))

    def from_env(self, actions: Any) -> np.ndarray:
        pairs = zip(self._parts, leaves(self._space, actions), strict=True)
        return np.hstack([part.from_env(each) for part, (_, each) in pairs])

    def clamp_std(self, final_noise: float, fraction_done: float, initial_noise: float = INITIAL_STD) -> None:
        for part in self._parts:
            part.clamp_std(final_noise, fraction_done, initial_noise)

    def _split(self, outputs: Tensor, mask: Tensor) -> Iterator[tuple[Distribution, Tensor, Tensor]]:
        return zip(self._parts, outputs.split(self._widths, dim=1), mask.split(self._mask_widths, dim=1), strict=True)


def build_distribution(space: Space[Any]) -> Distribution:
    """Return the distribution for an action space, or raise `ValueError` if there is none."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return Categorical(space)
    if isinstance(space, spaces.MultiBinary):
        return Bernoulli(space)
    if isinstance(space, spaces.Box):
        return Gaussian(space)
    if isinstance(space, spaces.Tuple | spaces.Dict) and not unusable_parts(space) and list(leaves(space)):
        return Composite(space)
    kinds = ", ".join(kind.__name__ for kind in ARRAY_SPACES)
    raise ValueError(f"PPO acts in {kinds} spaces, and Tuples and Dicts of them, not {space}; use an ActionWrapper")
