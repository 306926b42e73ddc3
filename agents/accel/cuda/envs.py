"""Stepping envs that are on the training device, with their episode statistics kept there too."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from parenv.agents.data.episode_stats import VECTOR_INFO_KEYS, EpisodeStats, FinishedEpisodes
from parenv.agents.spaces import leaves, stored_torch_dtype
from parenv.batch.rows import mask_width


class DeviceStepper:
    """This steps envs on the device, and keeps the statistics of up to `steps` steps there until `finish`."""

    def __init__(self, envs: Any, device: torch.device, steps: int, stats: EpisodeStats) -> None:
        if torch.empty(0, device=device).device != envs.device:
            raise ValueError(f"the envs are on {envs.device} and the agent on {device}; give both the same device=")
        self._envs = envs
        self._stats = stats
        self._width = mask_width(envs.single_action_space)
        info = envs.latest()[4]
        scalars = (key for key, values in info.items() if f"_{key}" in info and values.ndim == 1)
        self._names = [key for key in scalars if key not in VECTOR_INFO_KEYS]
        count = envs.num_envs
        self._running = torch.zeros((2, count), dtype=torch.float64, device=device)
        """This [2, rows] holds the return and the length of each row's current episode."""
        self._log = torch.zeros((steps, 2 + len(self._names), count), dtype=torch.float64, device=device)
        self._done, self._active = torch.zeros((2, steps, count), dtype=torch.bool, device=device)

    def reset(self, seed: int | None) -> int:
        """Reset the envs, and return the number of active rows, each of which begins a step."""
        self._envs.reset(seed=seed)
        self._stats.lap(None)
        self._stats.drop_running()
        self._stats.running.lengths += self._envs.active.cpu().numpy()
        self._stats.steps += (steps := int(self._stats.running.lengths.sum()))
        return steps

    def time_step(self) -> list[Tensor]:
        """Return the latest time step as tensors, in the order of `TimeStep.arrays`."""
        envs = self._envs
        observations, rewards, terminated, truncated, info = envs.latest()
        masks = info.get("action_mask")
        if masks is None or not self._width:
            masks = terminated.new_ones((len(rewards), self._width))
        elif masks.shape != (wanted := (len(rewards), self._width)):
            raise ValueError(f"action_mask must have shape {wanted}, a flag for each action, not {tuple(masks.shape)}")
        masks = masks.bool()
        flags = torch.stack([envs.active, terminated, truncated, torch.zeros_like(truncated)], dim=1)
        obs = [part.to(stored_torch_dtype(leaf)) for leaf, part in leaves(envs.single_observation_space, observations)]
        return [flags, rewards.float(), masks | ~masks.any(dim=1, keepdim=True), *obs]

    def start(self) -> None:
        """Copy the running episodes to the device before the steps, since a checkpoint may have replaced the host's."""
        running = self._stats.running
        self._running.copy_(torch.from_numpy(np.stack([running.returns, running.lengths])))

    def step(self, actions: Tensor, index: int) -> None:
        """Take step number `index` since `start`, with `actions` [rows, ...], and do not wait for the device."""
        self._envs.advance(actions)
        _, rewards, terminated, truncated, info = self._envs.latest()
        done = torch.logical_or(terminated, truncated, out=self._done[index])
        self._running[0].add_(rewards)
        self._running[1].add_(self._active[index].copy_(self._envs.active))
        self._log[index, :2] = self._running
        for column, name in enumerate(self._names, 2):
            self._log[index, column] = info[name]
        self._running.masked_fill_(done, 0)

    def finish(self) -> int:
        """Wait for the device, update the episode statistics, and return the number of agent steps since `start`."""
        indices, rows = self._done.nonzero(as_tuple=True)
        returns, lengths, *numbers = self._log[indices, :, rows].cpu().numpy().T
        running = self._stats.running
        steps = int(self._active.sum())
        running.returns[:], running.lengths[:] = self._running.cpu().numpy()
        self._stats.steps += steps
        if len(rows):
            infos = dict(zip(self._names, numbers, strict=True))
            self._stats.add_finished(FinishedEpisodes(rows.cpu().numpy(), returns, lengths.astype(np.int64), infos))
        return steps
