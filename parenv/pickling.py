"""Values on their way to envs in another process."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle


def pickle_separately(values: Sequence[object], what: str) -> list[Any]:
    """Stand-ins that each unpickle as a separate copy of a value as it is now, even if `values` repeats one object.

    Envs that share a worker then share nothing, just as with one process for each.
    """
    distinct = {id(value): value for value in values}
    try:
        pickles = {key: cloudpickle.dumps(value) for key, value in distinct.items()}
    except Exception as error:
        hint = "create what it holds inside the env, or use SerialVecEnv or ThreadVecEnv"
        raise TypeError(f"{what} cannot be pickled for a worker process ({error}); {hint}") from error
    return [_Frozen(pickles[id(value)]) for value in values]


@dataclass
class _Frozen:
    pickled: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return cloudpickle.loads, (self.pickled,)
