"""Envs that live on the training device, as the agents step them, and as the rest of parenv sees them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from parenv.agents.data.episode_stats import VECTOR_INFO_KEYS, EpisodeStats, FinishedEpisodes
from parenv.agents.nets.encoders import leaves, stored_torch_dtype
from parenv.batch.rows import mask_width


class DeviceStepper:
    """Steps resident envs, and keeps the books of up to `ticks` steps on the device until `settle` reads them."""

    def __init__(self, envs: Any, device: torch.device, ticks: int, stats: EpisodeStats) -> None:
        if torch.empty(0, device=device).device != envs.device:
            raise ValueError(f"the envs are on {envs.device} and the agent on {device}; give both the same device=")
        self._envs, self._stats, self._width = envs, stats, mask_width(envs.single_action_space)
        info = envs.latest()[4]
        self._names = [
            key
            for key, values in info.items()
            if f"_{key}" in info and values.ndim == 1 and key not in VECTOR_INFO_KEYS
        ]
        count = envs.num_envs
        self._lives = torch.zeros((2, count), dtype=torch.float64, device=device)
        """Each row's return and length so far."""
        self._log = torch.zeros((ticks, 2 + len(self._names), count), dtype=torch.float64, device=device)
        self._over, self._active = torch.zeros((2, ticks, count), dtype=torch.bool, device=device)

    def reset(self, seed: int | None) -> int:
        """Returns the steps that it begins."""
        self._envs.reset(seed=seed)
        self._stats.lap(None)
        self._stats.drop_running()
        self._stats.running.lengths += self._envs.active.cpu().numpy()
        self._stats.steps += (steps := int(self._stats.running.lengths.sum()))
        return steps

    def time_step(self) -> list[Tensor]:
        """The latest, as `TimeStep.arrays` orders it."""
        envs = self._envs
        observations, rewards, terminated, truncated, info = envs.latest()
        masks = info.get("action_mask")
        if masks is None or not self._width:
            masks = terminated.new_ones((len(rewards), self._width))
        elif masks.shape != (wanted := (len(rewards), self._width)):
            raise ValueError(f"action_mask must have shape {wanted}, a flag for each action, not {tuple(masks.shape)}")
        masks = masks.bool()
        flags = torch.stack([envs.active, terminated, truncated, torch.zeros_like(truncated)], dim=1)
        seen = [part.to(stored_torch_dtype(leaf)) for leaf, part in leaves(envs.single_observation_space, observations)]
        return [flags, rewards.float(), masks | ~masks.any(dim=1, keepdim=True), *seen]

    def open(self) -> None:
        """Before the steps. The tally's lives are the true ones, since a checkpoint may have replaced them."""
        lives = self._stats.running
        self._lives.copy_(torch.from_numpy(np.stack([lives.returns, lives.lengths])))

    def step(self, actions: Tensor, tick: int) -> None:
        self._envs.advance(actions)
        _, rewards, terminated, truncated, info = self._envs.latest()
        over = torch.logical_or(terminated, truncated, out=self._over[tick])
        self._lives[0].add_(rewards)
        self._lives[1].add_(self._active[tick].copy_(self._envs.active))
        self._log[tick, :2] = self._lives
        for place, name in enumerate(self._names, 2):
            self._log[tick, place] = info[name]
        self._lives.masked_fill_(over, 0)

    def settle(self) -> int:
        """After the steps and the learning: wait for the device, and bring the tally up to date. Returns the steps."""
        ticks, rows = self._over.nonzero(as_tuple=True)
        returns, lengths, *numbers = self._log[ticks, :, rows].cpu().numpy().T
        lives, steps = self._stats.running, int(self._active.sum())
        lives.returns[:], lives.lengths[:] = self._lives.cpu().numpy()
        self._stats.steps += steps
        if len(rows):
            infos = dict(zip(self._names, numbers, strict=True))
            self._stats.end(FinishedEpisodes(rows.cpu().numpy(), returns, lengths.astype(np.int64), infos))
        return steps
