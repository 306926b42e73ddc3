"""A Ray cluster of two nodes, and `torchrun`, on this machine. Neither listens on, or contacts, any other address."""

import contextlib
import logging
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any
from unittest import mock

import psutil


class TwoNodes:
    """This process is on the head. The other node has the resource "far". A child process finds them by itself."""

    def __init__(self, cores_each: int = 1) -> None:
        self._cores, self._stack = cores_each, contextlib.ExitStack()
        own = {
            "RAY_TMPDIR": self._stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray on the loopback address
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
        }
        self._stack.enter_context(mock.patch.dict(os.environ, own))
        import ray
        from ray.cluster_utils import Cluster

        from parenv.workers.ray.cluster import on_loopback, preserve_sigterm

        self._cluster = Cluster()
        self._stack.callback(self._cluster.shutdown)
        self._stack.callback(ray.shutdown)
        with on_loopback(), preserve_sigterm():
            health = {"health_check_period_ms": 1000, "health_check_failure_threshold": 3}  # a lost node shows sooner
            self._cluster.add_node(num_cpus=cores_each, include_dashboard=False, _system_config=health)
            ray.init(self._cluster.address, logging_level=logging.ERROR)
        self.add_far_node()

    def add_far_node(self) -> None:
        from parenv.workers.ray.cluster import on_loopback, preserve_sigterm

        with on_loopback(), preserve_sigterm():
            self._far = self._cluster.add_node(num_cpus=self._cores, resources={"far": 4})

    def kill_far_node(self) -> None:
        """Kill the node with its workers, which would otherwise go on answering calls for up to a second."""
        raylet = self._far.all_processes["raylet"][0].process
        workers = psutil.Process(raylet.pid).children(recursive=True)
        self._cluster.remove_node(self._far, allow_graceful=False)
        for worker in workers:
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.kill()

    def close(self) -> None:
        self._stack.close()


@contextlib.contextmanager
def torchrun(ranks: int, *arguments: Any, **options: Any) -> Iterator[subprocess.Popen[str]]:
    """Python with `arguments`, on so many ranks. They meet at our own store, as torch's listen on every address."""
    from torch.distributed import TCPStore

    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach(), use_libuv=False)
    meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}", "--rdzv-conf=is_host=false"]
    clients = ["MASTER_ADDR=127.0.0.1", f"MASTER_PORT={port}", "TORCHELASTIC_USE_AGENT_STORE=True"]
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--local-addr=127.0.0.1"]
    command = [*launcher, *meeting, "--no-python", "env", *clients, sys.executable, "-u", *map(str, arguments)]
    environment = os.environ | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, env=environment, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()  # which it passes on to the ranks
    del store
