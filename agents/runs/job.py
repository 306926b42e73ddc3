"""What to train, and on what: all that it takes to make a run's envs and its agent again."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self, get_args

from tyro.conf import Suppress

from parenv.options import check_choice, check_count
from parenv.tools.target import keywords

AgentName = Literal["ppo", "c51", "gail"]
TABLES = ("env_args", "train_args")


@dataclass(frozen=True, kw_only=True)
class Job:
    env: Suppress[str] = ""
    env_args: Suppress[dict[str, Any]] = field(default_factory=dict)
    train_args: Suppress[dict[str, Any]] = field(default_factory=dict)
    """Arguments that the env gets in training alone."""
    changes: Suppress[dict[str, Any]] = field(default_factory=dict)
    """To the agent's tuned settings."""

    agent: AgentName = "ppo"
    """Put it before --help to see that agent's settings."""
    seed: int = 0
    """For the weights, the sampling and the envs."""
    device: str = "auto"
    """cpu, cuda, cuda:N or mps. auto takes a CUDA GPU if one works and the network is large enough to gain from it."""
    num_envs: int | None = None
    """Copies of the env. By default 32, or what suits a bundled one."""
    backend: Literal["auto", "serial", "thread", "subproc", "shm", "ray"] = "auto"
    """Where they run. auto is this process for a compiled game, and worker processes for the rest."""
    num_workers: int | None = None
    """By default, one for each core."""
    ray_resources: tuple[str, ...] = ()
    """With --backend ray, what to reserve for each worker, such as CPU=1 GPU=0.25. RAY_ADDRESS names a cluster."""
    timeout: float | None = None
    """Seconds that a worker may take over a step."""
    on_error: Literal["raise", "restart"] = "raise"
    """What a worker's crash or hang leads to."""
    max_agents: int | None = None
    """Rows for each world, if a PettingZoo env's possible_agents does not bound them."""
    demos: Path | None = None
    """For GAIL: a file from `parenv record` or `parenv play --keyboard`."""
    clone_updates: int = 2000
    """For GAIL: behaviour cloning before it starts, which the budget does not cover. 0 is none."""
    greedy_envs: int | None = None
    """For C51: more copies, for its greedy evaluations. By default 10, and for MetaDrive 0, which is none."""

    def __post_init__(self) -> None:
        check_choice("agent", self.agent, get_args(AgentName))
        if self.num_envs is not None:
            check_count("num_envs", self.num_envs)
        for name in ("seed", "clone_updates", "greedy_envs"):
            if (count := getattr(self, name) or 0) < 0:
                raise ValueError(f"{name} must be 0 or more, not {count}")
        if self.demos is not None and self.agent != "gail":
            raise ValueError("only GAIL learns from --demos; add --agent gail")
        if not all("=" in pair for pair in self.ray_resources):
            raise ValueError(f"ray_resources are NAME=AMOUNT, such as CPU=1 GPU=0.25, not {self.ray_resources}")
        if "ray_address" in self.env_args | self.train_args:  # a cluster can run code here, so no file may name one
            raise ValueError("a run's settings do not take ray_address; name the cluster in RAY_ADDRESS")

    @property
    def vector_options(self) -> dict[str, Any]:
        """For `make_vec`."""
        options = {name: getattr(self, name) for name in ("num_workers", "timeout", "on_error", "max_agents")}
        amounts = {name: _amount(text) for name, _, text in (pair.partition("=") for pair in self.ray_resources)}
        return options | ({"ray_resources": amounts} if amounts else {})

    @property
    def at_home(self) -> Self:
        """Off the cluster, with as many envs as suit one machine."""
        if self.backend != "ray":
            return self
        return replace(self, backend="auto", num_envs=None, num_workers=None, ray_resources=())

    def to_json(self) -> dict[str, Any]:
        """The env's arguments are as they would be typed, since JSON has no tuples."""
        data = {name: value for name, value in asdict(self).items() if name != "changes"}
        typed = {table: [f"{key}={value!r}" for key, value in data[table].items()] for table in TABLES}
        return data | typed | {"demos": None if self.demos is None else str(self.demos)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        tables: dict[str, Any] = {table: keywords(data[table]) for table in TABLES}
        tables["ray_resources"] = tuple(data.get("ray_resources", ()))
        return cls(**data | tables)


def _amount(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text  # the vector env refuses it, with the hint
