"""Setting up, saving and restoring the optimizers, in a way that CUDA graphs can follow."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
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


class SparseAdam(Optimizer):
    """This is Adam with no momentum (beta1 = 0), for one large table of which a step uses few entries.

    An entry with no gradient then stays where it is, and only its second moment decays. That decay is the same for all,
    so the moments are stored divided by it, and are brought up to date only once in `PERIOD` steps. The results are
    those of the dense algorithm.
    """

    BETA = 0.999
    PERIOD = 4096

    def __init__(self, table: Tensor, eps: float, *, for_graphs: bool = False) -> None:
        super().__init__([table], {"lr": table.new_zeros(()) if for_graphs else 0.0, "eps": eps})
        squares = torch.from_numpy(np.zeros(len(table), np.float32)).to(table.device)  # These are in huge pages too.
        self.state[table] = {"step": table.new_zeros((), dtype=torch.int64), "scaled_squares": squares}

    @property
    def _table(self) -> Tensor:
        return self.param_groups[0]["params"][0]

    @property
    def _for_graphs(self) -> bool:
        return isinstance(self.param_groups[0]["lr"], Tensor)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update the entries that have a gradient. A graph's shapes are fixed, so it updates the others too, by 0."""
        if (grad := self._table.grad) is None:
            return
        used = slice(None) if self._for_graphs else grad.nonzero()[:, 0]
        squares, (weight, correction, lr, eps) = self.begin_step()
        squares[used] += weight * grad[used].square()
        self._table[used] -= lr * grad[used] / ((squares[used] * correction).sqrt() + eps)
        self.end_step()

    def begin_step(self) -> tuple[Tensor, tuple[Any, ...]]:
        """Count a step. Return the stored moments, a squared gradient's weight in them, their scale, lr and eps."""
        state, group = self.state[self._table], self.param_groups[0]
        step = state["step"].add_(1) if self._for_graphs else int(state["step"].add_(1))
        decay = self.BETA ** ((step - 1) % self.PERIOD + 1)
        factors = (1 - self.BETA) / decay, decay / (1 - self.BETA**step), group["lr"], group["eps"]
        return state["scaled_squares"], factors

    def end_step(self) -> None:
        """Apply the decay to every moment, if a period has ended."""
        state = self.state[self._table]
        is_due = state["step"] % self.PERIOD == 0
        if self._for_graphs or is_due:
            state["scaled_squares"].mul_(torch.where(is_due, self.BETA**self.PERIOD, 1.0))

    def converted(self, saved: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Return a saved state in this optimizer's form. Earlier releases saved that of torch's Adam."""
        if "exp_avg_sq" not in saved:
            return saved
        decay = self.BETA ** (int(saved["step"]) % self.PERIOD)
        return {"step": saved["step"], "scaled_squares": saved["exp_avg_sq"] / decay}


def is_own_adam(optimizer: Optimizer) -> bool:
    """Tell whether an optimizer is still as parenv made it. A user may have replaced it, or added parameters."""
    first, *others = optimizer.param_groups
    if type(optimizer) is SparseAdam:
        return not others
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
    if isinstance(optimizer, SparseAdam):
        saved = {"state": {index: optimizer.converted(own) for index, own in saved["state"].items()}}
    for index, parameter in enumerate(optimizer.param_groups[0]["params"]):
        for name, tensor in optimizer.state[parameter].items():
            tensor.copy_(saved["state"][index][name]) if index in saved["state"] else tensor.zero_()
