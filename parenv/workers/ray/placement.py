"""Chooses where in a cluster each worker runs: on resources reserved for it, or on the least loaded node."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import ray
from ray.util import placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from parenv.errors import WorkerError
from parenv.limits import ranks_in
from parenv.workers.ray.cluster import MIN_SECONDS, alive_nodes

_OPTIONS = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
"""The resources for which an actor has an option of their own."""
NODE_LOSS_SECONDS = 60.0
"""The time within which Ray declares an unresponsive node lost."""

_echo: Any = ray.remote(max_retries=0)(lambda: True)


class SpreadPlacement:
    """This spreads workers in proportion to the nodes' cores. It reserves none, so a lost node's workers always fit."""

    _nodes: ClassVar[dict[tuple[object, int], str]] = {}
    """The node of every worker of every vector env in this process."""

    def __init__(self, num_workers: int) -> None:
        self._key = object()
        self._avoid_until: dict[str, float] = {}
        self._cores = _cores()
        self._earlier_workers = num_workers * int(os.environ["RANK"]) if ranks_in("WORLD_SIZE") > 1 else 0
        """The number of workers that the lower ranks have."""

    def options(self, index: int) -> dict[str, Any]:
        """Return Ray's options for a worker's actor."""
        is_replacement = self._nodes.pop((self._key, index), None) is not None
        all_cores = _cores() if is_replacement else self._cores
        while True:
            now = time.monotonic()
            cores = {node: count for node, count in all_cores.items() if self._avoid_until.get(node, 0) < now}
            chosen = least_loaded_node(cores or all_cores, self._nodes.values(), self._earlier_workers)
            if not is_replacement or len(cores) < 2 or _responds(chosen):
                break
            self._avoid_until[chosen] = time.monotonic() + NODE_LOSS_SECONDS
        self._nodes[self._key, index] = chosen
        # Ray puts an actor that asks for nothing on any node at all, so it asks for one byte.
        return {"num_cpus": 0, "memory": 1, "scheduling_strategy": NodeAffinitySchedulingStrategy(chosen, soft=True)}

    def release(self) -> None:
        """Stop counting this vector env's workers in the nodes' load."""
        for key in [key for key in self._nodes if key[0] is self._key]:
            del self._nodes[key]


def least_loaded_node(cores: Mapping[str, float], assigned: Iterable[str], others: int) -> str:
    """Return the node for one more worker, given the nodes `assigned` so far and `others` spread in this way first."""

    def best() -> str:
        return max(cores, key=lambda node: (cores[node] / (load[node] + 1), -load[node]))

    total = sum(cores.values()) or 1
    load = Counter({node: int(others * count / total) for node, count in cores.items()})
    for _ in range(others - load.total()):
        load[best()] += 1
    load.update(assigned)
    return best()


def _cores() -> dict[str, float]:
    """Return each node's number of cores, in an order that is the same on every rank."""
    return {node: resources.get("CPU", 0) for node, resources in sorted(alive_nodes().items())}


def _responds(node: str) -> bool:
    """Test a node sooner than Ray would declare it lost. The actor can then reuse the process that this starts."""
    on_node = NodeAffinitySchedulingStrategy(node, soft=False)
    try:
        return ray.get(_echo.options(num_cpus=0, scheduling_strategy=on_node).remote(), timeout=MIN_SECONDS)
    except ray.exceptions.RayError:
        return False


class ReservedPlacement:
    """This gives each worker a placement group, which its replacements inherit and which Ray moves off a lost node."""

    def __init__(self, resources: Mapping[str, float], num_workers: int, seconds: float) -> None:
        self._resources = dict(resources)
        self._seconds = seconds
        self._groups = [placement_group([self._resources]) for _ in range(num_workers)]
        self._deadline = time.monotonic() + seconds
        self._started: set[int] = set()

    def options(self, index: int) -> dict[str, Any]:
        """Wait for a worker's resources, and return Ray's options for its actor."""
        seconds = max(self._seconds, NODE_LOSS_SECONDS) if index in self._started else self._seconds
        left = seconds if index in self._started else self._deadline - time.monotonic()
        if not self._groups[index].wait(max(left, 1)):
            raise WorkerError(self._describe_shortage(seconds))
        self._started.add(index)
        own = {option: self._resources.get(name, 0) or None for name, option in _OPTIONS.items()}
        return own | {
            "num_cpus": self._resources.get("CPU", 0),
            "resources": {name: amount for name, amount in self._resources.items() if name not in _OPTIONS},
            "scheduling_strategy": PlacementGroupSchedulingStrategy(self._groups[index]),
        }

    def release(self) -> None:
        """Give the resources back to the cluster."""
        while self._groups:
            remove_placement_group(self._groups.pop())

    def _describe_shortage(self, seconds: float) -> str:
        count = len(self._groups)
        total, free = ray.cluster_resources(), ray.available_resources()
        nodes = alive_nodes().values()
        kinds = sorted(name for name in total if not name.startswith(("node:", "bundle_")) and "_group_" not in name)
        reasons = []
        for name, amount in self._resources.items():
            if not total.get(name):
                reasons.append(f"it has no {name}, only {', '.join(kinds)}")
            elif amount > (most := max(node.get(name, 0) for node in nodes)):
                reasons.append(f"its largest node has {most:g} {name}")
            elif amount * count > total[name]:
                reasons.append(f"that is {amount * count:g} {name}, and it has {total[name]:g}")
            elif amount > free.get(name, 0):
                reasons.append(f"{free.get(name, 0):g} of its {total[name]:g} {name} are free")
        return (
            f"in {seconds:g} s, the Ray cluster found no room for {count} x {self._resources}, one for each worker: "
            f"{', and '.join(reasons) or 'no one node has all of that free'}. Lower ray_resources or num_workers, or "
            "add nodes, with a longer timeout if they start on demand"
        )
