"""Reads the CPU and memory limits that a container or a cluster job sets through Linux's cgroups, version 1 or 2."""

import os
from pathlib import Path, PurePosixPath

PROC_SELF = Path("/proc/self")

_MEMORY_FILES = [
    ("memory.max", "memory.current", ("active_file", "inactive_file")),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
]
"""For versions 2 and 1: the files with the limit and the usage, and the keys of the file cache in memory.stat."""


def cpu_quotas() -> list[float]:
    """Return each CPU quota that applies to this process, in cores."""
    quotas = []
    for group in _groups("cpu"):
        match _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"):
            case [quota, period]:
                quotas.append(quota / period)
    return quotas


def memory_limits() -> list[tuple[int, int]]:
    """Return each memory limit that applies to this process, with the bytes that are in use under it.

    The file cache does not count as in use, because the kernel drops it to make room.
    """
    limits = []
    for group in _groups("memory"):
        for limit_file, usage_file, cache_keys in _MEMORY_FILES:
            for limit in _numbers(group / limit_file):
                stat = dict(line.split() for line in _lines(group / "memory.stat"))
                cache = sum(int(stat.get(key, 0)) for key in cache_keys)
                limits.append((limit, max(0, sum(_numbers(group / usage_file)) - cache)))
    return limits


def _groups(controller: str) -> list[Path]:
    """Return the folders of this process's cgroups and of their ancestors, any of which may limit `controller`."""
    own: dict[str, PurePosixPath] = {}
    for line in _lines(PROC_SELF / "cgroup"):
        _, controllers, path = line.split(":", 2)
        own |= dict.fromkeys(controllers.split(","), PurePosixPath(path))  # Version 2 has the empty name.
    groups = []
    for line in _lines(PROC_SELF / "mountinfo"):
        fields = line.split(" ")
        root, mount_point = fields[3:5]
        file_system, _, options = fields[-3:]
        if file_system == "cgroup2":
            group = own.get("")
        elif file_system == "cgroup" and controller in options.split(","):
            group = own.get(controller)
        else:
            continue
        # A container mounts only its own subtree, so `root` is not always the top of the hierarchy.
        inside = group.relative_to(root) if group and group.is_relative_to(root) else PurePosixPath()
        groups += [Path(mount_point, each) for each in (inside, *inside.parents)]
    return groups


def _numbers(*files: Path) -> list[int]:
    """Return the whole numbers in cgroup files. "max" and -1, which mean no limit, are left out."""
    return [int(word) for file in files for line in _lines(file) for word in line.split() if word.isdigit()]


def _lines(file: Path) -> list[str]:
    try:
        return [os.fsdecode(line) for line in file.read_bytes().splitlines()]
    except OSError:
        return []
