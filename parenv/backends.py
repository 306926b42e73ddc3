"""Defines the constructors of `VecEnv`. Each one chooses where the workers run and how they are signalled."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from gymnasium.vector import AutoresetMode

from parenv import pinning
from parenv.batch.sources import CompiledSource, EnvFactory, FactorySource, Source, VectorSource
from parenv.batch.stores import variable_parts
from parenv.errors import OnePerProcessError, require_extra
from parenv.options import Keywords, ObservationMode, Options
from parenv.vector import VecEnv
from parenv.workers.local import SerialTransport, ThreadTransport
from parenv.workers.process.transport import ProcessTransport
from parenv.workers.protocol import Transport

if TYPE_CHECKING:
    from parenv.workers.ray.cluster import ClusterConnection

EnvFactories = Iterable[EnvFactory] | CompiledSource | VectorSource
_TransportFactory = Callable[[Options, int], Transport]


class _AsyncKeywords(Keywords, total=False):
    """These are `AsyncVectorEnv`'s own arguments. Every backend takes them, so that backends are interchangeable."""

    shared_memory: bool
    context: str | None
    daemon: bool
    worker: None
    max_concurrency: int | None


class _Backend(VecEnv):
    """This base class parses `SyncVectorEnv`'s arguments, and leaves it to a subclass to start the workers."""

    def __init__(
        self,
        env_fns: EnvFactories,
        copy: bool = True,
        observation_mode: ObservationMode = "same",
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **keywords: Unpack[_AsyncKeywords],
    ) -> None:
        modes = {"copy": copy, "observation_mode": observation_mode, "autoreset_mode": autoreset_mode}
        options = Options.parse({**modes, **keywords})
        if options.pin_memory and (options.copy or not isinstance(self, ShmVecEnv)):
            raise ValueError("pin_memory is for the shared buffers themselves; use ShmVecEnv, with copy=False")
        if (options.ray_address or options.ray_resources) and not isinstance(self, RayVecEnv):
            raise ValueError("ray_address and ray_resources are for a Ray cluster; use RayVecEnv, or backend='ray'")
        if options.caller_steps and not isinstance(self, SubprocVecEnv):
            raise ValueError("caller_steps is for worker processes; use SubprocVecEnv, or leave it out")
        forked = options.context == "fork" and isinstance(self, SubprocVecEnv)
        if isinstance(env_fns, CompiledSource | VectorSource):
            source: Source = env_fns
        else:
            source = FactorySource.checked(env_fns, options.max_agents, forked)
        self.env_fns = getattr(source, "env_fns", ())
        self._start(source, options)

    def _start(self, source: Source, options: Options) -> None:
        raise NotImplementedError

    def _start_local(self, source: Source, options: Options, transport: Transport) -> None:
        for name, reason in (("timeout", "kill a stuck thread"), ("recycle_after", "free what an env has leaked")):
            if getattr(options, name) is not None:
                raise ValueError(f"{type(self).__name__} cannot {reason}, so it takes no {name}=; use SubprocVecEnv")
        VecEnv.__init__(self, source, transport, options, options.count_workers(source.num_worlds))

    def _start_remote(self, source: Source, options: Options, transport: _TransportFactory, cores: int | None) -> None:
        """Start workers in other processes, and start again with one for each env if the envs turn out to need that."""
        num_workers = options.count_workers(source.num_worlds, cores)
        try:
            return VecEnv.__init__(self, source, transport(options, num_workers), options, num_workers)
        except OnePerProcessError as error:  # Only a worker can find this out, because this process builds no env.
            if num_workers == source.num_worlds:
                if options.context == "fork":
                    error.add_note("A forked worker starts with this process's env in it; leave context= out.")
                raise
            if options.num_workers or options.max_concurrency:
                error.add_note(f"These {source.num_worlds} envs need a worker each; leave the limit on workers out.")
                raise
        return self._start_remote(source, replace(options, num_workers=source.num_worlds), transport, cores)


class SerialVecEnv(_Backend):
    """This vector env steps its envs one after another in the caller's thread. It takes `SyncVectorEnv`'s arguments."""

    def _start(self, source: Source, options: Options) -> None:
        self._start_local(source, replace(options, num_workers=options.num_workers or 1), SerialTransport())


class ThreadVecEnv(_Backend):
    """This vector env uses threads, which helps if the envs release the GIL. It takes `SyncVectorEnv`'s arguments."""

    def _start(self, source: Source, options: Options) -> None:
        self._start_local(source, options, ThreadTransport())


class SubprocVecEnv(_Backend):
    """This vector env runs worker processes, by default one for each core. It takes `AsyncVectorEnv`'s arguments.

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
        given: dict[str, Any] = {"shared_memory": shared_memory, "context": context, "daemon": daemon, "worker": worker}
        given |= {"max_concurrency": max_concurrency, **keywords}
        super().__init__(env_fns, copy, observation_mode, autoreset_mode, **given)

    def _start(self, source: Source, options: Options) -> None:
        self._start_remote(source, options, ProcessTransport, None)


class ShmVecEnv(SubprocVecEnv):
    """This `SubprocVecEnv` guarantees shared memory: it refuses a space whose values would be pickled.

    With `pin_memory=True` and `copy=False`, its observations are page-locked, for non-blocking copies to a GPU.
    """

    def _start(self, source: Source, options: Options) -> None:
        if not options.shared_memory:
            raise ValueError("ShmVecEnv always uses shared memory; for shared_memory=False use SubprocVecEnv")
        runtime = pinning.cuda_runtime() if options.pin_memory else None
        super()._start(source, options)
        self.pin_memory = options.pin_memory
        try:
            if parts := variable_parts(self.single_observation_space) + variable_parts(self.single_action_space):
                raise ValueError(f"{parts[0]} has no fixed size, so it cannot go in shared memory; use SubprocVecEnv")
            if runtime is not None:
                self._unpin = pinning.pin(self._pool.buffers.memory, self, runtime)
        except BaseException:
            self.close()
            raise

    def close_extras(self, timeout: float | None = None, terminate: bool = False) -> None:
        super().close_extras(timeout, terminate)
        vars(self).pop("_unpin", lambda: None)()


class RayVecEnv(_Backend):
    """This vector env runs Ray actors, by default one for each core of the cluster, with `SyncVectorEnv`'s arguments.

    It joins the cluster of `ray.init`, `ray_address=`, `RAY_ADDRESS` or `ray start`, and otherwise starts a local one.
    """

    def _start(self, source: Source, options: Options) -> None:
        with _connect_to_ray(options) as cluster:
            from parenv.workers.ray.transport import RayTransport

            self._start_remote(source, options, RayTransport, cluster.capacity(options.reserved))


def cluster_capacity(given: Mapping[str, Any]) -> int:
    """Return the default number of workers of a `RayVecEnv` that has these arguments and enough envs."""
    options = Options.parse(given)
    with _connect_to_ray(options) as cluster:
        return cluster.capacity(options.reserved)


def _connect_to_ray(options: Options) -> "closing[ClusterConnection]":
    require_extra("ray", "ray")
    from parenv.workers.ray.cluster import ClusterConnection

    return closing(ClusterConnection(options.ray_address, options.timeout))
