"""Where in a cluster each worker runs: on resources that are reserved for it, or on the node with most room."""

import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

import ray
from ray.util import placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from parenv.errors import WorkerError
from parenv.workers.on_ray.cluster import USUAL_SECONDS, living_nodes

_OPTIONS = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
"""The resources for which an actor has an option of their own."""


class Spread:
    """In proportion to the nodes' cores. It reserves nothing, so there is always room for a lost node's workers."""

    def __init__(self) -> None:
        self._homes: dict[int, str] = {}

    def options(self, index: int) -> dict[str, Any]:
        """Ray's, for that worker's actor."""
        self._homes.pop(index, None)
        cores = {node: resources.get("CPU", 0) for node, resources in living_nodes().items()}
        load = Counter(self._homes.values())
        self._homes[index] = home = max(cores, key=lambda node: (cores[node] / (load[node] + 1), -load[node]))
        return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(home, soft=True)}

    def release(self) -> None:
        """It holds nothing."""


class Reserved:
    """A placement group for each worker, which its successors inherit, and which Ray moves off a lost node."""

    def __init__(self, resources: Mapping[str, float], num_workers: int, seconds: float) -> None:
        self._resources, self._seconds = dict(resources), seconds
        self._groups = [placement_group([self._resources]) for _ in range(num_workers)]
        self._deadline, self._begun = time.monotonic() + seconds, set[int]()

    def options(self, index: int) -> dict[str, Any]:
        # A successor waits longer, since Ray takes 15 s or more to be sure that a node is lost.
        seconds = max(self._seconds, USUAL_SECONDS) if index in self._begun else self._seconds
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
        nodes = living_nodes().values()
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
            f"in {seconds:g} s, the Ray cluster found no room for {count} workers with {self._resources} each: "
            f"{', and '.join(reasons) or 'no one node has all of that free'}. Lower ray_resources or num_workers, or "
            "add nodes, with a longer timeout if they start on demand"
        )
