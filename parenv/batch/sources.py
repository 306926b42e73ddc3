"""Defines where worlds come from: a factory for each one, or a compiled game or vector env that makes many."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import gymnasium

from parenv.batch.adapters import RLlibStyleEnv, adapt
from parenv.batch.agent_slots import pettingzoo_spec
from parenv.batch.gym_batch import GymBatch
from parenv.batch.protocol import Batch, Cursor
from parenv.batch.rows import Rows, has_action_masks
from parenv.batch.spec import WorldSpec
from parenv.batch.validation import describe_value
from parenv.batch.vector_batch import VectorBatch
from parenv.errors import ContractError
from parenv.limits import check_batch_size
from parenv.options import check_num_envs
from parenv.pickling import Inherited, pickle_separately

EnvFactory = Callable[[], Any]


@dataclass(frozen=True)
class FactorySource:
    """This source makes each world by calling a function that returns a Gymnasium or PettingZoo env."""

    env_fns: Sequence[EnvFactory]
    num_worlds: int
    """The number of worlds in the whole vector env."""
    max_agents: int | None
    forked: bool = False
    """Whether the workers are forks of this process, which inherit the factories."""
    check_size: bool = True
    """Whether to refuse a batch that would not fit. Once it is allocated, the free memory no longer has to hold it."""
    needs_closing: ClassVar[bool] = True

    @classmethod
    def checked(cls, env_fns: Iterable[EnvFactory], max_agents: int | None, forked: bool) -> "FactorySource":
        """Make a source from the user's `env_fns`, or raise an error that says what is wrong with them."""
        example = "[lambda: gymnasium.make('CartPole-v1')] * 8"
        if not isinstance(env_fns, Iterable) or isinstance(env_fns, str):
            raise TypeError(
                f"env_fns must be a list of functions that each make an env, such as {example}; or use make_vec"
            )
        factories = list(env_fns)
        if not factories:
            raise ValueError(f"env_fns is empty; give it a function for each env, such as {example}")
        check_num_envs(len(factories))
        for index, factory in enumerate(factories):
            if not callable(factory):
                raise TypeError(f"env_fns[{index}] is {factory!r}, not a function that makes an env; pass {example}")
        return cls(factories, len(factories), max_agents, forked)

    def subset(self, worlds: range) -> "FactorySource":
        """Return the source of one worker's worlds."""
        env_fns = self.env_fns[worlds.start : worlds.stop]
        return replace(self, env_fns=Inherited(env_fns) if self.forked else env_fns)

    def __reduce__(self) -> tuple[Any, ...]:
        env_fns = self.env_fns if self.forked else pickle_separately(self.env_fns, "an env's factory")
        return FactorySource, (env_fns, self.num_worlds, self.max_agents, self.forked, self.check_size)

    def build(self, cursor: Cursor) -> Batch:
        """Make the envs and their batch. If one fails, close those that were made."""
        envs: list[Any] = []
        specs: list[WorldSpec] = []
        instances = set()
        try:
            for index, factory in enumerate(self.env_fns):
                cursor[0] = index
                envs.append(env := factory())
                envs[-1] = env = adapt(env)
                spec = self._describe(env)
                if id(getattr(env, "unwrapped", env)) in instances:
                    raise ContractError("is the same object as an earlier env; each call must make a new one.")
                instances.add(id(getattr(env, "unwrapped", env)))
                if self.check_size and not specs:  # Fail before spending time on the other envs.
                    check_batch_size(self.num_worlds, Rows.measure(spec, self.num_worlds))
                specs.append(specs[-1] if specs and spec == specs[-1] else spec)
        except BaseException:
            for env in envs:
                with contextlib.suppress(Exception):
                    env.close()
            raise
        if not specs[0].multi_agent:
            return GymBatch(envs, specs, cursor)
        from parenv.batch.pettingzoo_batch import PettingZooBatch  # PettingZoo is slow to import

        return PettingZooBatch(envs, specs, cursor, self.max_agents)

    def _describe(self, env: Any) -> WorldSpec:
        pettingzoo = sys.modules.get("pettingzoo")
        if isinstance(env, RLlibStyleEnv) or (
            pettingzoo and isinstance(env, pettingzoo.AECEnv | pettingzoo.ParallelEnv)
        ):
            return pettingzoo_spec(env, self.max_agents, self.num_worlds if self.check_size else 0)
        if isinstance(env, gymnasium.vector.VectorEnv):
            raise ContractError(
                'is a vector env; use make_vec(factory, n, vectorization_mode="vector_entry_point"), with a '
                "factory that takes num_envs."
            )
        if not isinstance(env, gymnasium.Env):
            raise ContractError(
                f"is {describe_value(env)}; its factory must return a gymnasium.Env, "
                "or a PettingZoo ParallelEnv or AECEnv."
            )
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(env, name, None), gymnasium.Space):
                raise ContractError(f"has no {name}; set it to a gymnasium.Space in __init__.")
        if self.max_agents not in (None, 1):
            raise ContractError("is a Gymnasium env, which has one agent; leave max_agents out.")
        spec = WorldSpec.single(env.observation_space, env.action_space, env.metadata, env.render_mode)
        env_id = getattr(getattr(env.unwrapped, "spec", None), "id", None)
        return replace(spec, env_id=env_id, has_action_masks=has_action_masks(env))


@dataclass(frozen=True)
class CompiledSource:
    """This source makes the worlds of a compiled game."""

    make_batch: Callable[[int], Batch]
    """Makes a batch of a given number of worlds."""
    num_worlds: int
    needs_closing: ClassVar[bool] = False

    def subset(self, worlds: range) -> "CompiledSource":
        """Return the source of one worker's worlds."""
        return replace(self, num_worlds=len(worlds))

    def build(self, cursor: Cursor) -> Batch:
        """Make the batch."""
        return self.make_batch(self.num_worlds)


@dataclass(frozen=True)
class VectorSource:
    """This source makes a worker's worlds as one Gymnasium vector env."""

    make_vector: Callable[[int], Any]
    """Makes a vector env of a given number of worlds."""
    num_worlds: int
    needs_closing: ClassVar[bool] = True

    def subset(self, worlds: range) -> "VectorSource":
        """Return the source of one worker's worlds."""
        return replace(self, num_worlds=len(worlds))

    def build(self, cursor: Cursor) -> Batch:
        """Make the vector env and its batch."""
        return VectorBatch(self.make_vector(self.num_worlds), self.num_worlds)


Source = FactorySource | CompiledSource | VectorSource
