"""Adam (Kingma and Ba 2015) with gradient clipping, in a few fused calls that never wait for the device."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from parenv.agents.distributed import ALONE, Ranks

BETAS = 0.9, 0.999


class Descent:
    """Its state has the layout of `torch.optim.Adam`'s, but is allocated at once and keeps its addresses.

    With `for_graphs`, the learning rate is a tensor too, so that a captured step sees it change. With several
    `ranks`, each takes the step for the mean of their gradients.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        *,
        eps: float = 1e-8,
        max_norm: float = math.inf,
        for_graphs: bool = False,
        ranks: Ranks = ALONE,
    ) -> None:
        self.parameters, self.eps, self.max_norm = list(parameters), eps, max_norm
        device = self.parameters[0].device
        self.rate: Any = torch.zeros((), device=device) if for_graphs else 0.0
        self.steps = torch.zeros(len(self.parameters), device=device)
        self.state = [
            {"step": step, "exp_avg": torch.zeros_like(each), "exp_avg_sq": torch.zeros_like(each)}
            for step, each in zip(self.steps, self.parameters, strict=True)
        ]
        self.started, self.ranks = False, ranks
        self.weight: Tensor | float = 1.0
        """How much this rank's next gradient counts: its number of samples, where the ranks' differ."""

    def set_rate(self, rate: float) -> None:
        self.rate = self.rate.fill_(rate) if isinstance(self.rate, Tensor) else rate

    def step(self, loss: Tensor) -> None:
        for parameter in self.parameters:
            parameter.grad = None
        loss.backward()
        if self.ranks.is_distributed:
            self._average()
        used = [
            (each, each.grad, own)
            for each, own in zip(self.parameters, self.state, strict=True)
            if each.grad is not None
        ]
        parameters, slopes, states = map(list, zip(*used, strict=True))
        steps, means, squares = ([own[key] for own in states] for key in ("step", "exp_avg", "exp_avg_sq"))
        with torch.no_grad():
            if self.max_norm < math.inf:
                length = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(slopes)))
                torch._foreach_mul_(slopes, (self.max_norm / (length + 1e-6)).clamp_(max=1))
            plain: dict[str, Any] = {"amsgrad": False, "maximize": False, "weight_decay": 0.0, "fused": True}
            adam(
                parameters,
                slopes,
                means,
                squares,
                [],
                steps,
                beta1=BETAS[0],
                beta2=BETAS[1],
                lr=self.rate,
                eps=self.eps,
                **plain,
            )
        self.started = True

    def state_dict(self) -> dict[str, Any]:
        return {"state": {index: own | {"step": own["step"].clone()} for index, own in enumerate(self.state)}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for index, own in enumerate(self.state):
            for key, tensor in own.items():
                tensor.copy_(state["state"][index][key]) if index in state["state"] else tensor.zero_()
        self.started = bool(self.steps.any())

    def follow_lead(self) -> None:
        self.ranks.broadcast(tensor for own in self.state for tensor in own.values())
        self.started = bool(self.steps.any())

    def _average(self) -> None:
        """A parameter that this rank's batch did not reach may have been reached by another's."""
        slopes = []
        for each in self.parameters:
            if each.requires_grad:
                each.grad = torch.zeros_like(each) if each.grad is None else each.grad
                slopes.append(each.grad)
        self.ranks.average(slopes, self.weight)
