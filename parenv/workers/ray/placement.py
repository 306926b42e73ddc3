"""Where in a cluster each worker runs: on resources that are reserved for it, or on the node with most room."""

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
LOSS_SECONDS = 60.0
"""By when Ray is sure that a node which does not answer is lost."""

_echo: Any = ray.remote(max_retries=0)(lambda: True)


class SpreadPlacement:
    """In proportion to the nodes' cores. It reserves no core, so there is always room for a lost node's workers."""

    _homes: ClassVar[dict[tuple[object, int], str]] = {}
    """Of every vector env's workers in this process."""

    def __init__(self, num_workers: int) -> None:
        self._key, self._suspects = object(), dict[str, float]()
        self._cores = _cores()
        self._before = num_workers * int(os.environ["RANK"]) if ranks_in("WORLD_SIZE") > 1 else 0
        """The workers of the ranks before this one."""

    def options(self, index: int) -> dict[str, Any]:
        """Ray's, for that worker's actor."""
        is_successor = self._homes.pop((self._key, index), None) is not None
        everywhere = _cores() if is_successor else self._cores
        while True:
            cores = {
                node: count for node, count in everywhere.items() if self._suspects.get(node, 0) < time.monotonic()
            }
            home = least_loaded_node(cores or everywhere, self._homes.values(), self._before)
            if not is_successor or len(cores) < 2 or _answers(home):
                break
            self._suspects[home] = time.monotonic() + LOSS_SECONDS
        self._homes[self._key, index] = home
        # Ray puts an actor that asks for nothing on any node at all, so it asks for one byte.
        return {"num_cpus": 0, "memory": 1, "scheduling_strategy": NodeAffinitySchedulingStrategy(home, soft=True)}

    def release(self) -> None:
        for key in [key for key in self._homes if key[0] is self._key]:
            del self._homes[key]


def least_loaded_node(cores: Mapping[str, float], homes: Iterable[str], others: int) -> str:
    """The node for one more worker, beside those at `homes`, and `others` that were spread in the same way first."""

    def best() -> str:
        return max(cores, key=lambda node: (cores[node] / (load[node] + 1), -load[node]))

    total = sum(cores.values()) or 1
    load = Counter({node: int(others * count / total) for node, count in cores.items()})
    for _ in range(others - load.total()):
        load[best()] += 1
    load.update(homes)
    return best()


def _cores() -> dict[str, float]:
    """By node, in an order that is the same on every rank."""
    return {node: resources.get("CPU", 0) for node, resources in sorted(alive_nodes().items())}


def _answers(node: str) -> bool:
    """Sooner than Ray would find that it is lost. The process that this starts is then there for the actor."""
    there = NodeAffinitySchedulingStrategy(node, soft=False)
    try:
        return ray.get(_echo.options(num_cpus=0, scheduling_strategy=there).remote(), timeout=MIN_SECONDS)
    except ray.exceptions.RayError:
        return False


class ReservedPlacement:
    """A placement group for each worker, which its successors inherit, and which Ray moves off a lost node."""

    def __init__(self, resources: Mapping[str, float], num_workers: int, seconds: float) -> None:
        self._resources, self._seconds = dict(resources), seconds
        self._groups = [placement_group([self._resources]) for _ in range(num_workers)]
        self._deadline, self._begun = time.monotonic() + seconds, set[int]()

    def options(self, index: int) -> dict[str, Any]:
        seconds = max(self._seconds, LOSS_SECONDS) if index in self._begun else self._seconds
        left = seconds if index in self._begun else self._deadline - time.monotonic()
        if not self._groups[index].wait(max(left, 1)):
            raise WorkerError(self._shortage(seconds))
        self._begun.add(index)
        own = {option: self._resources.get(name, 0) or None for name, option in _OPTIONS.items()}
        return own | {
            "num_cpus": self._resources.get("CPU", 0),
            "resources": {name: amount for name, amount in self._resources.items() if name not in _OPTIONS},
            "scheduling_strategy": PlacementGroupSchedulingStrategy(self._groups[index]),
        }

    def release(self) -> None:
        while self._groups:
            remove_placement_group(self._groups.pop())

    def _shortage(self, seconds: float) -> str:
        count, total, free = len(self._groups), ray.cluster_resources(), ray.available_resources()
        nodes = alive_nodes().values()
        kinds, reasons = (
            sorted(name for name in total if not name.startswith(("node:", "bundle_")) and "_group_" not in name),
            [],
        )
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
