"""Checks on what the user passes to `reset` and `step`. They run before anything is sent to a worker."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium import spaces

from parenv.batch.rows import Rows
from parenv.batch.stores import Index
from parenv.batch.validation import SpaceMismatchError
from parenv.selection import RowMap, Selection

Seed = int | Sequence[int | None] | np.ndarray | None


def seeds_by_world(seed: Seed, num_worlds: int) -> Sequence[int | None]:
    if seed is None:
        return [None] * num_worlds
    if not isinstance(seed, Iterable):
        first = _checked_seed(seed)
        return range(first, first + num_worlds)
    seeds = [None if each is None else _checked_seed(each) for each in seed]
    if len(seeds) != num_worlds:
        raise ValueError(f"a list of seeds needs one for each of the {num_worlds} envs, but this has {len(seeds)}")
    return seeds


def split_reset_options(options: object, num_worlds: int) -> tuple[np.ndarray, dict[str, Any] | None]:
    """Which worlds to reset, and the options that they get. The caller's dictionary is left alone."""
    everyone = np.ones(num_worlds, dtype=bool)
    if options is None:
        return everyone, None
    if not isinstance(options, Mapping):
        raise TypeError(f"options must be a dictionary or None, not {options!r}")
    rest = dict(options)
    mask = rest.pop("reset_mask", everyone)
    if not isinstance(mask, np.ndarray) or mask.dtype != bool:
        raise TypeError(f"options['reset_mask'] must be a NumPy array of dtype bool, not {mask!r}")
    if mask.shape != (num_worlds,):
        raise ValueError(
            f"options['reset_mask'] must have shape ({num_worlds},), one flag for each env, not {mask.shape}"
        )
    if not mask.any():
        raise ValueError("options['reset_mask'] must have at least one True value")
    return mask.copy(), rest


def write_actions(actions: Any, selection: Selection, rows: Rows, row_map: RowMap, active: np.ndarray) -> None:
    names = row_map.groups.keys()
    if len(names) > 1 and not (isinstance(actions, Mapping) and actions.keys() == names):
        given = f"the keys {list(actions)}" if isinstance(actions, Mapping) else f"the type {type(actions).__name__}"
        raise ValueError(f"actions must be a dictionary with a batch for each of {list(names)}, but has {given}")
    for index, name in enumerate(names):
        places, size = selection.by_group[index], selection.group_sizes[index]
        batch = actions[name] if len(names) > 1 else actions
        try:
            _write_group(rows, index, places, size, batch)
        except SpaceMismatchError as first:
            owners = row_map.groups[name].rows[places]
            try:
                _write_group(rows, index, places, size, _without_ignored(batch, active[owners]))
            except SpaceMismatchError as second:
                blamed = (
                    second
                    if second.index is not None and active[owners][second.index : second.index + 1].any()
                    else first
                )
                raise ValueError(_complaint(blamed, owners, rows)) from None


def _write_group(rows: Rows, group: int, places: Index, size: int, batch: Any) -> None:
    rows.actions[group].write_batch(places, size, batch)
    if rows.spec.strict_actions and isinstance(space := rows.spec.groups[group].action_space, spaces.Discrete):
        choices = np.asarray(batch)
        if choices.min() < space.start or choices.max() >= space.start + space.n:
            index = int(np.argmax((choices < space.start) | (choices >= space.start + space.n)))
            raise SpaceMismatchError(f"with the value {choices[index]}, but its space is {space}", index)


def _without_ignored(batch: Any, active: np.ndarray) -> Any:
    """An inactive row's action may be anything, such as NaN or None, so give it an active row's."""
    if not (isinstance(batch, list) or (isinstance(batch, np.ndarray) and batch.ndim)) or len(batch) != len(active):
        return batch
    stand_in = batch[int(active.argmax())] if active.any() else 0
    return [action if used else stand_in for action, used in zip(batch, active.tolist(), strict=True)]


def _complaint(mismatch: SpaceMismatchError, owners: np.ndarray, rows: Rows) -> str:
    row = int(owners[mismatch.index if mismatch.index is not None and mismatch.index < len(owners) else 0])
    whose = f"env {row // rows.spec.num_seats}"
    if rows.spec.multi_agent:
        whose = f"agent {rows.agent_ids[row]!r} in {whose}"
    if mismatch.index is None:
        return f"got actions {mismatch}; the batch starts with {whose}"
    return f"{whose} got an action {mismatch}"


def _checked_seed(seed: object) -> int:
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise ValueError(f"a seed must be a whole number, zero or more, not {seed!r}")
    return int(seed)
