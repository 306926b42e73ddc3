"""`make_vec`: a vector env from an id or a factory."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from parenv.backends import RayVecEnv, SerialVecEnv, ShmVecEnv, SubprocVecEnv, ThreadVecEnv
from parenv.batch.protocol import Batch
from parenv.batch.sources import CompiledSource, check_num_envs
from parenv.limits import usable_cores
from parenv.options import OPTION_NAMES, check_choice, check_count, check_keywords
from parenv.vector import VecEnv

BACKENDS: dict[str, Callable[..., VecEnv]] = {
    "serial": SerialVecEnv,
    "thread": ThreadVecEnv,
    "subproc": SubprocVecEnv,
    "shm": ShmVecEnv,
    "ray": RayVecEnv,
}
WORLDS_PER_THREAD = 32768
"""A compiled game steps fewer worlds than this in about the time that it takes to wake a thread."""
_NEED_PROCESSES = ("timeout", "recycle_after", "context")


def make_vec(
    env: str | EnvSpec | Callable[..., Any],
    num_envs: int = 1,
    backend: str = "auto",
    *,
    wrappers: Sequence[Callable[[Any], Any]] = (),
    **kwargs: Any,
) -> VecEnv:
    """Make `num_envs` copies of an env.

    Args:
        env: A Gymnasium id or spec, or a function that returns a Gymnasium or PettingZoo env.
        num_envs: How many worlds.
        backend: "serial", "thread", "subproc", "shm" or "ray". "auto" runs a compiled parenv game in this process,
            and any other env in a `SubprocVecEnv`.
        wrappers: Applied to each env, in order. A compiled game that has wrappers runs as single envs.
        **kwargs: Those that `SubprocVecEnv` takes go to the vector env, and the rest to each env.
    """
    check_count("num_envs", num_envs)
    check_num_envs(num_envs)
    check_choice("backend", backend, ["auto", *BACKENDS])
    if isinstance(env, str | EnvSpec):
        spec = env if isinstance(env, EnvSpec) else find_spec(env)
        if is_compiled(spec) and not wrappers:
            limit = {"max_episode_steps": spec.max_episode_steps} if spec.max_episode_steps else {}
            make: Callable[..., Any] = load_env_creator(str(spec.vector_entry_point))
            envs = make(num_envs=num_envs, backend=backend, **(spec.kwargs | limit | kwargs))
        elif "device" in kwargs and is_compiled(spec):
            raise ValueError("a compiled game takes a device only with no wrappers; leave one of them out")
        else:
            envs = _of_factory(partial(gymnasium.make, env), num_envs, backend, wrappers, kwargs)
        envs.spec = replace(spec, kwargs=spec.kwargs | _split(kwargs)[1])
        return envs
    if not callable(env):
        raise TypeError(f"env must be a Gymnasium id or a function that makes an env, not {env!r}")
    return _of_factory(env, num_envs, backend, wrappers, kwargs)


def is_compiled(spec: EnvSpec) -> bool:
    """Another package's vector entry point may differ from its single env in observations and seeding."""
    entry_point = spec.vector_entry_point
    return isinstance(entry_point, str) and entry_point.startswith("parenv.") and not spec.additional_wrappers


def make_compiled(game: Callable[..., Batch], num_envs: int, backend: str, kwargs: dict[str, Any]) -> VecEnv:
    """A vector env over a compiled game, whose constructor takes the number of worlds and then its own options."""
    check_count("num_envs", num_envs)
    check_num_envs(num_envs)
    options, game_options = _split(kwargs)
    check_keywords(game, game_options)
    game(1, **game_options)  # a wrong option is reported from here, with no worker's traceback round it
    if backend == "auto" and any(options.get(name) is not None for name in _NEED_PROCESSES):
        backend = "subproc"
    elif backend == "auto":
        if options.get("num_workers") is None:
            options["num_workers"] = max(1, min(usable_cores(), num_envs // WORLDS_PER_THREAD))
        backend = "serial" if options["num_workers"] == 1 else "thread"
    return BACKENDS[backend](CompiledSource(partial(game, **game_options), int(num_envs)), **options)


def _of_factory(
    factory: Callable[..., Any],
    count: int,
    backend: str,
    wrappers: Sequence[Callable[[Any], Any]],
    kwargs: dict[str, Any],
) -> VecEnv:
    options, env_options = _split(kwargs)
    make = partial(_wrapped, partial(factory, **env_options), tuple(wrappers or ()))
    return BACKENDS["subproc" if backend == "auto" else backend]([make] * count, **options)


def _wrapped(factory: Callable[[], Any], wrappers: Sequence[Callable[[Any], Any]]) -> Any:
    env = factory()
    for wrapper in wrappers:
        env = wrapper(env)
    return env


def _split(kwargs: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The vector env's arguments, and the env's."""
    options = {name: value for name, value in kwargs.items() if name in OPTION_NAMES}
    return options, {name: value for name, value in kwargs.items() if name not in options}


def find_spec(env_id: str) -> EnvSpec:
    """As `gymnasium.make` finds it: after importing a "module:" prefix, and at the latest version if none is named."""
    module, _, name = env_id.rpartition(":")
    if module:
        importlib.import_module(module)
    versions = [spec for spec in gymnasium.registry.values() if spec.id.rpartition("-v")[0] == name]
    if versions and name not in gymnasium.registry:
        return max(versions, key=lambda spec: spec.version or 0)
    return gymnasium.spec(name)
