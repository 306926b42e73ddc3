"""A compiled game whose worlds live on a GPU, as a vector env that takes and gives torch tensors."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from gymnasium import Space, spaces
from gymnasium.error import ClosedEnvironmentError, ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from parenv.arguments import Seed, seeds_by_world, split_reset_options
from parenv.batch.protocol import RESET, SKIP
from parenv.batch.rows import mask_width
from parenv.batch.spec import SOLE_GROUP
from parenv.envs.jit.batch import Portable, PortableGame
from parenv.envs.jit.cuda import binding
from parenv.selection import Group


class CudaVecEnv(VectorEnv):
    """What `make_vec(..., device="cuda")` gives. `step` queues its work on torch's stream, and never waits for it.

    The game's own arrays stay on the host as a mirror, which is brought up to date only to draw or save the worlds.
    """

    num_workers = 1

    def __init__(self, game: PortableGame, device: torch.device, copy: bool = True) -> None:
        spec, self.num_worlds = game.specs[0], len(game.specs)
        (group,), count = spec.groups, self.num_worlds * spec.num_seats
        self.device, self.copy, self.num_envs, self.multi_agent = device, copy, count, spec.multi_agent
        self.single_observation_space, self.single_action_space = group.observation_space, group.action_space
        self.action_space = batch_space(group.action_space, count)
        self.groups = {SOLE_GROUP: Group(SOLE_GROUP, np.arange(count), group.observation_space, group.action_space)}
        self.metadata = {**spec.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}
        self.render_mode, self._game, self._started = spec.render_mode, game, False
        self._state = game.state or {}

        self._mirrors: list[tuple[np.ndarray, Tensor]] = []
        """Each of the kernel's arrays as bytes, on the host and on the device."""
        orders, actions = (
            np.full(self.num_worlds, SKIP, np.int8),
            np.zeros(self.action_space.shape or (), group.action_space.dtype),
        )
        outcomes = np.zeros(count), np.zeros(count, bool), np.zeros(count, bool)
        self._port: Portable = game.portable(orders, actions, outcomes)
        self._run_phases = binding.launcher(self._port.phases, self._bound(self._port.arguments), device)
        self._orders, self._actions = self._view(orders), self._view(actions)
        self._rewards, self._terminated, self._truncated = map(self._view, outcomes)
        self._observations = _each(self._view, self._port.observations)
        self._infos = {key: self._view(array) for key, array in self._port.infos.items()}
        self._final_infos = {key: self._view(array) for key, array in self._port.final_infos.items()}
        self._over, self._all = (torch.full((count,), value, device=device) for value in (False, True))
        self._active: Tensor | None
        self._active, self._ended = (
            [*map(self._view, self._port.turnover)] if self._port.turnover else (None, self._over)
        )
        """By row, where that is not simply the worlds that go on; and by world."""
        self._refusal = torch.zeros((), dtype=torch.bool, device=device)
        self._refusal_seen = torch.zeros((), dtype=torch.bool, pin_memory=device.type == "cuda")

    @cached_property
    def observation_space(self) -> Space:  # type: ignore[override]
        return batch_space(self.single_observation_space, self.num_envs)

    @property
    def active(self) -> Tensor:
        """[rows]: whose next action will be used."""
        return ~self._over if self._active is None else self._active.clone()

    def reset(self, *, seed: Seed = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Reset every world, or those in `options["reset_mask"]`. It waits for the device."""
        self._check_open()
        chosen, _ = split_reset_options(options, self.num_worlds)
        if not chosen.all():
            self._check_playing()
        seeds = seeds_by_world(seed, self.num_worlds)
        if own := {world: each for world, each in enumerate(seeds) if each is not None and chosen[world]}:
            self._download()
            self._port.streams.seed(own)
            self._upload()
        self._orders.copy_(torch.from_numpy(np.where(chosen, RESET, SKIP)))
        self._launch()
        self._refusal_seen.copy_(self._refusal.zero_())
        self._started = True
        observations, *_, info = self._results(self.copy)
        return observations, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """An action that is NaN or outside a `Discrete` stops all worlds, with NaN rewards, until a call raises."""
        self._check_playing()
        actions, space = torch.as_tensor(actions, device=self.device).detach(), self.single_action_space
        discrete = isinstance(space, spaces.Discrete)
        if actions.shape != self._actions.shape or (discrete and actions.is_floating_point()):
            given = f"shape {tuple(actions.shape)} and {actions.dtype}"
            raise ValueError(f"got actions of {given}, but they must be {self.num_envs} of {space}")
        self._orders.copy_(self._ended)
        if isinstance(space, spaces.Discrete):
            wrong = (actions < int(space.start)) | (actions >= int(space.start + space.n))
        else:
            wrong = ~actions.isfinite().reshape(self.num_envs, -1).all(dim=1)
        self._refusal |= (wrong & self.active).any()
        self._orders.masked_fill_(self._refusal, SKIP)
        self._rewards.masked_fill_(self._refusal, torch.nan)
        self._refusal_seen.copy_(self._refusal, non_blocking=True)
        self._actions.copy_(actions)
        self._launch()
        self._check_playing()
        return self._results(self.copy)

    def render(self) -> tuple[Any, ...]:
        self._download()
        return tuple(world.render() for world in self._game.envs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # `parenv.batch.protocol.DeviceVectorEnv`, for the agents

    def advance(self, actions: Tensor) -> None:
        self._actions.copy_(actions)
        self._orders.copy_(self._ended)
        self._launch()

    def latest(self) -> tuple[Any, Tensor, Tensor, Tensor, dict[str, Any]]:
        return self._results(False)

    def snapshot(self) -> dict[str, np.ndarray]:
        self._download()
        return {name: array.copy() for name, array in self._state.items()} | {"ended": self._ended.cpu().numpy().copy()}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._download()
        for name, array in self._state.items():
            array[...] = arrays[name]
        self._upload()
        self._ended.copy_(torch.from_numpy(arrays["ended"]))
        self._terminated.copy_(self._over)

    def _launch(self) -> None:
        self._run_phases()
        torch.logical_or(self._terminated, self._truncated, out=self._over)

    def _results(self, copy: bool) -> tuple[Any, Tensor, Tensor, Tensor, dict[str, Any]]:
        info: dict[str, Any] = {}
        columns = [(self._infos, self._all), (self._final_infos, self._over)]
        if self._active is not None:
            seated, own = self._active | self._over, {"active": self._active}
            if width := mask_width(self.single_action_space):
                own["action_mask"] = self._all.unsqueeze(1).expand(-1, width)
            values = {key: value.masked_fill(~seated, 0) for key, value in self._infos.items()} if copy else self._infos
            columns = [(values, seated), (own, self._all)]
        for values, given in columns:
            for key, value in values.items():
                info |= {key: value, f"_{key}": given}
        results = self._observations, self._rewards, self._terminated, self._truncated, info
        return _each(Tensor.clone if copy else lambda tensor: tensor, results)

    def _check_open(self) -> None:
        if self.closed:
            raise ClosedEnvironmentError(f"this {type(self).__name__} has been closed")

    def _check_playing(self) -> None:
        self._check_open()
        if not self._started:
            raise ResetNeeded("call reset(), with no reset_mask, before the first step")
        if self._refusal_seen:
            self._started = False
            raise ValueError(
                f"this step or an earlier one got an action outside {self.single_action_space}, and no world has moved "
                "since; call reset(). On the CPU, the error comes at once and names the env"
            )

    def _bound(self, argument: Any) -> Any:
        if isinstance(argument, tuple):
            return getattr(argument, "_make", tuple)(map(self._bound, argument))
        if not isinstance(argument, np.ndarray):
            return argument
        host = argument.reshape(-1).view(np.uint8)
        self._mirrors.append((host, memory := torch.from_numpy(host).to(self.device, copy=True)))
        return binding.as_array(memory, argument)

    def _view(self, array: np.ndarray) -> Tensor:
        """The tensor for one of the kernel's arrays, or for any view of one."""
        host, memory = next(pair for pair in self._mirrors if np.may_share_memory(pair[0], array))
        start, *strides = (step // array.itemsize for step in (array.ctypes.data - host.ctypes.data, *array.strides))
        return memory.view(torch.from_numpy(np.zeros(0, array.dtype)).dtype).as_strided(array.shape, strides, start)

    def _download(self) -> None:
        for host, memory in self._mirrors:
            torch.from_numpy(host).copy_(memory)

    def _upload(self) -> None:
        for host, memory in self._mirrors:
            memory.copy_(torch.from_numpy(host))


def _each(function: Any, value: Any) -> Any:
    """Through dictionaries and tuples."""
    if isinstance(value, dict):
        return {key: _each(function, item) for key, item in value.items()}
    return tuple(_each(function, item) for item in value) if isinstance(value, tuple) else function(value)
