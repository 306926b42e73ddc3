"""A description of a run's envs and agent, from which the command line can make them again."""

import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, Self

from gymnasium.vector import VectorEnv

from parenv.agents.agent import Agent
from parenv.agents.config import AgentConfig
from parenv.agents.device import pick_device
from parenv.agents.presets import Preset, find_preset
from parenv.agents.registry import ALGORITHMS, is_shipped
from parenv.backends import cluster_capacity
from parenv.limits import usable_cores
from parenv.make import find_spec, is_compiled
from parenv.options import check_choice, check_count
from parenv.tools.target import SHORT_NAMES, keywords, resolve

TABLES = ("env_args", "train_args")


@dataclass(frozen=True, kw_only=True)
class JobOptions:
    """The parts of a `Job` that are flags of `parenv train` as they stand."""

    seed: int = 0
    """The seed of the weights, the sampling and the envs."""
    device: str = "auto"
    """cpu, cuda, cuda:N or mps. auto takes a CUDA GPU if one works and the network is large enough to gain from it."""
    num_envs: int | None = None
    """The number of copies of the env. By default, the preset gives it."""
    backend: Literal["auto", "serial", "thread", "subproc", "shm", "ray"] = "auto"
    """Where they run. auto is this process for a compiled game, and worker processes for the rest."""
    num_workers: int | None = None
    """The number of workers. By default, there is one for each core."""
    ray_resources: tuple[str, ...] = ()
    """With --backend ray, what to reserve for each worker, such as CPU=1 GPU=0.25. RAY_ADDRESS names a cluster."""
    timeout: float | None = None
    """The seconds that a worker may take over a step."""
    on_error: Literal["raise", "restart"] = "raise"
    """What a worker's crash or hang leads to."""
    max_agents: int | None = None
    """The rows for each world, if a PettingZoo env's possible_agents does not bound them."""
    preprocessing: Literal["none", "atari"] | None = None
    """The env's standard wrappers. By default, the preset gives them: atari for ALE's games, and none for the rest."""
    network: str | None = None
    """module:name of your own torso: a class or a function that makes one from the space of its inputs."""
    policies: tuple[str, ...] = ()
    """Which policy controls which agents, as PATTERN=NAME, such as 'adversary_*=predator' 'agent_*=prey'."""
    frozen: tuple[str, ...] = ()
    """Policies that play and do not learn, as NAME=RUN. NAME is a group's, or one from --policies."""
    demos: Path | None = None
    """For GAIL: a file from `parenv record` or `parenv play --keyboard`."""
    clone_updates: int = 2000
    """For GAIL: gradient steps of behaviour cloning before it starts, which the budget does not cover."""
    greedy_envs: int | None = None
    """The copies of the env for the evaluations that --eval-every asks for. By default, the preset gives them."""


@dataclass(frozen=True, kw_only=True)
class Job(JobOptions):
    """What to train, and on what. With one, a `Run` can be used by `parenv eval`, `play` and `train --resume`."""

    env: str = ""
    """A bundled env's short name, a Gymnasium id, module:id or module:factory."""
    env_args: dict[str, Any] = field(default_factory=dict)
    """The env's arguments."""
    train_args: dict[str, Any] = field(default_factory=dict)
    """The arguments that the env gets in training alone, such as a shaped reward."""
    wrappers: tuple[str, ...] = ()
    """Each env's wrappers, in order, after the preprocessing. Each is module:name or module:name(arguments)."""
    agent: str = "ppo"
    """The name of one of parenv's algorithms, or module:Class for your own."""
    changes: dict[str, Any] = field(default_factory=dict)
    """Changes to the preset's settings."""
    variant: str | None = None
    """The name of an alternative to the env's usual preset, such as Flappy Bird's "classic"."""

    def __post_init__(self) -> None:
        if ":" not in self.agent:
            check_choice("agent", self.agent, sorted(ALGORITHMS), " or module:Class")
        if self.num_envs is not None:
            check_count("num_envs", self.num_envs)
        for name in ("seed", "clone_updates", "greedy_envs"):
            if (count := getattr(self, name) or 0) < 0:
                raise ValueError(f"{name} must be 0 or more, not {count}")
        if self.demos is not None and ":" not in self.agent and not self.takes("demonstrations"):
            raise ValueError("only GAIL learns from --demos; add --agent gail")
        if not all("=" in pair for pair in self.ray_resources):
            raise ValueError(f"ray_resources are NAME=AMOUNT, such as CPU=1 GPU=0.25, not {self.ray_resources}")
        for name, form in (("policies", "PATTERN=NAME"), ("frozen", "NAME=RUN")):
            if not all(all(pair.partition("=")) for pair in getattr(self, name)):
                raise ValueError(f"each of {name} is {form}, but they are {getattr(self, name)}")
        if "ray_address" in self.env_args | self.train_args:  # A cluster can run code here, so no file may name one.
            raise ValueError("a run's settings do not take ray_address; name the cluster in RAY_ADDRESS")

    @property
    def target(self) -> str | Callable[..., Any]:
        """The Gymnasium id or the factory that `env` names, for `make_vec`. This imports any module in the name."""
        return resolve(self.env)

    @property
    def algorithm(self) -> type[Agent]:
        """The agent's class. For module:Class, this imports the module."""
        found = resolve(self.agent) if ":" in self.agent else ALGORITHMS[self.agent]
        if not (isinstance(found, type) and issubclass(found, Agent)):
            raise ValueError(f"{self.agent} is not a subclass of parenv.agents.Agent; name one that is")
        return found

    @property
    def code_flags(self) -> list[tuple[str, str]]:
        """The flags and values that name the user's wrappers and network, which a command must be given again."""
        return [
            *(("--wrapper", name) for name in self.wrappers),
            *([("--network", self.network)] if self.network else []),
        ]

    def policy_of(self, agent: Any) -> str:
        """Return the name that the first of `policies` to match an agent's id gives it. This is a `policy_mapping`."""
        for pattern, _, name in (pair.rpartition("=") for pair in self.policies):
            if pattern == str(agent) or fnmatchcase(str(agent), pattern):
                return name
        raise ValueError(f"none of the policies {list(self.policies)} matches {agent}; add '{agent}=NAME' or '*=NAME'")

    def takes(self, argument: str) -> bool:
        """Tell whether the agent's constructor has an argument, such as "demonstrations" or "eval_envs"."""
        for kind in self.algorithm.__mro__[: self.algorithm.__mro__.index(Agent) + 1]:
            if "__init__" in vars(kind):
                parameters = inspect.signature(vars(kind)["__init__"]).parameters
                if argument in parameters or all(each.kind is not each.VAR_KEYWORD for each in parameters.values()):
                    return argument in parameters
        return False

    @property
    def preset(self) -> Preset:
        """The preset for the env with these arguments."""
        return find_preset(self.env, self.env_args | self.train_args | self.changes | {"preset": self.variant})

    def with_preset(self) -> Self:
        """Return the job with the preset's arguments and numbers of envs, wherever it has none of its own."""
        preset = self.preset
        train_args = {key: value for key, value in preset.train_args.items() if key not in self.env_args}
        env_args = preset.env_args.get(self.algorithm.config_class.AGENT.lower(), {}) | self.env_args
        job = replace(self, env_args=env_args, train_args=train_args | self.train_args)
        return replace(job, preprocessing=self.preprocessing or preset.preprocessing).with_counts()

    def with_counts(self) -> Self:
        """Return the job with the preset's numbers of envs, wherever it has none of its own."""
        count = self.num_envs or self.preset.num_envs
        if count == "cores":
            count = cluster_capacity(self.vector_options) if self.backend == "ray" else usable_cores()
        greedy_envs = self.preset.greedy_envs if self.greedy_envs is None else self.greedy_envs
        return replace(self, num_envs=count, greedy_envs=greedy_envs)

    def config(self, envs: VectorEnv | Preset) -> AgentConfig:
        """Return the agent's settings for `envs`: the preset's, with the job's `changes`."""
        kind = self.algorithm.config_class
        train_settings = {name: value for name, value in self.preset.train_settings.items() if hasattr(kind, name)}
        return kind.tuned(self.preset if self.variant else envs, **train_settings | self.changes)

    def describing(self, agent: Agent) -> Self:
        """Return the job with the algorithm, the seed and the number of envs that `agent` really has."""
        kind = type(agent)
        name = agent.policy.algorithm_name if is_shipped(kind) else f"{kind.__module__}:{kind.__name__}"
        return replace(
            self, agent=name, num_envs=agent.num_worlds, seed=self.seed if agent.seed is None else agent.seed
        )

    def in_simulator(self, env: str) -> Self:
        """Return the job for another simulator of the same family, on this machine, with the shared arguments."""
        own = {*self.preset.own_args, *find_preset(env).own_args}
        env_args, train_args = ({k: v for k, v in getattr(self, table).items() if k not in own} for table in TABLES)
        moved = replace(self.off_cluster, backend="auto", num_envs=None, num_workers=None)
        return replace(moved, env=env, env_args=env_args, train_args=train_args)

    @property
    def vector_options(self) -> dict[str, Any]:
        """The vector env's own arguments, for `make_vec`."""
        options = {name: getattr(self, name) for name in ("num_workers", "timeout", "on_error", "max_agents")}
        amounts = {name: _amount(text) for name, _, text in (pair.partition("=") for pair in self.ray_resources)}
        return options | ({"ray_resources": amounts} if amounts else {})

    @property
    def training_args(self) -> dict[str, Any]:
        """The arguments to make the training envs with. With graphs on a GPU, they put a compiled game there too."""
        placement: dict[str, Any] = {}
        if self.changes.get("graphs") and (device := pick_device(self.device)).type == "cuda":
            in_process = self.backend == "auto" and not (self.num_workers or self.timeout) and self.on_error == "raise"
            if self.backend == "shm":
                placement = {"pin_memory": True, "copy": False}
            elif in_process and isinstance(target := self.target, str) and is_compiled(find_spec(target)):
                placement = {"device": str(device)}
        return self.env_args | placement | self.train_args

    @property
    def off_cluster(self) -> Self:
        """The job without Ray, and with as many envs as suit one machine."""
        if self.backend != "ray":
            return self
        return replace(self, backend="auto", num_envs=None, num_workers=None, ray_resources=())

    at_home = off_cluster
    """A deprecated name of `off_cluster`."""

    def to_json(self) -> dict[str, Any]:
        """Return the job as a run's settings keep it. The env's arguments are as typed, since JSON has no tuples."""
        data = {name: value for name, value in asdict(self).items() if name not in ("changes", "variant")}
        typed = {table: [f"{key}={value!r}" for key, value in data[table].items()] for table in TABLES}
        return data | typed | {"demos": None if self.demos is None else str(self.demos)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """Read what `to_json` gave. Nothing is imported."""
        tables: dict[str, Any] = {table: keywords(data[table]) for table in TABLES}
        tables |= {name: tuple(data.get(name, ())) for name in ("ray_resources", "wrappers", "policies", "frozen")}
        tables["preprocessing"] = data.get("preprocessing") or "none"  # A run keeps the observations that it had.
        return cls(**data | tables)


def names_code(name: str) -> bool:
    """Tell whether an env or an agent is named by a module that is not parenv's, which no file may have imported."""
    return ":" in name and name not in SHORT_NAMES.values()


def _amount(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text  # The vector env refuses it, with a hint.
