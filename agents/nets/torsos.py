"""Torsos: networks from encoded observations, a list of [batch, ...], to features [batch, width]."""

import contextlib
import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from gymnasium import Space
from torch import Tensor, nn
from torch.nn import functional

from parenv.agents.config import AgentConfig
from parenv.agents.nets.encoders import Encoder, VectorWithSet
from parenv.agents.spaces import is_image, leaves, nest
from parenv.limits import check_fits

Network = nn.Module | Callable[[Space], nn.Module]
"""The user's own torso, or a function that makes one from the space of its inputs."""

ATARI_SIDE = 36
"""The smallest image that the three strided convolutions of Mnih et al. (2015) fit."""
MAX_TOKENS = 512
SET_FEATURES = 32


class NetworkInputError(ValueError):
    """The user's network cannot take the encoded observations."""


def build_torso(encoder: Encoder, config: AgentConfig, network: Network | None) -> tuple[nn.Module, int]:
    """Return a torso, and the width of its features. It is the user's `network`, or else a built-in one."""
    if config.net == "afterstates":
        raise ValueError("net='afterstates' is a whole model for PPO or C51, and not a torso; use 'auto' here")
    if network is None:
        return _built_in(encoder, encoder.example(), config), config.hidden[-1]
    space = encoder.encoded_space()
    try:
        return _users_torso(encoder, network, space)
    except Exception:
        # A function may be written for the env's own space, and work out the encoded size by itself.
        if not isinstance(network, nn.Module) and space != encoder.space:
            with contextlib.suppress(Exception):
                return _users_torso(encoder, network, encoder.space)
        raise


def _users_torso(encoder: Encoder, network: Network, space: Space) -> tuple[nn.Module, int]:
    torso = _Custom(encoder.space, network if isinstance(network, nn.Module) else network(space)).cpu()
    try:
        with torch.no_grad():
            found = torso.eval()(encoder.example())
    except RuntimeError as error:
        hint = "pass a function that sizes it from the space that it is given"
        raise NetworkInputError(f"your network cannot take a batch from {space} ({error}); {hint}") from error
    if not isinstance(found, Tensor) or found.ndim != 2:
        raise ValueError("your network must return one tensor of features, [batch, width]; parenv adds the heads")
    return torso, found.shape[1]


def is_mlp(torso: object) -> bool:
    """Tell whether a torso is the built-in one, with only fully connected layers."""
    if type(torso) is not Torso or not all(type(branch) is nn.Identity for branch in torso.branches):
        return False
    layers = [type(layer) for layer in torso.mlp]
    return any(layers == [nn.Linear, activation] * (len(layers) // 2) for activation in (nn.Tanh, nn.ReLU))


def features(torso: nn.Module, encoded: Sequence[Tensor], in_bfloat16: bool) -> Tensor:
    """Return a torso's features [batch, width], always in float32.

    Values and log probabilities need more than bfloat16's three digits.
    """
    if not in_bfloat16:
        return torso(encoded)
    with torch.autocast(encoded[0].device.type, torch.bfloat16, cache_enabled=False):  # A graph cannot hold the cache.
        return torso(encoded).float()


def joined(parts: Sequence[Tensor]) -> Tensor:
    """Flatten each part, and concatenate them into [batch, total size]."""
    flat = [part if part.ndim == 2 else part.reshape(part.shape[0], -1) for part in parts]
    return flat[0] if len(flat) == 1 else torch.cat(flat, dim=1)


def linear(inputs: int, outputs: int, gain: float = math.sqrt(2)) -> nn.Linear:
    """Return a linear layer with orthogonal weights and zero biases."""
    hint = "use narrower hidden layers, or smaller observations or actions"
    check_fits(16 * inputs * outputs, f"training a layer from {inputs:,} inputs to {outputs:,} outputs", hint)
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


class Torso(nn.Module):
    """The built-in torso passes each leaf through its own branch, and then all of them through an MLP."""

    def __init__(self, branches: Sequence[nn.Module], example: Sequence[Tensor], config: AgentConfig) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)
        activation = nn.Tanh if config.activation == "tanh" else nn.ReLU
        widths = pairwise((self._joined(example).shape[1], *config.hidden))
        self.mlp = nn.Sequential(*(layer for pair in widths for layer in (linear(*pair), activation())))

    def forward(self, encoded: Sequence[Tensor]) -> Tensor:
        """Return the features [batch, width] of the encoded leaves."""
        return self.mlp(self._joined(encoded))

    def _joined(self, encoded: Sequence[Tensor]) -> Tensor:
        return joined([branch(leaf) for branch, leaf in zip(self.branches, encoded, strict=True)])


class _Grid(nn.Module):
    """`_Grid` rearranges a board or an image into [batch, channels, height, width]."""

    def __init__(self, channels_last: bool) -> None:
        super().__init__()
        self.channels_last = channels_last

    def forward(self, leaf: Tensor) -> Tensor:
        if leaf.ndim == 3:
            return leaf.unsqueeze(1)
        # Convolutions are faster when each pixel's channels are together in memory.
        return (leaf if self.channels_last else leaf.permute(0, 2, 3, 1).contiguous()).permute(0, 3, 1, 2)


class _TransformerBlock(nn.TransformerEncoderLayer):
    """This is torch's pre-norm layer without its attention's copies, which take a third of the time on a 4x4 board."""

    def __init__(self, width: int) -> None:
        super().__init__(width, 2, 2 * width, 0.0, batch_first=True, norm_first=True)

    def forward(self, tokens: Tensor) -> Tensor:  # type: ignore[override]
        attention = self.self_attn
        projected = functional.linear(self.norm1(tokens), attention.in_proj_weight, attention.in_proj_bias)
        query, key, value = (x.unflatten(2, (attention.num_heads, -1)).transpose(1, 2) for x in projected.chunk(3, 2))
        attended = functional.scaled_dot_product_attention(query, key, value)
        tokens = tokens + attention.out_proj(attended.transpose(1, 2).flatten(2))
        return tokens + self.linear2(self.linear1(self.norm2(tokens)).relu())


class _CellTransformer(nn.Module):
    """`_CellTransformer` applies attention over a grid's cells, each of which is a token."""

    def __init__(self, channels: int, cells: int, layers: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Linear(channels, width)
        self.positions = nn.Parameter(0.1 * torch.randn(cells, width))
        self.blocks = nn.Sequential(*(_TransformerBlock(width) for _ in range(layers)))

    def forward(self, grid: Tensor) -> Tensor:
        return self.blocks(self.embed(grid.flatten(2).transpose(1, 2)) + self.positions)


class _SetEncoder(nn.Module):
    """`_SetEncoder` replaces the set at the end of a vector with the largest of each of its members' features."""

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.count, self.width = count, width
        self.member = nn.Sequential(linear(width, SET_FEATURES), nn.ReLU(), linear(SET_FEATURES, SET_FEATURES))

    def forward(self, leaf: Tensor) -> Tensor:
        start = leaf.shape[1] - self.count * self.width
        members = leaf[:, start:].unflatten(1, (self.count, self.width))
        return torch.cat([leaf[:, :start], self.member(members).max(dim=1).values], dim=1)


class _Custom(nn.Module):
    """This gives the user's module its input in the form of the space: a tensor, or a dictionary or tuple of them."""

    def __init__(self, space: Space, module: nn.Module) -> None:
        super().__init__()
        self.space = space
        self.module = module

    def forward(self, encoded: Sequence[Tensor]) -> Tensor:
        return self.module(nest(self.space, iter(encoded)))


def _built_in(encoder: Encoder, example: Sequence[Tensor], config: AgentConfig) -> nn.Module:
    branches: list[nn.Module] = []
    for (leaf, _), part, encoded in zip(leaves(encoder.space), encoder.parts, example, strict=True):
        if isinstance(part, VectorWithSet):
            branches.append(_SetEncoder(part.count, part.width))
            continue
        shape = leaf.shape or ()
        is_grid = len(shape) >= 2 and encoded.ndim <= 4
        if not is_grid or config.net == "mlp" or (config.net == "auto" and not is_image(leaf)):
            branches.append(nn.Identity())
            continue
        grid = _Grid(channels_last=len(shape) == 2 or shape[-1] <= shape[0])
        _, channels, height, width = grid(encoded).shape
        if config.net != "transformer":
            branches.append(nn.Sequential(grid, _convolutions(channels, min(height, width), config)))
        elif height * width <= MAX_TOKENS:
            branches.append(nn.Sequential(grid, _CellTransformer(channels, height * width, *config.transformer_shape)))
        else:
            raise ValueError(f"net='transformer' is for boards of up to {MAX_TOKENS} cells; use 'cnn' for {shape}")
    if config.net in ("cnn", "transformer") and all(isinstance(branch, nn.Identity) for branch in branches):
        problem = f"net={config.net!r} needs a board or an image, but observations are {encoder.space}"
        raise ValueError(f"{problem}; use 'mlp'")
    return Torso(branches, example, config)


def _convolutions(channels: int, side: int, config: AgentConfig) -> nn.Module:
    if side >= ATARI_SIDE and config.convolutions == "small":
        layers = [nn.Conv2d(channels, 16, 8, 4), nn.Conv2d(16, 32, 4, 2)]
    elif side >= ATARI_SIDE:
        layers = [nn.Conv2d(channels, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3)]
    else:
        stride = 2 if side >= 16 else 1
        layers = [nn.Conv2d(channels, 32, 3, stride, padding=1), nn.Conv2d(32, 32, 3, stride, padding=1)]
    return nn.Sequential(*(module for layer in layers for module in (layer, nn.ReLU())))
