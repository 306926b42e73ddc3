"""A compiled game whose worlds live on a GPU, as a vector env that takes and returns torch tensors."""

from collections.abc import Callable, Mapping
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
from parenv.batch.spec import SINGLE_GROUP
from parenv.envs.jit.batch import CompiledBatch
from parenv.envs.jit.cuda import binding
from parenv.selection import Group


class CudaVecEnv(VectorEnv):
    """The `DeviceVectorEnv` that `make_vec(..., device="cuda")` returns.

    `step` queues its work on torch's stream, and never waits for it. The game's own arrays stay on the host as a
    mirror, which is brought up to date only to seed, draw or save the worlds.
    """

    num_workers = 1

    def __init__(self, game: CompiledBatch, device: torch.device, copy: bool = True) -> None:
        spec, (group,) = game.spec, game.spec.groups
        self.device = device
        self.copy = copy
        self.num_worlds = len(game.specs)
        self.num_envs = count = self.num_worlds * spec.num_slots
        self.multi_agent, self.render_mode = spec.multi_agent, spec.render_mode
        self.single_observation_space, self.single_action_space = group.observation_space, group.action_space
        self.action_space = batch_space(group.action_space, count)
        self.groups = {SINGLE_GROUP: Group(SINGLE_GROUP, np.arange(count), group.observation_space, group.action_space)}
        self.metadata = {**spec.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}
        self._game = game
        self._started = False

        self._mirrors: list[tuple[np.ndarray, Tensor]] = []
        """Each of the kernel's arrays as bytes, on the host and on the device."""
        orders = np.full(self.num_worlds, SKIP, np.int8)
        actions = np.zeros(self.action_space.shape or (), group.action_space.dtype)
        step = game.portable(actions)
        arguments = _tree_map(self._mirror, (orders, step.actions, step.params, step.state, step.out))
        self._run_phases = binding.launcher(step.phases, arguments, device)
        self._orders, self._actions, self._observations = _tree_map(self._view, (orders, actions, step.observations))
        _, self._rewards, self._terminated, self._truncated, self._active, ended = map(self._view, step.out)
        self._infos, self._final_infos = _tree_map(self._view, (game.infos(), game.final_infos()))
        self._done, self._all = (torch.full((count,), value, device=device) for value in (False, True))
        self._ended = ended if self.multi_agent else self._done
        self._invalid = torch.zeros((), dtype=torch.bool, device=device)
        """Whether an action has been invalid since the last reset. The host's copy lags behind."""
        self._invalid_on_host = torch.zeros((), dtype=torch.bool, pin_memory=device.type == "cuda")

    @cached_property
    def observation_space(self) -> Space:  # type: ignore[override]
        """The batched space. It is made on first use, since its bounds are as large as the observations."""
        return batch_space(self.single_observation_space, self.num_envs)

    @property
    def active(self) -> Tensor:
        """A mask [rows] of the rows whose next action will be used."""
        return self._active.clone() if self.multi_agent else ~self._done

    def reset(self, *, seed: Seed = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Reset every world, or those in `options["reset_mask"]`. This waits for the device."""
        self._check_open()
        mask, _ = split_reset_options(options, self.num_worlds)
        if not mask.all():
            self._check_running()
        given = enumerate(seeds_by_world(seed, self.num_worlds))
        if seeds := {world: each for world, each in given if each is not None and mask[world]}:
            self._download()
            self._game.seed(seeds)
            self._upload()
        self._orders.copy_(torch.from_numpy(np.where(mask, RESET, SKIP)))
        self._launch()
        self._invalid_on_host.copy_(self._invalid.zero_())
        self._started = True
        observations, *_, info = self._results(self.copy)
        return observations, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Queue a step, and return the tensors that it will fill.

        An action that is NaN or outside a `Discrete` space stops all worlds and makes the rewards NaN. This call or a
        later one then raises `ValueError`.
        """
        self._check_running()
        space = self.single_action_space
        actions = torch.as_tensor(actions, device=self.device).detach()
        if actions.shape != self._actions.shape or (isinstance(space, spaces.Discrete) and actions.is_floating_point()):
            given = f"shape {tuple(actions.shape)} and {actions.dtype}"
            raise ValueError(f"got actions of {given}, but they must be {self.num_envs} of {space}")
        self._orders.copy_(self._ended)
        if isinstance(space, spaces.Discrete):
            invalid = (actions < int(space.start)) | (actions >= int(space.start + space.n))
        else:
            invalid = ~actions.isfinite().reshape(self.num_envs, -1).all(dim=1)
        self._invalid |= (invalid & self.active).any()
        self._orders.masked_fill_(self._invalid, SKIP)
        self._rewards.masked_fill_(self._invalid, torch.nan)
        self._invalid_on_host.copy_(self._invalid, non_blocking=True)
        self._actions.copy_(actions)
        self._launch()
        self._check_running()
        return self._results(self.copy)

    def render(self) -> tuple[Any, ...]:
        """Copy the worlds to the host, and draw each."""
        self._download()
        return tuple(map(self._game.render, range(self.num_worlds)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def advance(self, actions: Tensor) -> None:
        """Queue a step, without checking the actions."""
        self._actions.copy_(actions)
        self._orders.copy_(self._ended)
        self._launch()

    def latest(self) -> tuple[Any, Tensor, Tensor, Tensor, dict[str, Any]]:
        """Return the last step's results, as the tensors that the next step will overwrite."""
        return self._results(False)

    def snapshot(self) -> dict[str, np.ndarray]:
        """Copy the worlds' state, as the same arrays that the game gives on the CPU."""
        self._download()
        return _tree_map(np.ndarray.copy, self._game.state | {"ended": self._ended.cpu().numpy()})

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Put the worlds back in the state of a snapshot."""
        self._download()
        for name, array in self._game.state.items():
            array[...] = arrays[name]
        self._upload()
        self._ended.copy_(torch.from_numpy(arrays["ended"]))
        self._terminated.copy_(self._done)

    def _launch(self) -> None:
        self._run_phases()
        torch.logical_or(self._terminated, self._truncated, out=self._done)

    def _results(self, copy: bool) -> tuple[Any, Tensor, Tensor, Tensor, dict[str, Any]]:
        columns = [(self._infos, self._all), (self._final_infos, self._done)]
        if self.multi_agent:
            occupied = self._active | self._done
            masks = {"active": self._active}
            if width := mask_width(self.single_action_space):
                masks["action_mask"] = self._all.unsqueeze(1).expand(-1, width)
            infos = _tree_map(lambda value: value.masked_fill(~occupied, 0), self._infos) if copy else self._infos
            columns = [(infos, occupied), (masks, self._all)]
        info: dict[str, Any] = {}
        for values, present in columns:
            for key, value in values.items():
                info |= {key: value, f"_{key}": present}
        results = self._observations, self._rewards, self._terminated, self._truncated, info
        return _tree_map(Tensor.clone if copy else lambda tensor: tensor, results)

    def _check_open(self) -> None:
        if self.closed:
            raise ClosedEnvironmentError(f"this {type(self).__name__} has been closed")

    def _check_running(self) -> None:
        self._check_open()
        if not self._started:
            raise ResetNeeded("call reset(), with no reset_mask, before the first step")
        if self._invalid_on_host:
            self._started = False
            raise ValueError(
                f"this step or an earlier one got an action outside {self.single_action_space}, and no world has moved "
                "since; call reset(). On the CPU, the error comes at once and names the env"
            )

    def _mirror(self, argument: Any) -> Any:
        """Copy an array to the device, and return it in the form that a kernel takes. A number is returned as it is."""
        if not isinstance(argument, np.ndarray):
            return argument
        host = argument.reshape(-1).view(np.uint8)
        self._mirrors.append((host, memory := torch.from_numpy(host).to(self.device, copy=True)))
        return binding.as_array(memory, argument)

    def _view(self, array: np.ndarray) -> Tensor:
        """Return the tensor for one of the kernel's arrays, or for any view of one."""
        host, memory = next(pair for pair in self._mirrors if np.may_share_memory(pair[0], array))
        start, *strides = (step // array.itemsize for step in (array.ctypes.data - host.ctypes.data, *array.strides))
        return memory.view(torch.from_numpy(np.zeros(0, array.dtype)).dtype).as_strided(array.shape, strides, start)

    def _download(self) -> None:
        for host, memory in self._mirrors:
            torch.from_numpy(host).copy_(memory)

    def _upload(self) -> None:
        for host, memory in self._mirrors:
            memory.copy_(torch.from_numpy(host))


def _tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply a function to each leaf of nested dictionaries, tuples and named tuples."""
    if isinstance(tree, dict):
        return {key: _tree_map(function, item) for key, item in tree.items()}
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)(_tree_map(function, item) for item in tree)
    return function(tree)
