"""Implements `parenv check` with no env, which describes this machine and this installation."""

import importlib.metadata
import os
import platform

from parenv.limits import format_bytes, tightest_memory_limit, usable_cores
from parenv.system import SYSTEM

EXTRAS = {
    "train": ["torch", "safetensors", "tyro", "pillow", "matplotlib"],
    "metadrive": ["metadrive-simulator"],
    "minari": ["minari", "h5py"],
    "ray": ["ray"],
    "sb3": ["stable-baselines3"],
}


def describe_machine() -> str:
    """Return a report of the versions, cores, memory, devices and installed extras."""
    versions = ", ".join(f"{name} {_version(name)}" for name in ("parenv", "gymnasium", "pettingzoo", "numpy", "numba"))
    free, limit = tightest_memory_limit()
    lines = {
        "versions": f"Python {platform.python_version()}, {versions}",
        "cores": f"{usable_cores()} usable, of {os.cpu_count()}",
        "memory": f"{format_bytes(free)} free" + (f" under {limit}" if limit else ""),
        "shared memory": SYSTEM.describe_shared_memory(),
        "devices": _devices(),
    }
    for extra, packages in EXTRAS.items():
        found = {name: _version(name) for name in packages}
        installed = ", ".join(f"{name} {version}" for name, version in found.items())
        command = "python -m parenv.envs.metadrive.install" if extra == "metadrive" else f"pip install '.[{extra}]'"
        lines[f"extra [{extra}]"] = installed if all(found.values()) else f"not installed: {command}"
    return "\n".join(f"{label:<14} {text}" for label, text in lines.items())


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _devices() -> str:
    if _version("torch") is None:
        return "cpu (torch, which would find others, is not installed)"
    from parenv.gpus import describe_devices

    return describe_devices()
