"""Pickles values for envs in another process."""

from collections.abc import Sequence
from typing import Any

import cloudpickle


class Reduced:
    """This placeholder unpickles as whatever its arguments describe. They are the return value of a `__reduce__`."""

    def __init__(self, *reduction: Any) -> None:
        self._reduction = reduction

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduction


def pickle_separately(values: Sequence[object], name: str) -> list[Any]:
    """Return placeholders that each unpickle as a separate copy of a value, even if `values` repeats one object.

    Envs in the same worker then share nothing, just as if each had a process of its own.

    Raises:
        TypeError: A value cannot be pickled. The message calls it `name`.
    """
    distinct = {id(value): value for value in values}
    try:
        pickles = {key: cloudpickle.dumps(value) for key, value in distinct.items()}
    except Exception as error:
        hint = "create what it holds inside the env, or use SerialVecEnv or ThreadVecEnv"
        raise TypeError(f"{name} cannot be pickled for a worker process ({error}); {hint}") from error
    return [Reduced(cloudpickle.loads, (pickles[id(value)],)) for value in values]
