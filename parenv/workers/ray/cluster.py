"""Joins a Ray cluster or starts a local one, and undoes only that. Ray's private names are used here alone."""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import ray
from ray._private import ray_constants
from ray._private.node import Node
from ray._private.utils import read_ray_address

from parenv.limits import ranks_in, usable_cores
from parenv.workers.protocol import BOOT_SECONDS

DEFAULT_SECONDS, MIN_SECONDS = 30.0, 5.0
"""The wait for a cluster or its resources with no `timeout`, and with a short one, which is meant for steps."""

_TRIAL = """
import faulthandler, os, sys, ray
faulthandler.dump_traceback_later(float(sys.argv[2]), exit=True, file=open(os.devnull, "w"))
try:
    ray.init(sys.argv[1], logging_level="ERROR")
except Exception as error:
    print(error, flush=True)
    os._exit(1)
"""

_lock = threading.RLock()  # the garbage collector may close a vector env at any point
_ours: tuple[str, str] | None = None
"""The session that parenv began, if it has begun one."""
_address: str | None = None
"""What it joined then. None is a local cluster."""
_holders: set["ClusterConnection"] = set()


def cluster_timeout(timeout: float | None) -> float:
    return DEFAULT_SECONDS if timeout is None else max(timeout, MIN_SECONDS)


class ClusterConnection:
    """A hold on this process's one connection to Ray. If parenv made it, it ends with the last hold."""

    def __init__(self, address: str | None = None, timeout: float | None = None) -> None:
        global _ours, _address
        with _lock:
            if not ray.is_initialized():
                _address = address or os.environ.get("RAY_ADDRESS") or read_ray_address()
                with preserve_sigterm():
                    _start() if _address in (None, "local") else _join(_address, cluster_timeout(timeout))
                _ours = _session()
                _holders.clear()
            elif address not in (None, "auto", current := ray.get_runtime_context().gcs_address) and (
                _session() != _ours or address != (_address or "local")
            ):
                raise ValueError(
                    f"this process is on the Ray cluster at {current}, and cannot join {address} too; "
                    "leave ray_address out, or first close the other vector envs and call ray.shutdown()"
                )
            self._session, self._thread = _session(), threading.current_thread()
            _holders.add(self)

    @property
    def connected(self) -> bool:
        """Ask before any call to Ray, which would otherwise start a new cluster after `ray.shutdown()`."""
        return _session() == self._session

    def capacity(self, resources: Mapping[str, float]) -> int:
        """For how many workers: one on each core, as far as `resources` go. Ranks share a cluster equally."""
        each, nodes = {"CPU": 1.0, **resources}, alive_nodes().values()
        fitting = sum(min(int(node.get(name, 0) / amount + 1e-9) for name, amount in each.items()) for node in nodes)
        is_private = self._session == _ours and _address in (None, "local")
        return max(1, fitting // (1 if is_private else ranks_in("WORLD_SIZE")))

    def close(self) -> None:
        with _lock:
            _holders.discard(self)
            # The garbage collector may call this from one of Ray's threads, which cannot wait for themselves.
            may_wait = threading.current_thread() in (self._thread, threading.main_thread())
            if not _holders and may_wait and self._session == _ours and self.connected:
                ray.shutdown()


def alive_nodes() -> dict[str, dict[str, float]]:
    """Their resources, by their ids."""
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def _session() -> Any:
    if not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def _start() -> None:
    with on_loopback():
        ray.init("local", num_cpus=usable_cores(), include_dashboard=False, logging_level=logging.ERROR)


@contextlib.contextmanager
def on_loopback() -> Iterator[None]:
    """A node that starts within listens on the loopback address, and contacts nobody.

    Even with the dashboard and usage reports off, Ray starts the dashboard's process, to ask the clouds' metadata
    servers where it is. It has no setting against that.
    """
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}
    earlier = {name: os.environ.get(name) for name in quiet}
    os.environ.update(quiet)  # not by `mock`, which would also undo the variables that Ray sets
    try:
        with (
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            mock.patch.object(Node, "start_api_server"),
        ):
            yield
    finally:
        for name, value in earlier.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})


def _join(address: str, seconds: float) -> None:
    """`ray.init` retries for many minutes and cannot be broken off, so another process tries first."""
    command = [sys.executable, "-c", _TRIAL, address, str(seconds)]
    try:
        trial = subprocess.run(command, capture_output=True, text=True, timeout=seconds + BOOT_SECONDS)
        failed, reason = trial.returncode != 0, trial.stdout.strip()
    except subprocess.TimeoutExpired:
        failed, reason = True, ""
    if failed:
        raise ConnectionError(
            f"cannot join the Ray cluster at {address}: {reason or f'no answer within {seconds:g} s'}. Check the "
            "address with `ray status`, and that this machine is one of its nodes; or, for a local cluster, name "
            "none and run `ray stop`"
        )
    ray.init(address, logging_level=logging.ERROR)


@contextlib.contextmanager
def preserve_sigterm() -> Iterator[None]:
    """`ray.init` takes the signal over, for good."""
    earlier = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if earlier is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, earlier)
