"""Exporting a model to ONNX."""

import logging
import warnings
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from parenv.agents.nets.model import Model
from parenv.agents.spaces import leaves, parts_of, stored_torch_dtype, total_mask_width
from parenv.errors import require_extra
from parenv.files import replacing
from parenv.options import check_choice

EXAMPLE_BATCH = 3
"""The size of the batch that is traced. Torch would fix the size in the model if it were 1."""


class _Greedy(nn.Module):
    """This maps the leaves of raw observations, then any mask and state, to the leaves of actions and any state."""

    def __init__(self, model: Any, takes_masks: bool) -> None:
        super().__init__()
        self.model = model
        self._mask_input = len(model.encoder.parts) if takes_masks else _mask_leaf(model)

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        model = self.model
        pairs = zip(leaves(model.spaces.observation), inputs, strict=False)
        obs = [tensor.to(stored_torch_dtype(leaf)) for (leaf, _), tensor in pairs]
        if self._mask_input is not None:
            mask = self._legal(inputs[self._mask_input].bool())
        else:
            mask = torch.ones((obs[0].shape[0], model.mask_width), dtype=torch.bool)
        states = []
        if model.state_size:
            outputs, state = model.step_actor(obs, inputs[-1])
            action = model.head.greedy(outputs, mask)
            states.append(state)
        else:
            action = model.greedy(obs, mask)
        actions = leaves(model.spaces.action, model.head.to_device_env(action))
        return *(part.to(_torch_dtype(leaf)) for leaf, part in actions), *states

    def _legal(self, mask: Tensor) -> Tensor:
        """Let an action that has no legal value take any, as `legal_actions` does."""
        widths = [width for leaf, _ in leaves(self.model.spaces.action) if (width := total_mask_width(leaf))]
        return torch.cat([part | ~part.any(dim=1, keepdim=True) for part in mask.split(widths, dim=1)], dim=1)


def export_onnx(model: Model, path: Path, takes_masks: bool) -> Path:
    """Write a model's greedy actions as an ONNX file, whole or not at all. `Policy.export` describes the file."""
    require_extra("onnx", "onnx", "onnxscript")
    check_choice("the suffix of the file", path.suffix.lower(), [".onnx"])
    model = deepcopy(model).cpu().requires_grad_(False)
    model.in_bfloat16 = False
    takes_masks = takes_masks and model.mask_width > 0 and _mask_leaf(model) is None
    inputs = {
        name: torch.zeros((EXAMPLE_BATCH, *(leaf.shape or ())), dtype=_torch_dtype(leaf))
        for name, leaf in _named(model.spaces.observation, "obs")
    }
    outputs = [name for name, _ in _named(model.spaces.action, "action")]
    if takes_masks:
        inputs["action_mask"] = torch.ones((EXAMPLE_BATCH, model.mask_width), dtype=torch.bool)
    if model.state_size:
        inputs["state"] = torch.zeros((EXAMPLE_BATCH, model.state_size))
        outputs.append("next_state")
    arguments = (list(inputs.values()),)
    shapes = ([{0: torch.export.Dim("batch")}] * len(inputs),)
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)  # It would warn that torchvision is missing.
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about torch's own internals.
            # Torch's exporter would fall back on a fixed batch size by itself, so the program is made first.
            program = torch.export.export(_Greedy(model, takes_masks).eval(), arguments, dynamic_shapes=shapes)
            exported: Any = torch.onnx.export(
                program,
                dynamic_shapes=shapes,
                input_names=list(inputs),
                output_names=outputs,
                dynamo=True,
                verbose=False,
            )
    except RuntimeError as error:
        hint = "a network must work for any batch size, so use x.shape[0] and not len(x), and no branch on its data"
        raise ValueError(f"torch cannot export this policy ({str(error).strip():.300}); {hint}") from error
    finally:
        logger.setLevel(level)
    with replacing(path) as draft:
        exported.save(draft, external_data=False)
    return path


def _mask_leaf(model: Model) -> int | None:
    """Return the number of the observation's leaf that is its own action mask, if it has one."""
    names = [name for name, _ in _named(model.spaces.observation, "obs")]
    return names.index("obs.action_mask") if model.mask_width and "obs.action_mask" in names else None


def _named(space: Space, name: str) -> Iterator[tuple[str, Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in parts_of(space):
            yield from _named(part, f"{name}.{key}")
    else:
        yield name, space


def _torch_dtype(leaf: Space) -> torch.dtype:
    return getattr(torch, np.dtype(leaf.dtype).name)
