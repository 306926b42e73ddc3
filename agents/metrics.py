"""The numbers that an agent logs during an update, and their means."""

from collections import defaultdict
from collections.abc import Mapping
from numbers import Real

from torch import Tensor

from parenv.agents.distributed import Ranks

Key = tuple[str, str]
"""A kind, which is "losses" or "metrics", and a name."""


class MetricAverages:
    """Averages each logged number over an update. Tensors are read afterwards, so logging never waits for a GPU."""

    def __init__(self) -> None:
        self.prefix = ""
        """This goes before each name. It is the current group's, where there are several."""
        self.pending: list[tuple[Key, Tensor | float]] = []
        self.latest: dict[str, dict[str, float]] = {"losses": {}, "metrics": {}}
        """The most recent mean of each number, by its kind and then its name."""

    def add(self, kind: str, values: Mapping[str, Tensor | float]) -> None:
        """Note one more value of each name."""
        for name, value in values.items():
            if isinstance(value, Tensor) and value.numel() == 1:
                value = value.detach().reshape(())
            elif not isinstance(value, Real):
                raise TypeError(f"the metric {name!r} must be one number, not {value!r:.80}; log its mean")
            self.pending.append(((kind, self.prefix + name), value))

    def average(self, ranks: Ranks) -> None:
        """Update `latest` from the values that every rank has logged since the last call."""
        by_key: dict[Key, list[Tensor | float]] = defaultdict(list)
        for key, value in self.pending:
            by_key[key].append(value)
        self.pending.clear()
        everyone = ranks.gather({key: float(sum(values)) / len(values) for key, values in by_key.items()})
        for kind, name in dict.fromkeys(key for means in everyone for key in means):
            found = [means[kind, name] for means in everyone if (kind, name) in means]
            self.latest[kind][name] = sum(found) / len(found)
