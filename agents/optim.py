"""Setting up, saving and restoring torch's Adam in a way that CUDA graphs can follow."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Adam, Optimizer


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


def is_own_adam(optimizer: Optimizer) -> bool:
    """Tell whether an optimizer is still as `adam` made it. A user may have replaced it, or added parameters."""
    first, *others = optimizer.param_groups
    is_complete = len(optimizer.state) == len(first["params"])
    return type(optimizer) is Adam and is_complete and bool(first["fused"]) and not (others or first["amsgrad"])


def set_lr(optimizer: Optimizer, lr: float) -> None:
    """Set the learning rate of the first group of parameters, in place if it is a tensor."""
    group = optimizer.param_groups[0]
    group["lr"] = group["lr"].fill_(lr) if isinstance(group["lr"], Tensor) else lr


def has_stepped(optimizer: Optimizer) -> bool:
    """Tell whether the optimizer has taken a step, in this process or before a checkpoint."""
    return any(state.get("step", True) for state in optimizer.state.values())


def optimizer_state(optimizer: Optimizer) -> dict[str, Any]:
    """Return the live moments and step counts. The learning rate is left out, since the config and budget give it."""
    return {"state": optimizer.state_dict()["state"]}


def load_optimizer_state(optimizer: Optimizer, saved: Mapping[str, Any]) -> None:
    """Put an `optimizer_state` back. For `adam`'s, that is in place, since a graph may have captured its tensors."""
    if not is_own_adam(optimizer):
        optimizer.load_state_dict(optimizer.state_dict() | {"state": saved["state"]})
        return
    for index, parameter in enumerate(optimizer.param_groups[0]["params"]):
        for name, tensor in optimizer.state[parameter].items():
            tensor.copy_(saved["state"][index][name]) if index in saved["state"] else tensor.zero_()
