"""Copying a time step from CPU envs to the device, in one non-blocking transfer."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

ALIGNMENT = 64
LARGE = 2**16
"""Above this many bytes, packing an array costs more than transferring it separately."""


class Uploader:
    """An uploader packs arrays into one pinned buffer. A large array that is already pinned is transferred directly.

    Arrays of the same shapes always arrive in the same tensors, provided that the first call had the largest. The
    caller must wait for the device, as reading the actions does, before it changes the arrays or uploads more.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._layout: list[tuple[tuple[int, ...], np.dtype]] = []
        self._host = self._on_device = torch.empty(0, dtype=torch.uint8)

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[Tensor]:
        """Return the arrays as tensors on the device. Put the largest arrays last."""
        if (layout := [(array.shape, array.dtype) for array in arrays]) != self._layout:
            self._lay_out(arrays)
            self._layout = layout
        packed = 0
        direct = []
        for array, staged, tensor, end in zip(arrays, self._staged, self._tensors, self._ends, strict=True):
            if array.nbytes >= LARGE and is_pinned(array):
                direct.append((tensor, torch.from_numpy(array)))
            else:
                staged[...] = array
                packed = end
        for target, source in [(self._on_device[:packed], self._host[:packed]), *direct]:
            target.copy_(source, non_blocking=True)
        return self._tensors

    def _lay_out(self, arrays: Sequence[np.ndarray]) -> None:
        self._ends = list(accumulate(-(-array.nbytes // ALIGNMENT) * ALIGNMENT for array in arrays))
        if (size := self._ends[-1]) > len(self._host):
            self._host = torch.empty(size, dtype=torch.uint8, pin_memory=self._device.type == "cuda")
            self._on_device = torch.empty(size, dtype=torch.uint8, device=self._device)
        self._staged: list[np.ndarray] = []
        self._tensors: list[Tensor] = []
        for array, start in zip(arrays, [0, *self._ends], strict=False):
            self._staged.append(staged := np.ndarray(array.shape, array.dtype, self._host.numpy(), start))
            dtype = torch.from_numpy(staged).dtype
            self._tensors.append(self._on_device[start : start + array.nbytes].view(dtype).view(array.shape))


def is_pinned(array: np.ndarray) -> bool:
    """Tell whether an array is in page-locked memory that a GPU can read directly."""
    return array.flags.c_contiguous and array.flags.writeable and torch.from_numpy(array).is_pinned()
