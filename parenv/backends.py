"""The constructors of `VecEnv`. Each chooses where the workers run and how they are signalled."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from gymnasium.vector import AutoresetMode

from parenv import pinning
from parenv.batch.sources import Compiled, EnvFactory, Factories, Source
from parenv.batch.stores import variable_parts
from parenv.errors import OnePerProcessError, require_extra
from parenv.options import Keywords, ObservationMode, Options
from parenv.vector import VecEnv
from parenv.workers.local import SerialTransport, ThreadTransport
from parenv.workers.messages import Transport
from parenv.workers.process import ProcessTransport

if TYPE_CHECKING:
    from parenv.workers.on_ray.cluster import Cluster

EnvFactories = Iterable[EnvFactory] | Compiled


class _AsyncKeywords(Keywords, total=False):
    """`AsyncVectorEnv`'s own arguments, which every backend takes so that they can stand in for each other."""

    shared_memory: bool
    context: str | None
    daemon: bool
    worker: None
    max_concurrency: int | None


class _SyncLikeVecEnv(VecEnv):
    """Takes `SyncVectorEnv`'s arguments."""

    def __init__(
        self,
        env_fns: EnvFactories,
        copy: bool = True,
        observation_mode: ObservationMode = "same",
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **keywords: Unpack[_AsyncKeywords],
    ) -> None:
        modes = {"copy": copy, "observation_mode": observation_mode, "autoreset_mode": autoreset_mode}
        self._start(*_parse(self, env_fns, {**modes, **keywords}))

    def _start(self, source: Source, options: Options) -> None:
        raise NotImplementedError


class _InProcessVecEnv(_SyncLikeVecEnv):
    _transport: type[SerialTransport]
    _default_workers: int | None

    def _start(self, source: Source, options: Options) -> None:
        options = replace(options, num_workers=options.num_workers or self._default_workers)
        for name, reason in (("timeout", "kill a stuck thread"), ("recycle_after", "free what an env has leaked")):
            if getattr(options, name) is not None:
                raise ValueError(f"{type(self).__name__} cannot {reason}, so it takes no {name}=; use SubprocVecEnv")
        VecEnv.__init__(self, source, self._transport(), options, options.count_workers(source.total))


class SerialVecEnv(_InProcessVecEnv):
    """Steps the envs one after another in the caller's thread. Takes `SyncVectorEnv`'s arguments."""

    _transport, _default_workers = SerialTransport, 1


class ThreadVecEnv(_InProcessVecEnv):
    """Steps the envs in threads, which pays when they release the GIL. Takes `SyncVectorEnv`'s arguments."""

    _transport, _default_workers = ThreadTransport, None


class SubprocVecEnv(VecEnv):
    """Steps the envs in worker processes, by default one for each core. Takes `AsyncVectorEnv`'s arguments.

    Fixed-size arrays travel through shared memory and anything else is pickled, so every space works.
    """

    def __init__(
        self,
        env_fns: EnvFactories,
        shared_memory: bool = True,
        copy: bool = True,
        context: str | None = None,
        daemon: bool = True,
        worker: None = None,
        observation_mode: ObservationMode = "same",
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_concurrency: int | None = None,
        **keywords: Unpack[Keywords],
    ) -> None:
        given = {
            "shared_memory": shared_memory,
            "copy": copy,
            "context": context,
            "daemon": daemon,
            "worker": worker,
            "observation_mode": observation_mode,
            "autoreset_mode": autoreset_mode,
            "max_concurrency": max_concurrency,
        }
        source, options = _parse(self, env_fns, {**given, **keywords})
        self._start(source, options)
        if refusal := self._refusal(options):
            self.close()
            raise ValueError(refusal)

    def _start(self, source: Source, options: Options) -> None:
        _start_workers(self, source, options, ProcessTransport)

    def _refusal(self, options: Options) -> str | None:
        return None


class ShmVecEnv(SubprocVecEnv):
    """A `SubprocVecEnv` that guarantees shared memory: it refuses a space whose values would be pickled.

    With `pin_memory=True` and `copy=False`, its observations are page-locked, for non-blocking copies to a GPU.
    """

    def _start(self, source: Source, options: Options) -> None:
        runtime = pinning.cuda_runtime() if options.pin_memory else None
        super()._start(source, replace(options, pin_memory=False))
        self.pin_memory = options.pin_memory
        if runtime is not None:
            try:
                self._unpin = pinning.pin(self._pool.crew.memory, self, runtime)
            except OSError:
                self.close()
                raise

    def close_extras(self, timeout: float | None = None, terminate: bool = False) -> None:
        super().close_extras(timeout, terminate)
        vars(self).pop("_unpin", lambda: None)()

    def _refusal(self, options: Options) -> str | None:
        if not options.shared_memory:
            return "ShmVecEnv always uses shared memory; for shared_memory=False use SubprocVecEnv"
        for space in (self.single_observation_space, self.single_action_space):
            if parts := variable_parts(space):
                return f"{parts[0]} has no fixed size, so it cannot go in shared memory; use SubprocVecEnv"
        return None


class RayVecEnv(_SyncLikeVecEnv):
    """Steps the envs in Ray actors, by default one for each of the cluster's cores. Takes `SyncVectorEnv`'s arguments.

    It joins the cluster of `ray.init`, `ray_address=`, `RAY_ADDRESS` or `ray start`, and otherwise starts a local one.
    """

    def _start(self, source: Source, options: Options) -> None:
        with _cluster(options) as cluster:
            from parenv.workers.on_ray.transport import RayTransport

            _start_workers(self, source, options, RayTransport, cluster.room(options.reserved))


def cluster_room(given: Mapping[str, Any]) -> int:
    """How many workers a `RayVecEnv` with these arguments has by default, if it has envs enough."""
    with _cluster(options := Options.parse(given)) as cluster:
        return cluster.room(options.reserved)


def _cluster(options: Options) -> "Cluster":
    require_extra("ray", "ray")
    from parenv.workers.on_ray.cluster import Cluster

    return Cluster(options.ray_address, options.timeout)


def _start_workers(
    envs: VecEnv,
    source: Source,
    options: Options,
    transport: Callable[[Options, int], Transport],
    cores: int | None = None,
) -> None:
    num_workers = options.count_workers(source.total, cores)
    try:
        return VecEnv.__init__(envs, source, transport(options, num_workers), options, num_workers)
    except OnePerProcessError as error:  # only a worker can find this out, because this process builds no env
        if num_workers == source.total:
            if options.context == "fork":
                error.add_note("A forked worker starts with this process's env in it; leave context= out.")
            raise
        if options.num_workers or options.max_concurrency:
            error.add_note(f"These {source.total} envs need a worker each; leave the limit on workers out.")
            raise
    return _start_workers(envs, source, replace(options, num_workers=source.total), transport)


def _parse(envs: VecEnv, env_fns: EnvFactories, given: dict[str, Any]) -> tuple[Source, Options]:
    options = Options.parse(given)
    if options.pin_memory and (options.copy or not isinstance(envs, ShmVecEnv)):
        raise ValueError("pin_memory is for the shared buffers themselves; use ShmVecEnv, with copy=False")
    if (options.ray_address or options.ray_resources) and not isinstance(envs, RayVecEnv):
        raise ValueError("ray_address and ray_resources are for a Ray cluster; use RayVecEnv, or backend='ray'")
    if isinstance(env_fns, Compiled):
        return env_fns, options
    factories = Factories.checked(env_fns, options.max_agents)
    envs.env_fns = factories.env_fns
    return factories, options
