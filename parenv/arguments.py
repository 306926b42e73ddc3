"""Checks the arguments of `reset` and `step`, before anything is sent to a worker."""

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
    """Return a seed or None for each world, by Gymnasium's rule that world i gets `seed + i`."""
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
    """Return the mask of the worlds to reset, and the options for the envs. The caller's dictionary is not changed."""
    all_worlds = np.ones(num_worlds, dtype=bool)
    if options is None:
        return all_worlds, None
    if not isinstance(options, Mapping):
        raise TypeError(f"options must be a dictionary or None, not {options!r}")
    rest = dict(options)
    mask = rest.pop("reset_mask", all_worlds)
    if not isinstance(mask, np.ndarray) or mask.dtype != bool:
        raise TypeError(f"options['reset_mask'] must be a NumPy array of dtype bool, not {mask!r}")
    if mask.shape != (shape := (num_worlds,)):
        raise ValueError(f"options['reset_mask'] must have shape {shape}, one flag for each env, not {mask.shape}")
    if not mask.any():
        raise ValueError("options['reset_mask'] must have at least one True value")
    return mask.copy(), rest


def write_actions(actions: Any, selection: Selection, rows: Rows, row_map: RowMap, active: np.ndarray) -> None:
    """Write a batch of actions to the selected rows, or raise a `ValueError` that names the row at fault."""
    names = row_map.groups.keys()
    if len(names) > 1 and not (isinstance(actions, Mapping) and actions.keys() == names):
        given = f"the keys {list(actions)}" if isinstance(actions, Mapping) else f"the type {type(actions).__name__}"
        raise ValueError(f"actions must be a dictionary with a batch for each of {list(names)}, but has {given}")
    for index, name in enumerate(names):
        indices = selection.by_group[index]
        size = selection.group_sizes[index]
        batch = actions[name] if len(names) > 1 else actions
        try:
            _write_group(rows, index, indices, size, batch)
        except SpaceMismatchError as first:
            row_numbers = row_map.groups[name].rows[indices]
            try:
                _write_group(rows, index, indices, size, _replace_inactive(batch, active[row_numbers]))
            except SpaceMismatchError as second:
                is_active = second.index is not None and active[row_numbers][second.index : second.index + 1].any()
                raise ValueError(_error_message(second if is_active else first, row_numbers, rows)) from None


def _write_group(rows: Rows, group: int, indices: Index, size: int, batch: Any) -> None:
    rows.actions[group].write_batch(indices, size, batch)
    if rows.spec.strict_actions and isinstance(space := rows.spec.groups[group].action_space, spaces.Discrete):
        actions = np.asarray(batch)
        if actions.min() < space.start or actions.max() >= space.start + space.n:
            index = int(np.argmax((actions < space.start) | (actions >= space.start + space.n)))
            raise SpaceMismatchError(f"with the value {actions[index]}, but its space is {space}", index)


def _replace_inactive(batch: Any, active: np.ndarray) -> Any:
    """Replace the actions of inactive rows, which may be anything (such as NaN or None), with an active row's."""
    if not (isinstance(batch, list) or (isinstance(batch, np.ndarray) and batch.ndim)) or len(batch) != len(active):
        return batch
    substitute = batch[int(active.argmax())] if active.any() else 0
    return [action if used else substitute for action, used in zip(batch, active.tolist(), strict=True)]


def _error_message(mismatch: SpaceMismatchError, row_numbers: np.ndarray, rows: Rows) -> str:
    row = int(row_numbers[mismatch.index if mismatch.index is not None and mismatch.index < len(row_numbers) else 0])
    whose = f"env {row // rows.spec.num_slots}"
    if rows.spec.multi_agent:
        whose = f"agent {rows.agent_ids[row]!r} in {whose}"
    if mismatch.index is None:
        return f"got actions {mismatch}; the batch starts with {whose}"
    return f"{whose} got an action {mismatch}"


def _checked_seed(seed: object) -> int:
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise ValueError(f"a seed must be a whole number, zero or more, not {seed!r}")
    return int(seed)
