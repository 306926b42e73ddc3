"""Joins a Ray cluster or starts a local one, and undoes only that. No other module uses Ray's private names."""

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
"""The default and the shortest wait for a cluster or its resources. A shorter `timeout` is meant for steps."""

_PROBE_CODE = """
import faulthandler, os, sys, ray
faulthandler.dump_traceback_later(float(sys.argv[2]), exit=True, file=open(os.devnull, "w"))
try:
    ray.init(sys.argv[1], logging_level="ERROR")
except Exception as error:
    print(error, flush=True)
    os._exit(1)
"""

_lock = threading.RLock()  # The garbage collector may close a vector env at any point.
_own_session: tuple[str, str] | None = None
"""The session that parenv began, if it has begun one."""
_address: str | None = None
"""The address that it joined then, or None for a local cluster."""
_connections: set["ClusterConnection"] = set()


def cluster_timeout(timeout: float | None) -> float:
    """Return how many seconds to wait for a cluster or its resources."""
    return DEFAULT_SECONDS if timeout is None else max(timeout, MIN_SECONDS)


class ClusterConnection:
    """This is a reference to the process's one Ray session. If parenv began that, closing the last one ends it."""

    def __init__(self, address: str | None = None, timeout: float | None = None) -> None:
        global _own_session, _address
        with _lock:
            if not ray.is_initialized():
                _address = address or os.environ.get("RAY_ADDRESS") or read_ray_address()
                with preserve_sigterm():
                    _start() if _address in (None, "local") else _join(_address, cluster_timeout(timeout))
                _own_session = _session()
                _connections.clear()
            elif address not in (None, "auto", current := ray.get_runtime_context().gcs_address) and (
                _session() != _own_session or address != (_address or "local")
            ):
                raise ValueError(
                    f"this process is on the Ray cluster at {current}, and cannot join {address} too; "
                    "leave ray_address out, or first close the other vector envs and call ray.shutdown()"
                )
            self._session = _session()
            self._thread = threading.current_thread()
            _connections.add(self)

    @property
    def connected(self) -> bool:
        """Whether the session is still open. Check this first, since a call after `ray.shutdown()` starts a cluster."""
        return _session() == self._session

    def capacity(self, resources: Mapping[str, float]) -> int:
        """Return how many workers fit, with a core and `resources` for each. Ranks share a cluster equally."""
        each = {"CPU": 1.0, **resources}
        nodes = alive_nodes().values()
        fitting = sum(min(int(node.get(name, 0) / amount + 1e-9) for name, amount in each.items()) for node in nodes)
        is_private = self._session == _own_session and _address in (None, "local")
        return max(1, fitting // (1 if is_private else ranks_in("WORLD_SIZE")))

    def close(self) -> None:
        """Drop this reference, and shut Ray down if it was the last one to a session that parenv began."""
        with _lock:
            _connections.discard(self)
            # The garbage collector may call this from one of Ray's threads, which cannot wait for themselves.
            may_wait = threading.current_thread() in (self._thread, threading.main_thread())
            if not _connections and may_wait and self._session == _own_session and self.connected:
                ray.shutdown()


def alive_nodes() -> dict[str, dict[str, float]]:
    """Return the resources of each live node, by its id."""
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
    """Make a node that starts in this context listen on the loopback address, and contact nobody.

    Even with the dashboard and usage reports off, Ray starts the dashboard's process, to ask the clouds' metadata
    servers where it is. It has no setting against that.
    """
    variables = {"RAY_USAGE_STATS_ENABLED": "0", ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}
    previous = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)  # `mock.patch.dict` would also undo the variables that Ray sets.
    try:
        with (
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            mock.patch.object(Node, "start_api_server"),
        ):
            yield
    finally:
        for name, value in previous.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})


def _join(address: str, seconds: float) -> None:
    """Join a cluster. `ray.init` retries for many minutes and cannot be interrupted, so a subprocess tries first."""
    command = [sys.executable, "-c", _PROBE_CODE, address, str(seconds)]
    try:
        probe = subprocess.run(command, capture_output=True, text=True, timeout=seconds + BOOT_SECONDS)
        reason = probe.stdout.strip() if probe.returncode else None
    except subprocess.TimeoutExpired:
        reason = ""
    if reason is not None:
        raise ConnectionError(
            f"cannot join the Ray cluster at {address}: {reason or f'no answer within {seconds:g} s'}. Check the "
            "address with `ray status`, and that this machine is one of its nodes; or, for a local cluster, name "
            "none and run `ray stop`"
        )
    ray.init(address, logging_level=logging.ERROR)


@contextlib.contextmanager
def preserve_sigterm() -> Iterator[None]:
    """Restore the SIGTERM handler afterwards, since `ray.init` replaces it permanently."""
    previous = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if previous is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, previous)
