"""Implements `parenv check ENV`, which tests an env's spaces, seeding, numeric values and reuse of buffers."""

import contextlib
import traceback
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from gymnasium.utils.env_checker import data_equivalence

from parenv.batch.adapters import adapt
from parenv.batch.stores import FIXED_SIZE
from parenv.batch.validation import SpaceMismatchError, as_reward, validate_array
from parenv.errors import ContractError
from parenv.make import find_spec
from parenv.options import check_count
from parenv.tools.rollout import TimeStep, random_rollout

_NAN_HINT = "look for a division by zero, or a simulation that has blown up"
CHECKS = {
    "runs": "runs without an error",
    "spaces": "keeps to its spaces",
    "finite": "returns no NaN or infinity",
    "buffers": "leaves the arrays that it has returned alone",
    "seed": "repeats from a seed",
}


@dataclass(frozen=True)
class Report:
    """A report lists the problems that `check_env` found. It is true if there are none."""

    problems: dict[str, str]
    """The first fault of each kind: "runs", "spaces", "finite", "buffers" or "seed"."""

    def __bool__(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        passed = "?    " if "runs" in self.problems else "ok   "  # An incomplete rollout proves nothing.
        lines = (
            f"FAIL {title}: {self.problems[kind]}" if kind in self.problems else f"{passed}{title}"
            for kind, title in CHECKS.items()
        )
        return "\n".join(lines)

    __repr__ = __str__


def check_env(env: str | Callable[[], Any], *, steps: int = 1000, seed: int = 0) -> Report:
    """Step an env with random actions, and report its problems. In a test, write `assert check_env(make_env)`.

    Args:
        env: A Gymnasium id, or a function that makes a Gymnasium or PettingZoo env.
        steps: The number of steps in each of the three rollouts.
        seed: Seeds the first reset of each rollout, and the actions.
    """
    check_count("steps", steps)
    if not (isinstance(env, str) or callable(env)):
        raise TypeError(f"check_env takes an id, or a function that makes the env such as lambda: MyEnv(), not {env!r}")
    make = (lambda: gymnasium.make(env, disable_env_checker=True)) if isinstance(env, str) else env
    problems: dict[str, str] = {}
    if isinstance(env, str):
        find_spec(env)  # An unknown id is the caller's mistake, so it is raised and not reported.
    # The same env again shows state that a reset leaves behind, and a new one shows randomness in the constructor.
    with _open_env(make, problems) as instance:
        first = _check_rollout(instance, steps, seed, problems)
        _compare(
            first, _check_rollout(instance, steps, seed, problems), problems, "reset does not clear all of its state"
        )
    if not {"runs", "seed"} & problems.keys():
        with _open_env(make, problems) as instance:
            _compare(
                first, _check_rollout(instance, steps, seed, problems), problems, "its constructor draws at random"
            )
    return Report(problems)


@contextlib.contextmanager
def _open_env(make: Callable[[], Any], problems: dict[str, str]) -> Iterator[Any]:
    env = None
    try:
        env = make()
        env = adapt(env)
    except (Exception, SystemExit) as error:
        problems.setdefault("runs", f"making it {_describe_error(error)}")
    yield env
    try:
        getattr(env, "close", lambda: None)()
    except (Exception, SystemExit) as error:
        problems.setdefault("runs", f"closing it {_describe_error(error)}")


def _check_rollout(env: Any, steps: int, seed: int, problems: dict[str, str]) -> list[TimeStep]:
    """Run one rollout and record its problems. Return a copy of each time step as it was when the env gave it."""
    recent: list[TimeStep] = []
    copies: list[TimeStep] = []
    try:
        for latest in islice(random_rollout(env, seed), steps):
            for earlier, copy in zip(recent, copies[len(copies) - len(recent) :], strict=True):
                if not _equal(earlier.observation, copy.observation):
                    hint = "parenv copes, but a replay buffer or a wrapper may not, so return a copy"
                    problems.setdefault("buffers", f"the observation of {earlier.where} was changed later; {hint}")
            recent = recent[-8:] + latest
            for step in latest:
                copies.append(step._replace(observation=deepcopy(step.observation), reward=as_reward(step.reward)))
                for kind, fault in _space_problems(step.space, step.observation, "observation"):
                    problems.setdefault(kind, f"at {step.where}, {fault}")
                if not np.isfinite(copies[-1].reward):
                    problems.setdefault("finite", f"at {step.where}, the reward is {step.reward}; {_NAN_HINT}")
    except (Exception, SystemExit) as error:
        when = f"after {copies[-1].where}" if copies else "on its first reset"
        problems.setdefault(
            "runs", f"{when}, it {error if isinstance(error, ContractError) else _describe_error(error)}"
        )
    return copies


def _describe_error(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"raised {type(error).__name__}{place}: {error}" if "\n" in str(error) else f"raised {error!r}{place}"


def _compare(first: list[TimeStep], second: list[TimeStep], problems: dict[str, str], suspect: str) -> None:
    for one, other in zip(first, second, strict=False):
        if not _equal(one[2:], other[2:]):
            hint = "use only one generator, and seed it in reset, as super().reset(seed=seed) does self.np_random"
            cause = f"Either {suspect}, or it uses np.random or random; {hint}"
            problems.setdefault("seed", f"two runs with the same seed and actions differ at {one.where}. {cause}")
            return


def _equal(one: Any, other: Any) -> bool:
    """Return whether two values are exactly equal, counting NaN as equal to itself."""
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(_equal(one[key], other[key]) for key in one)
    if isinstance(one, tuple | list) and isinstance(other, tuple | list):
        return len(one) == len(other) and all(map(_equal, one, other))
    if np.asarray(one).dtype.kind == "f" == np.asarray(other).dtype.kind:
        return np.array_equal(one, other, equal_nan=True)
    return bool(data_equivalence(one, other, exact=True))


def _space_problems(space: Space, value: Any, name: str) -> Iterator[tuple[str, str]]:
    """Yield the kind and the description of each way in which `value` is not a finite member of `space`."""
    if isinstance(space, spaces.Dict) and isinstance(value, Mapping) and value.keys() == space.spaces.keys():
        for key, part in space.spaces.items():
            yield from _space_problems(part, value[key], f"{name}[{key!r}]")
    elif isinstance(space, spaces.Tuple) and isinstance(value, tuple | list) and len(value) == len(space):
        for index, part in enumerate(space.spaces):
            yield from _space_problems(part, value[index], f"{name}[{index}]")
    elif isinstance(space, FIXED_SIZE):
        yield from _array_problems(space, value, name)
    elif not space.contains(value):
        shown = f"has the keys {list(value)}" if isinstance(value, Mapping) else f"is {value!r:.200}"
        yield "spaces", f"the {name} {shown}, which is not in {space}; change one to match the other"


def _array_problems(space: Space, value: Any, name: str) -> Iterator[tuple[str, str]]:
    try:
        array = validate_array(value, space.shape or (), np.dtype(space.dtype)).astype(space.dtype)
    except SpaceMismatchError as mismatch:
        yield "spaces", f"it gave an {name} {mismatch}, but the space is {space}; change one to match the other"
        return
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist()
        yield "finite", f"{name}{index} is {np.atleast_1d(array)[tuple(index)]}; {_NAN_HINT}"
    elif isinstance(space, spaces.Box) and (outside := (array < space.low) | (array > space.high)).any():
        at = tuple(np.argwhere(outside)[0].tolist())
        bounds = f"{space.low[at]:g} to {space.high[at]:g}"
        yield "spaces", f"{name}{list(at) or ''} is {array[at]:g}, outside {bounds}; clip it, or widen the space"
    elif not space.contains(array):
        yield "spaces", f"the {name} is {array}, which is not in {space}; change one to match the other"
