"""The base class of every compiled game."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple, overload

import numpy as np

from parenv.batch.protocol import SKIP, ResetOptions
from parenv.batch.rows import Rows
from parenv.batch.single import WorldView
from parenv.batch.spec import WorldSpec
from parenv.batch.stores import ArrayStore
from parenv.envs.jit.decorators import kernel
from parenv.envs.jit.streams import seed_streams
from parenv.infos.columns import Column
from parenv.options import check_choice, check_count

NO_LIMIT = 2**62

Arrays = tuple[np.ndarray, ...]
Phase = tuple[Callable[..., None], int]
"""A rule, `phase(index, orders, actions, params, state, out)`, and the number of GPU threads that call it."""


class Outputs(NamedTuple):
    """The arrays that a step writes. `ended` is [worlds], and the others are [rows, ...].

    Only a multi-agent game writes `active` and `ended`. For the others, they follow from the two flags.
    """

    observations: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    active: np.ndarray
    ended: np.ndarray


class Portable(NamedTuple):
    """A game's step with all that it reads and writes, so that a GPU can run it on copies.

    Attributes:
        phases: The rules of the step. Each finishes before the next begins.
        actions, params, state, out: The rules' arguments, made of numbers, contiguous arrays and tuples of them.
        observations: What the env returns. Each is a view of an array among the arguments.
    """

    phases: Sequence[Phase]
    actions: np.ndarray
    params: Any
    state: Any
    out: Outputs
    observations: np.ndarray | dict[str, np.ndarray]


class CompiledBatch(ABC):
    """A `Batch` whose worlds are arrays that one kernel call advances.

    A subclass's constructor takes the number of worlds and then its options, and sets these attributes. They must hold
    whole arrays and no views, because copying or pickling a game would part a view from its array.

    Attributes:
        _params: The kernel's constant argument.
        _state: The arrays that the kernel updates, as a tuple.
        _phases: The step as a GPU runs it, with the number of threads for each world.
        _kernel: The step as a CPU runs it, `kernel(orders, actions, params, state, out)`. Its `out` is the `Outputs`
            as a plain tuple, because Numba takes a microsecond longer to recognise a named one.
    """

    _params: Any
    _state: Any
    _phases: Sequence[Phase]
    _kernel: Callable[..., None]

    def __init__(self, num_worlds: int, spec: WorldSpec) -> None:
        check_choice("render_mode", spec.render_mode, [None, *spec.metadata["render_modes"]])
        self.spec = replace(spec, strict_actions=True)
        self.specs = [self.spec] * num_worlds
        self.envs = WorldViews(self)
        self.seeds: dict[int, int] = {}
        self._worlds = np.arange(num_worlds)
        self._streams = np.random.default_rng().integers(2**64, size=num_worlds, dtype=np.uint64)

    @abstractmethod
    def _saved_arrays(self) -> dict[str, np.ndarray]:
        """Return all that the worlds remember. Checkpoints store the names, so they must not change."""

    @abstractmethod
    def _render(self, world: int) -> Any:
        """Draw a world in the game's render mode, which is not None."""

    @abstractmethod
    def infos(self) -> dict[str, np.ndarray]:
        """Return the infos of every step, as views [rows, ...] of the kernel's state."""

    def final_infos(self) -> dict[str, np.ndarray]:
        """Return the infos that only an episode's last step has, as views [rows, ...] of the kernel's state."""
        return {}

    @property
    def state(self) -> dict[str, np.ndarray]:
        """The live arrays of a snapshot. A structured array gives one for each field, with its own name as a prefix."""
        return {
            name + field: array[field] if field else array
            for name, array in self._saved_arrays().items()
            for field in array.dtype.names or [""]
        }

    def seed(self, seeds: Mapping[int, int]) -> None:
        """Seed some worlds' random streams, given a seed by world."""
        self.seeds.update(seeds)
        values = np.fromiter((seed % 2**64 for seed in seeds.values()), np.uint64)
        seed_streams(self._streams, np.fromiter(seeds, np.int64), values)

    def compile(self) -> None:
        """Compile the kernel now, so that no step's timeout has to allow for it."""
        self._run(Rows(self.spec, 1, range(1)), np.full(1, SKIP, np.int8))

    def advance(self, rows: Rows, orders: np.ndarray, seeds: Mapping[int, int], options: ResetOptions) -> list[Column]:
        """Step, reset or skip each world as `orders` [worlds] say, and return the infos. `options` are ignored."""
        if seeds:
            self.seed(seeds)
        self._run(rows, orders)
        return self._finish_step(rows, orders)

    def last_observation(self, rows: Rows, world: int) -> Any:
        """Return a copy of a single-agent world's latest observation."""
        return rows.observations[0].unbatch(slice(world, world + 1))[0]

    def render(self, world: int) -> Any:
        """Draw a world, or return None if the game has no render mode."""
        return None if self.spec.render_mode is None else self._render(world)

    def portable(self, actions: np.ndarray) -> Portable:
        """Describe the step for a GPU, which reads `actions` [rows, ...] and writes to new output arrays."""
        num_worlds, num_rows = len(self.specs), len(actions)
        space = self.spec.groups[0].observation_space
        observations = np.zeros((num_rows, *(space.shape or ())), space.dtype)
        flags = (np.zeros(size, bool) for size in (num_rows, num_rows, num_rows, num_worlds))
        out = Outputs(observations, np.zeros(num_rows), *flags)
        phases = [(phase, threads * num_worlds) for phase, threads in self._phases]
        return Portable(phases, actions, self._params, self._state, out, observations)

    def _run(self, rows: Rows, orders: np.ndarray) -> None:
        self._call_kernel(rows, orders, array_of(rows.actions[0]), array_of(rows.observations[0]))

    def _call_kernel(self, rows: Rows, orders: np.ndarray, actions: np.ndarray, observations: np.ndarray) -> None:
        out = (observations, rows.rewards, rows.terminated, rows.truncated, rows.active, rows.ended)
        self._kernel(orders.astype(np.int8, copy=False), actions, self._params, self._state, out)

    def _finish_step(self, rows: Rows, orders: np.ndarray) -> list[Column]:
        """Write what the kernel does not, and return the infos of the worlds that were not skipped."""
        rows.end_single_agent_step()
        if SKIP in orders.tobytes():  # This is ten times as fast as a NumPy reduction on a small batch.
            advanced = orders != SKIP
            return info_columns(self.infos(), advanced) + info_columns(self.final_infos(), advanced & rows.ended)
        columns = [Column((key,), self._worlds, values.copy()) for key, values in self.infos().items()]
        final_infos = self.final_infos()
        return columns + info_columns(final_infos, rows.ended) if final_infos else columns


class WorldViews(Sequence[WorldView]):
    """A compiled game's `Batch.envs`. The views are made on demand, since a game may have millions of worlds."""

    def __init__(self, batch: CompiledBatch) -> None:
        self._batch = batch

    def __len__(self) -> int:
        return len(self._batch.specs)

    @overload
    def __getitem__(self, index: int) -> WorldView: ...

    @overload
    def __getitem__(self, index: slice) -> list[WorldView]: ...

    def __getitem__(self, index: int | slice) -> WorldView | list[WorldView]:
        world = range(len(self))[index]
        if isinstance(world, range):
            return [self[each] for each in world]
        return WorldView(partial(self._batch.render, world), self._batch.spec, self._batch.seeds.get(world))


@cache
def loop_over_worlds(phase: Callable[..., None]) -> Callable[..., None]:
    """Return the CPU's kernel for a game whose step is one phase, with a thread for each world."""

    @kernel
    def advance(orders: np.ndarray, actions: np.ndarray, params: Any, state: Any, arrays: Arrays) -> None:
        out = Outputs(*arrays)  # Inside the loop, this would count references for every world.
        for world in range(len(orders)):
            phase(world, orders, actions, params, state, out)

    return advance


def parse_limit(name: str, value: int | None) -> int:
    """Check an option that is a positive count or None, and return it as an int64 in which None is `NO_LIMIT`."""
    check_count(name, limit := NO_LIMIT if value is None else value)
    return min(int(limit), NO_LIMIT)


def info_columns(infos: Mapping[str, np.ndarray], mask: np.ndarray) -> list[Column]:
    """Copy out the infos of the rows in `mask`."""
    (rows,) = mask.nonzero()
    return [Column((key,), rows, values[rows]) for key, values in infos.items()] if len(rows) else []


def array_of(store: object) -> np.ndarray:
    """Return the array behind the rows' store for a space of one array."""
    assert isinstance(store, ArrayStore)
    return store.array
