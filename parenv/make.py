"""Makes a vector env from a Gymnasium id or a factory."""

import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AutoresetMode

from parenv.backends import RayVecEnv, SerialVecEnv, ShmVecEnv, SubprocVecEnv, ThreadVecEnv
from parenv.batch.protocol import Batch
from parenv.batch.sources import CompiledSource, VectorSource
from parenv.limits import usable_cores
from parenv.options import OPTION_NAMES, ObservationMode, Options, check_choice, check_keywords, check_num_envs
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
NEED_PROCESSES = ("timeout", "recycle_after", "context", "caller_steps")

Wrappers = Sequence[Callable[[Any], Any]]


def make_vec(
    env: str | EnvSpec | Callable[..., Any],
    num_envs: int = 1,
    backend: str = "auto",
    *,
    wrappers: Wrappers = (),
    vectorization_mode: str | gymnasium.VectorizeMode | None = None,
    num_workers: int | None = None,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    copy: bool = True,
    observation_mode: ObservationMode = "same",
    timeout: float | None = None,
    on_error: Literal["raise", "restart"] = "raise",
    recycle_after: int | None = None,
    max_agents: int | None = None,
    caller_steps: bool = False,
    pin_memory: bool = False,
    shared_memory: bool = True,
    context: str | None = None,
    ray_address: str | None = None,
    ray_resources: Mapping[str, float] | None = None,
    **kwargs: Any,
) -> VecEnv:
    """Make `num_envs` copies of an env.

    Args:
        env: A Gymnasium id or spec, or a function that returns a Gymnasium or PettingZoo env.
        num_envs: The number of worlds.
        backend: "serial", "thread", "subproc", "shm" or "ray". "auto" runs a compiled parenv game in this process,
            and any other env in a `SubprocVecEnv`.
        wrappers: Applied to each env, in order. A compiled game that has wrappers runs as single envs.
        vectorization_mode: With "vector_entry_point", each worker holds one vector env: an id's own implementation, or
            what a function `env` makes from `num_envs`. The `wrappers` are then vector wrappers.
        num_workers: The number of workers that share the envs. The default is one for each usable core.
        autoreset_mode: "NextStep", "SameStep" or "Disabled", as in Gymnasium.
        copy: Whether you may keep the observations. If false, they are views that the next step overwrites.
        observation_mode: "same", "different" or a pair of spaces, as in Gymnasium.
        timeout: The seconds that a worker may spend on one reset, step or call.
        on_error: Whether a worker's failure is raised, or its envs are made again in a new worker.
        recycle_after: The number of episodes after which a worker is replaced.
        max_agents: The number of rows for each world, where `possible_agents` does not bound them.
        caller_steps: This process steps the first worker's envs, so a crash in one of them ends the program.
        pin_memory: With the backend "shm" and `copy=False`, page-lock the observations for a GPU.
        shared_memory: If false, everything travels through sockets.
        context: A `multiprocessing` start method. By default, a worker does not run your script.
        ray_address: The Ray cluster to join, as `ray.init` takes it.
        ray_resources: What to reserve for each Ray worker, such as {"CPU": 1, "GPU": 0.25}.
        **kwargs: Each env's arguments. `AsyncVectorEnv`'s `max_concurrency` and `daemon` go to the vector env.
    """
    # An option that is left at its default must not hide one in the env's spec.
    named = {name: value for name, value in locals().items() if name in OPTION_NAMES}
    kwargs |= {name: value for name, value in named.items() if value is not getattr(Options, name)}
    check_num_envs(num_envs)
    check_choice("backend", backend, ["auto", *BACKENDS])
    mode = getattr(vectorization_mode, "value", vectorization_mode)
    check_choice("vectorization_mode", mode, [None, "vector_entry_point"], " (backend= chooses where envs run)")
    if isinstance(env, str | EnvSpec):
        spec = env if isinstance(env, EnvSpec) else find_spec(env)
        if is_compiled(spec) and not wrappers:
            limit = {"max_episode_steps": spec.max_episode_steps} if spec.max_episode_steps else {}
            make: Callable[..., Any] = load_env_creator(str(spec.vector_entry_point))
            envs = make(num_envs=num_envs, backend=backend, **(spec.kwargs | limit | kwargs))
        elif "device" in kwargs and is_compiled(spec):
            raise ValueError("a compiled game takes a device only with no wrappers; leave one of them out")
        elif mode is not None:
            if spec.vector_entry_point is None or spec.additional_wrappers or is_compiled(spec):
                reason = "no vector_entry_point" if spec.vector_entry_point is None else "wrappers for single envs"
                raise ValueError(f"{spec.id} has {reason}; leave vectorization_mode out")
            limit = {"max_episode_steps": spec.max_episode_steps} if spec.max_episode_steps else {}
            envs = _from_vector_factory(
                spec.vector_entry_point, num_envs, backend, wrappers, spec.kwargs | limit | kwargs
            )
        else:
            envs = _from_factory(partial(gymnasium.make, env), num_envs, backend, wrappers, kwargs)
        envs.spec = replace(spec, kwargs=spec.kwargs | _split_kwargs(kwargs)[1])
        return envs
    if not callable(env):
        raise TypeError(f"env must be a Gymnasium id or a function that makes an env, not {env!r}")
    return (_from_factory if mode is None else _from_vector_factory)(env, num_envs, backend, wrappers, kwargs)


def is_compiled(spec: EnvSpec) -> bool:
    """Return whether a spec is a compiled parenv game. Other packages' vector envs may behave differently."""
    entry_point = spec.vector_entry_point
    return isinstance(entry_point, str) and entry_point.startswith("parenv.") and not spec.additional_wrappers


def make_compiled(game: Callable[..., Batch], num_envs: int, backend: str, kwargs: dict[str, Any]) -> VecEnv:
    """Make a vector env of a compiled game, whose constructor takes the number of worlds and then its options."""
    check_num_envs(num_envs)
    options, game_options = _split_kwargs(kwargs)
    check_keywords(game, game_options)
    game(1, **game_options)  # A wrong option is then reported without a worker's traceback.
    if backend == "auto" and any(options.get(name) for name in NEED_PROCESSES):
        backend = "subproc"
    elif backend == "auto":
        if options.get("num_workers") is None:
            options["num_workers"] = max(1, min(usable_cores(), num_envs // WORLDS_PER_THREAD))
        backend = "serial" if options["num_workers"] == 1 else "thread"
    return BACKENDS[backend](CompiledSource(partial(game, **game_options), int(num_envs)), **options)


def _from_factory(
    factory: Callable[..., Any], num_envs: int, backend: str, wrappers: Wrappers, kwargs: dict[str, Any]
) -> VecEnv:
    options, env_options = _split_kwargs(kwargs)
    make = partial(_wrapped, partial(factory, **env_options), tuple(wrappers or ()))
    return BACKENDS["subproc" if backend == "auto" else backend]([make] * num_envs, **options)


def _from_vector_factory(
    factory: str | Callable[..., Any], num_envs: int, backend: str, wrappers: Wrappers, kwargs: dict[str, Any]
) -> VecEnv:
    options, env_options = _split_kwargs(kwargs)
    mode = Options.parse(options).autoreset_mode
    source = VectorSource(partial(_make_vector, factory, env_options, mode, tuple(wrappers or ())), int(num_envs))
    return BACKENDS["subproc" if backend == "auto" else backend](source, **options)


def _make_vector(
    factory: str | Callable[..., Any], kwargs: dict[str, Any], mode: AutoresetMode, wrappers: Wrappers, num_envs: int
) -> Any:
    """Make one worker's vector env. If it takes them, it gets the autoreset mode, and one thread for its one core."""
    make = load_env_creator(factory) if isinstance(factory, str) else factory
    takes = inspect.signature(make).parameters
    defaults = {name: value for name, value in (("autoreset_mode", mode), ("num_threads", 1)) if name in takes}
    if mode is not AutoresetMode.NEXT_STEP and any(each.kind is each.VAR_KEYWORD for each in takes.values()):
        defaults["autoreset_mode"] = mode
    return _wrapped(partial(make, num_envs=num_envs, **defaults | kwargs), wrappers)


def _wrapped(factory: Callable[[], Any], wrappers: Wrappers) -> Any:
    env = factory()
    for wrapper in wrappers:
        env = wrapper(env)
    return env


def _split_kwargs(kwargs: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split keyword arguments into the vector env's and the env's."""
    options = {name: value for name, value in kwargs.items() if name in OPTION_NAMES}
    return options, {name: value for name, value in kwargs.items() if name not in options}


def find_spec(env_id: str) -> EnvSpec:
    """Find a spec as `gymnasium.make` does: import any "module:" prefix, and default to the latest version."""
    module, _, name = env_id.rpartition(":")
    if module:
        importlib.import_module(module)
    versions = [spec for spec in gymnasium.registry.values() if spec.id.rpartition("-v")[0] == name]
    if versions and name not in gymnasium.registry:
        return max(versions, key=lambda spec: spec.version or 0)
    return gymnasium.spec(name)
