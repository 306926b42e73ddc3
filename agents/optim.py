"""Setting up, saving and restoring torch's Adam in a way that CUDA graphs can follow."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Adam


def adam(parameters: Iterable[Tensor], eps: float = 1e-8, *, for_graphs: bool = False) -> Adam:
    """Make a fused Adam whose moments exist from the start, so that they can be overwritten in place.

    With `for_graphs`, the learning rate is a tensor too, so that a captured step sees it change.
    """
    parameters = list(parameters)
    zero = parameters[0].new_zeros(())
    optimizer = Adam(
        parameters, zero if for_graphs else 0.0, eps=eps, fused=True, capturable=for_graphs and zero.is_cuda
    )
    for parameter in parameters:
        moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
        optimizer.state[parameter] = {"step": zero.clone(), **moments}
    return optimizer


def set_lr(optimizer: Adam, lr: float) -> None:
    """Set the learning rate, in place if it is a tensor."""
    (group,) = optimizer.param_groups
    group["lr"] = group["lr"].fill_(lr) if isinstance(group["lr"], Tensor) else lr


def has_stepped(optimizer: Adam) -> bool:
    """Tell whether the optimizer has taken a step, in this process or before a checkpoint."""
    return any(state["step"] for state in optimizer.state.values())


def optimizer_state(optimizer: Adam) -> dict[str, Any]:
    """Return the live moments and step counts. The learning rate is left out, since the config and budget give it."""
    return {"state": optimizer.state_dict()["state"]}


def load_optimizer_state(optimizer: Adam, saved: Mapping[str, Any]) -> None:
    """Copy an `optimizer_state` in. Torch's own method would replace the tensors that a graph has captured."""
    for index, state in enumerate(optimizer.state.values()):
        for name, tensor in state.items():
            tensor.copy_(saved["state"][index][name]) if index in saved["state"] else tensor.zero_()
