"""Finds the cores and memory that this process may use, and refuses requests that exceed them."""

import contextlib
import math
import os
from typing import Literal, NamedTuple

import psutil

from parenv import cgroups
from parenv.system import SYSTEM

MAX_ENVS = 2**24
MAX_AGENTS = 2**20
"""The most agents of one group in a world."""
BYTES_PER_AGENT = 300
"""About how much memory it takes to keep track of a multi-agent row, besides its arrays."""
MAX_WORKERS = 1024
MAX_BATCH_BYTES = 64 * 2**30

_TORCHRUN_VARIABLE = "TORCHELASTIC_RUN_ID"


class MemoryLimit(NamedTuple):
    """`MemoryLimit` is one limit on memory, with the room that is left under it."""

    free: int
    """The bytes that can still be allocated under this limit."""
    name: str | None
    """How a message refers to the limit. It is None for the machine's own memory."""

    def __str__(self) -> str:
        return f"{format_bytes(self.free)} is free" + (f" under {self.name}" if self.name else "")


def usable_cores() -> int:
    """Return how many cores this process may use, by its affinity and its cgroups. Ranks share them equally."""
    own = len(SYSTEM.affinity(os.getpid()))
    ranks = ranks_in("LOCAL_WORLD_SIZE")
    # A rank that is bound to some of the cores has had its share already, so it is the launcher's that are divided.
    shared = max(own, _launcher_cores()) if ranks > 1 else own
    shared = min([shared, *map(math.ceil, cgroups.cpu_quotas())])
    return max(1, min(own, shared // ranks))


def ranks_in(variable: Literal["WORLD_SIZE", "LOCAL_WORLD_SIZE"]) -> int:
    """Return how many processes `torchrun` has started, in all or on this machine. Without `torchrun`, return 1."""
    return int(os.environ.get(variable, 1)) if _TORCHRUN_VARIABLE in os.environ else 1


def tightest_memory_limit() -> MemoryLimit:
    """Return the limit that leaves the least memory free: the machine's, a cgroup's or the process's own."""
    limits = [MemoryLimit(psutil.virtual_memory().available, None), *process_memory_limits()]
    for limit, used in cgroups.memory_limits():
        name = f"the container's or job's memory limit of {format_bytes(limit)} (its cgroup)"
        limits.append(MemoryLimit(max(0, limit - used), name))
    return min(limits, key=lambda limit: limit.free)


def process_memory_limits() -> list[MemoryLimit]:
    """Return the limits that `ulimit` has set on this process's memory."""
    limits = [] if (limit := address_space_limit()) is None else [limit]
    if (size := SYSTEM.soft_limit("DATA")) is not None:
        usage = psutil.Process().memory_info()
        name = f"the data-segment limit of {format_bytes(size)} (ulimit -d)"
        limits.append(MemoryLimit(max(0, size - getattr(usage, "data", 0)), name))
    return limits


def address_space_limit() -> MemoryLimit | None:
    """Return the limit that `ulimit -v` has set, if any."""
    if (size := SYSTEM.soft_limit("AS")) is None:
        return None
    free = max(0, size - psutil.Process().memory_info().vms)
    return MemoryLimit(free, f"the address-space limit of {format_bytes(size)} (ulimit -v)")


def check_address_space(nbytes: int, library: str) -> None:
    """Raise `MemoryError` if `ulimit -v` leaves fewer than `nbytes` for a library, which would fail obscurely."""
    if (limit := address_space_limit()) is not None and limit.free < nbytes:
        raise MemoryError(f"loading {library} takes about {format_bytes(nbytes)}, but {limit}; raise that limit")


def file_size_hint() -> str:
    """Say what to do when a file is refused as too large."""
    if (size := SYSTEM.soft_limit("FSIZE")) is None:
        return "use a file system that allows larger files"
    return f"raise the file-size limit of {format_bytes(size)} (ulimit -f)"


def check_batch_size(num_envs: int, nbytes: int) -> None:
    """Refuse a batch whose buffers, with the copy that `step` returns, would not fit."""
    request = f"one batch of {num_envs:,} envs takes {format_bytes(nbytes)}"
    hint = "use fewer envs or smaller observations"
    if nbytes > MAX_BATCH_BYTES:
        raise MemoryError(f"{request}, and parenv's limit is {format_bytes(MAX_BATCH_BYTES)}; {hint}")
    if 2 * nbytes > (limit := tightest_memory_limit()).free:
        hint = f"raise that limit, or {hint}" if limit.name else hint
        raise MemoryError(f"{request} and stepping needs room for two, but {limit}; {hint}")


def check_num_rows(num_worlds: int, num_agents: int, source: str) -> None:
    """Refuse multi-agent worlds with more rows than can be kept track of. `source` names what gave `num_agents`."""
    hint = "give max_agents as the most that are alive at once"
    if num_agents > MAX_AGENTS:
        count = f"{num_agents:,}" if source == "max_agents" else "more"
        raise ValueError(f"parenv's limit is {MAX_AGENTS:,} agents in a world, and {source} asks for {count}; {hint}")
    rows = num_worlds * num_agents
    check_fits(
        rows * BYTES_PER_AGENT, f"keeping track of the {rows:,} rows that {source} makes", f"use fewer envs, or {hint}"
    )


def check_fits(nbytes: int, what: str, hint: str) -> None:
    """Raise `MemoryError` if `what` would take more than the free memory. A small request is not looked into."""
    if nbytes > 2**27 and nbytes > (limit := tightest_memory_limit()).free:
        raise MemoryError(f"{what} takes {format_bytes(nbytes)}, but {limit}; {hint}")


def format_bytes(nbytes: int) -> str:
    """Format a size in KiB, MiB or GiB."""
    if nbytes < 2**20:
        return f"{nbytes / 2**10:,.1f} KiB"
    return f"{nbytes / 2**30:,.1f} GiB" if nbytes >= 2**30 else f"{nbytes / 2**20:,.1f} MiB"


def _launcher_cores() -> int:
    """Return how many cores `torchrun`, the nearest ancestor that is not a rank, may use. Return 0 if unknown."""
    with contextlib.suppress(psutil.Error, OSError):
        for ancestor in psutil.Process().parents():
            if _TORCHRUN_VARIABLE not in ancestor.environ():
                return len(SYSTEM.affinity(ancestor.pid))
    return 0
