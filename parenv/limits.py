"""What this machine can give, and the sizes past which a request is refused."""

import math
import os
from pathlib import Path
from typing import Literal

import psutil

MAX_ENVS = 2**24
MAX_WORKERS = 1024
MAX_BATCH_BYTES = 64 * 2**30

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUP = Path("/proc/self/cgroup")


def usable_cores() -> int:
    """The cores that this process may use, by its affinity and its cgroups' CPU quotas. Ranks share them equally."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [_numbers(group / "cpu.max") for group in _cgroups()]
    quotas.append(_numbers(CGROUP_ROOT / "cpu/cpu.cfs_quota_us") + _numbers(CGROUP_ROOT / "cpu/cpu.cfs_period_us"))
    cores = min([cores] + [math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2])
    return max(1, cores // ranks_in("LOCAL_WORLD_SIZE"))


def ranks_in(variable: Literal["WORLD_SIZE", "LOCAL_WORLD_SIZE"]) -> int:
    """How many processes `torchrun` has started, in all or on this machine. Without it, 1."""
    return int(os.environ.get(variable, 1)) if "TORCHELASTIC_RUN_ID" in os.environ else 1


def free_memory() -> int:
    """Bytes that the machine has available, capped by this process's cgroups' limits."""
    files = [group / "memory.max" for group in _cgroups()] + [CGROUP_ROOT / "memory/memory.limit_in_bytes"]
    return min([psutil.virtual_memory().available] + [limit for file in files for limit in _numbers(file)])


def check_batch_size(num_envs: int, nbytes: int) -> None:
    """Refuse a batch whose buffers, with the copy that `step` returns, would not fit."""
    request = f"one batch of {num_envs:,} envs takes {format_bytes(nbytes)}"
    cure = "use fewer envs or smaller observations"
    if nbytes > MAX_BATCH_BYTES:
        raise MemoryError(f"{request}, and parenv's limit is {format_bytes(MAX_BATCH_BYTES)}; {cure}")
    if 2 * nbytes > (free := free_memory()):
        raise MemoryError(f"{request} and stepping needs room for two, but {format_bytes(free)} is free; {cure}")


def format_bytes(nbytes: int) -> str:
    return f"{nbytes / 2**30:,.1f} GiB" if nbytes >= 2**30 else f"{nbytes / 2**20:,.1f} MiB"


def _cgroups() -> list[Path]:
    """This process's version-2 cgroup and its ancestors, any of which may set a limit."""
    own = next((Path(word[4:]) for word in _words(OWN_CGROUP) if word.startswith("0::/")), Path())
    return [CGROUP_ROOT / group for group in (own, *own.parents)]


def _numbers(file: Path) -> list[int]:
    """The whole numbers in a cgroup file. "max" and -1, which mean no limit, are left out."""
    return [int(word) for word in _words(file) if word.isdigit()]


def _words(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []
