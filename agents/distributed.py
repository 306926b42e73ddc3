"""Communication between the processes that train one agent together. With one process, every call is free."""

import atexit
import contextlib
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from parenv.agents.device import pick_device
from parenv.limits import ranks_in

Value = TypeVar("Value")


@dataclass(frozen=True)
class Ranks:
    """`Ranks` wraps the default process group. Every rank must make the same calls, in the same order."""

    rank: int = 0
    world_size: int = 1

    @property
    def is_distributed(self) -> bool:
        """True if there is more than one rank."""
        return self.world_size > 1

    @property
    def is_main(self) -> bool:
        """True on rank 0."""
        return self.rank == 0

    def device(self, name: str | torch.device) -> torch.device:
        """Choose the device of one of several ranks. "auto" and "cuda" are the GPU of its number on its machine."""
        if str(name) in ("auto", "cuda") and torch.cuda.is_available():
            local_rank = int(os.environ["LOCAL_RANK"]) if "LOCAL_RANK" in os.environ else torch.cuda.current_device()
            if local_rank >= (gpus := torch.cuda.device_count()):
                raise ValueError(f"each rank needs a GPU, and this machine has {gpus}; lower --nproc-per-node")
            name = f"cuda:{local_rank}"
        device = pick_device(name)
        if device.type == "mps":
            raise ValueError("ranks cannot share tensors on MPS; use device='cpu'")
        if device.type == "cuda":
            torch.cuda.set_device(device)
        return device

    def own_seed(self, seed: int) -> int:
        """Return `seed` on rank 0, and on each other rank a different seed that follows from it."""
        return seed if self.is_main else zlib.crc32(f"{seed} {self.rank}".encode())

    def check_alike(self, settings: Mapping[str, Any], network: nn.Module) -> None:
        """Raise `ValueError` unless every rank has the same settings, and a network of the same shapes."""
        shapes = {f"the shape of {name}": tuple(tensor.shape) for name, tensor in network.state_dict().items()}
        first, *others = self.gather({**settings, "the number of tensors": len(shapes), **shapes})
        for rank, other in enumerate(others, 1):
            for name, value in first.items():
                if other.get(name) != value:
                    raise ValueError(
                        f"{name} is {value!r} on rank 0 and {other.get(name)!r} on rank {rank}; give every rank the "
                        "same env, settings and network, or let each train by itself with distributed=False"
                    )

    def gather(self, value: Value) -> list[Value]:
        """Return every rank's `value`, in rank order. It is pickled, so it should hold no GPU tensor."""
        values = [value] * self.world_size
        if self.is_distributed:
            with _as_connection_error():
                distributed.all_gather_object(values, value)
        return values

    def on_main(self, work: Callable[[], Value]) -> Value:
        """Call `work` on rank 0 alone. Every rank waits for it, and gets its result or its exception."""
        if not self.is_distributed:
            return work()
        outcome: list[Any] = [None, None]
        try:
            outcome[0] = work() if self.is_main else None
        except Exception as error:
            outcome[1] = error
        with _as_connection_error():
            distributed.broadcast_object_list(outcome if not self.is_main else outcome.copy())
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]

    def all_reduce(self, values: Tensor) -> Tensor:
        """Sum `values` over the ranks in place, and return them. They are bit for bit the same on every rank."""
        if self.is_distributed:
            with _as_connection_error():
                distributed.all_reduce(values)
        return values

    def average(self, tensors: Sequence[Tensor], weight: Tensor | float) -> None:
        """Replace `tensors` with their weighted means over the ranks, in which this rank has `weight`."""
        flat = torch.cat([*(each.reshape(-1) for each in tensors), tensors[0].new_ones(1)]).mul_(weight)
        self.all_reduce(flat).div_(flat[-1].clamp(min=1))
        for each, part in zip(tensors, flat[:-1].split([each.numel() for each in tensors]), strict=True):
            each.copy_(part.view_as(each))

    def average_gradients(self, network: nn.Module, weight: Tensor | float = 1.0) -> None:
        """Replace each gradient with its mean over the ranks. `weight` is this rank's number of samples."""
        if self.is_distributed:
            parameters = [each for each in network.parameters() if each.requires_grad]
            # A parameter that this rank's batch did not reach may have been reached by another's.
            grads = [torch.zeros_like(each) if each.grad is None else each.grad for each in parameters]
            self.average(grads, weight)
            for parameter, grad in zip(parameters, grads, strict=True):
                parameter.grad = grad

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite `tensors` with those of rank 0."""
        for tensor in tensors if self.is_distributed else ():
            with _as_connection_error():
                distributed.broadcast(theirs := tensor.detach().contiguous(), 0)
            tensor.detach().copy_(theirs)


ALONE = Ranks()


def is_wanted(wanted: bool | None) -> bool:
    """Tell whether to train on several ranks: as `wanted` says, or if that is None, when `torchrun` started several."""
    return ranks_in("WORLD_SIZE") > 1 if wanted is None else wanted


def join(wanted: bool | None = None) -> Ranks:
    """Join the ranks that `torchrun` started, if `is_wanted`. An existing process group is used as it is."""
    if wanted not in (None, True, False):
        raise TypeError(f"distributed must be True, False or None, not {wanted!r}")
    if not is_wanted(wanted):
        return ALONE
    if not distributed.is_initialized():
        if "RANK" not in os.environ:
            raise ValueError("distributed=True needs torchrun, or your own torch.distributed.init_process_group()")
        if ranks_in("LOCAL_WORLD_SIZE") == ranks_in("WORLD_SIZE") > 1 and sys.platform != "win32":
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
        distributed.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo")
        atexit.register(_destroy_group)
    return Ranks(distributed.get_rank(), distributed.get_world_size())


def call_on_main(function: Callable[..., Value], *args: Any) -> Value:
    """Call a function once, however many ranks `torchrun` has started. Every rank must call this.

    Args:
        function: What rank 0 alone calls, while the others wait. Every rank gets its result, or its exception.
        *args: The function's arguments.
    """
    return join().on_main(lambda: function(*args))


def continue_on_main() -> None:
    """Exit on every rank but rank 0, which is an ordinary process from here on."""
    if (ranks := join()).is_distributed:
        ranks.gather(None)
        _destroy_group()
        del os.environ["TORCHELASTIC_RUN_ID"]
        if not ranks.is_main:
            sys.exit()


def _destroy_group() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()
        # Gloo's threads may still need the GIL to free the last tensors, and abort if Python is exiting by then.
        time.sleep(0.2)


@contextlib.contextmanager
def _as_connection_error() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise ConnectionError(
            f"rank {distributed.get_rank()} has lost touch with another, whose own error has the cause ({error})"
        ) from error
