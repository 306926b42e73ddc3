"""Defines and checks the arguments that every vector env takes."""

import difflib
import inspect
import math
import multiprocessing
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Literal, TypedDict

from gymnasium import Space
from gymnasium.vector import AutoresetMode

from parenv.limits import MAX_ENVS, MAX_WORKERS, usable_cores

ObservationMode = str | tuple[Space, Space]
MAX_WAIT_SECONDS = 2e6
"""A longer timeout counts as this one, of 23 days, because the system's calls take no more."""


class Keywords(TypedDict, total=False):
    """`Keywords` holds the keyword arguments that parenv adds to Gymnasium's. `Options` describes them."""

    num_workers: int | None
    timeout: float | None
    on_error: Literal["raise", "restart"]
    recycle_after: int | None
    max_agents: int | None
    caller_steps: bool
    pin_memory: bool
    ray_address: str | None
    ray_resources: Mapping[str, float] | None


@dataclass(frozen=True)
class Options:
    """The options hold a vector env's arguments, after they have been checked."""

    num_workers: int | None = None
    """The number of workers that share the envs. The default is one for each usable core."""
    copy: bool = True
    """Whether the caller may keep the observations. If false, they are views that the next step overwrites."""
    autoreset_mode: AutoresetMode = AutoresetMode.NEXT_STEP
    observation_mode: ObservationMode = "same"
    timeout: float | None = None
    """The seconds that a worker may spend on one reset, step or call."""
    on_error: str = "raise"
    """What to do when a worker fails: "raise" or "restart"."""
    recycle_after: int | None = None
    """The number of episodes after which a worker is replaced."""
    max_agents: int | None = None
    """The number of rows for each world, where `possible_agents` does not bound them."""
    caller_steps: bool = False
    """For `SubprocVecEnv`: the first worker is the caller itself, so a crash in one of its envs ends the program."""
    pin_memory: bool = False
    """For `ShmVecEnv` with `copy=False`: page-lock the observations for a GPU."""
    ray_address: str | None = None
    """For `RayVecEnv`: the cluster to join, as `ray.init` takes it."""
    ray_resources: Mapping[str, float] | None = None
    """For `RayVecEnv`: what to reserve for each worker, by Ray's names, such as {"CPU": 1, "GPU": 0.25}."""
    shared_memory: bool = True
    context: str | None = None
    """A `multiprocessing` start method. By default a worker is a fresh interpreter that does not run your script."""
    max_concurrency: int | None = None
    """At most this many envs step at once, which caps the number of workers."""
    daemon: bool = True
    """This has no effect. Workers always end with the parent, and may always have children."""
    worker: None = None

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "Options":
        """Make options from keyword arguments, and raise `TypeError` for an unknown name."""
        for name in given:
            if name not in OPTION_NAMES:
                raise TypeError(f"a vector env takes no argument {name!r}{suggestion(name, OPTION_NAMES)}")
        mode = given.get("autoreset_mode", cls.autoreset_mode)
        if not isinstance(mode, AutoresetMode):
            check_choice("autoreset_mode", mode, [known.value for known in AutoresetMode])
        return cls(**{**given, "autoreset_mode": AutoresetMode(mode)})

    def __post_init__(self) -> None:
        if self.worker is not None:
            raise ValueError(
                "worker= is not supported, because a parenv worker steps many envs; "
                "move what your worker function does into a gymnasium.Wrapper"
            )
        for name in ("num_workers", "recycle_after", "max_agents", "max_concurrency"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        for name in ("copy", "shared_memory", "daemon", "pin_memory", "caller_steps"):
            if getattr(self, name) not in (True, False):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}")
        if self.timeout is not None and not (isinstance(self.timeout, Real) and self.timeout > 0):
            raise ValueError(f"timeout must be a positive number of seconds or None, not {self.timeout!r}")
        object.__setattr__(self, "timeout", self.timeout and wait_seconds(self.timeout))
        if self.caller_steps and (self.timeout or self.recycle_after):
            raise ValueError(
                "the caller cannot be killed or replaced, so caller_steps takes no timeout or recycle_after"
            )
        check_choice("on_error", self.on_error, ["raise", "restart"])
        check_choice("context", self.context, [None, *multiprocessing.get_all_start_methods()])
        mode = self.observation_mode
        if not (isinstance(mode, tuple) and len(mode) == 2 and all(isinstance(space, Space) for space in mode)):
            check_choice("observation_mode", mode, ["same", "different"], " or (batch space, single space)")
        if not isinstance(self.ray_address, str | None):
            raise TypeError(f"ray_address must be text, such as '10.0.0.1:6379', not {self.ray_address!r}")
        if self.ray_resources is not None and not (
            isinstance(self.ray_resources, Mapping)
            and all(isinstance(name, str) and _is_amount(amount) for name, amount in self.ray_resources.items())
        ):
            example = '{"CPU": 1, "GPU": 0.25}'
            raise ValueError(f"ray_resources must be names with amounts, such as {example}, not {self.ray_resources!r}")
        if "object_store_memory" in self.reserved:
            raise ValueError("Ray cannot reserve object_store_memory; leave it out of ray_resources")

    @property
    def reserved(self) -> dict[str, float]:
        """The resources to reserve for each Ray worker, without the zero amounts."""
        return {name: float(amount) for name, amount in (self.ray_resources or {}).items() if amount}

    def count_workers(self, num_worlds: int, cores: int | None = None) -> int:
        """Return how many workers to start for `num_worlds`. By default, `cores` is the number of usable cores."""
        cap = self.max_concurrency or num_worlds
        wanted = self.num_workers or (num_worlds if self.recycle_after else min(cores or usable_cores(), cap))
        count = int(min(wanted, num_worlds))
        if self.recycle_after and count < num_worlds:
            raise ValueError(
                "recycle_after needs a worker for each env, since envs that share one never finish their episodes "
                f"together; leave num_workers out, or make it {num_worlds}"
            )
        if count > cap:
            raise ValueError(f"{count} workers would step more than max_concurrency={cap} envs at once; drop one limit")
        if count > MAX_WORKERS:
            raise ValueError(f"{count:,} workers is past parenv's limit of {MAX_WORKERS:,}; lower num_workers")
        return count


OPTION_NAMES = frozenset(field.name for field in fields(Options))


def _is_amount(value: object) -> bool:
    return isinstance(value, Real) and 0 <= float(value) < math.inf


def wait_seconds(timeout: float) -> float:
    """Return a timeout that the system's calls take, or raise `ValueError` if it is not a number of seconds."""
    if not isinstance(timeout, Real) or timeout != timeout:
        raise ValueError(f"timeout must be a number of seconds or None, not {timeout!r}")
    return float(min(max(timeout, 0), MAX_WAIT_SECONDS))


def check_count(name: str, value: object) -> None:
    """Raise `ValueError` unless `value` is a whole number of at least 1."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}")


def check_num_envs(count: int) -> None:
    """Raise `ValueError` unless one vector env can hold this many envs."""
    check_count("num_envs", count)
    if count > MAX_ENVS:
        raise ValueError(f"{count:,} envs is past parenv's limit of {MAX_ENVS:,} in one vector env")


def check_choice(name: str, value: object, choices: Iterable[object], others: str = "") -> None:
    """Raise `ValueError` unless `value` is one of `choices`. `others` describes further choices in the message."""
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}{others}, not {value!r}")


def check_keywords(maker: Callable[..., Any], given: Iterable[str]) -> None:
    """Raise `TypeError` if `maker` does not take one of the `given` keyword arguments."""
    known = inspect.signature(maker).parameters
    for name in given:
        if name not in known and not any(each.kind is each.VAR_KEYWORD for each in known.values()):
            raise TypeError(f"the env takes no argument {name!r}{suggestion(name, known)}")


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return "; did you mean ...?" with the closest of the `known` words, or an empty string if none is close."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""
