"""The constructors of `VecEnv`. Each chooses where the workers run and how they are signalled."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Unpack

from gymnasium.vector import AutoresetMode

from parenv import pinning
from parenv.batch.sources import Compiled, EnvFactory, Factories, Source
from parenv.batch.stores import variable_parts
from parenv.errors import OnePerProcessError
from parenv.options import Keywords, ObservationMode, Options
from parenv.vector import VecEnv
from parenv.workers.local import SerialTransport, ThreadTransport
from parenv.workers.process import ProcessTransport

EnvFactories = Iterable[EnvFactory] | Compiled


class _AsyncKeywords(Keywords, total=False):
    """`AsyncVectorEnv`'s own arguments, which every backend takes so that they can stand in for each other."""

    shared_memory: bool
    context: str | None
    daemon: bool
    worker: None
    max_concurrency: int | None


class _InProcessVecEnv(VecEnv):
    _transport: type[SerialTransport]
    _default_workers: int | None

    def __init__(
        self,
        env_fns: EnvFactories,
        copy: bool = True,
        observation_mode: ObservationMode = "same",
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **keywords: Unpack[_AsyncKeywords],
    ) -> None:
        keywords["num_workers"] = (
            self._default_workers if keywords.get("num_workers") is None else keywords["num_workers"]
        )
        modes = {"copy": copy, "observation_mode": observation_mode, "autoreset_mode": autoreset_mode}
        source, options = _parse(self, env_fns, {**modes, **keywords})
        for name, reason in (("timeout", "kill a stuck thread"), ("recycle_after", "free what an env has leaked")):
            if getattr(options, name) is not None:
                raise ValueError(f"{type(self).__name__} cannot {reason}, so it takes no {name}=; use SubprocVecEnv")
        super().__init__(source, self._transport(), options, options.count_workers(source.total))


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
        num_workers = options.count_workers(source.total)
        try:
            return super().__init__(source, ProcessTransport(options, num_workers), options, num_workers)
        except OnePerProcessError as error:  # only a worker can find this out, because this process builds no env
            if num_workers == source.total:
                if options.context == "fork":
                    error.add_note("A forked worker starts with this process's env in it; leave context= out.")
                raise
            if options.num_workers or options.max_concurrency:
                error.add_note(f"These {source.total} envs need a worker each; leave the limit on workers out.")
                raise
        return self._start(source, replace(options, num_workers=source.total))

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


def _parse(envs: VecEnv, env_fns: EnvFactories, given: dict[str, Any]) -> tuple[Source, Options]:
    options = Options.parse(given)
    if options.pin_memory and (options.copy or not isinstance(envs, ShmVecEnv)):
        raise ValueError("pin_memory is for the shared buffers themselves; use ShmVecEnv, with copy=False")
    if isinstance(env_fns, Compiled):
        return env_fns, options
    factories = Factories.checked(env_fns, options.max_agents)
    envs.env_fns = factories.env_fns
    return factories, options
