"""The flags that training scripts have in common, for a script's own dataclass of flags to derive from."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from parenv.agents.distributed import call_on_main
from parenv.agents.runs.config import RunConfig, with_default_budget
from parenv.agents.runs.folder import Folder, new_path
from parenv.agents.runs.job import Job
from parenv.console import plain_errors
from parenv.options import check_count


@dataclass(frozen=True, kw_only=True)
class RunFlags:
    """The flags of a script that trains an agent."""

    minutes: float | None = None
    """Train for this long. With no budget at all, it is 2."""
    steps: float | None = None
    """Train for this many steps, such as 5e6."""
    seed: int = 0
    """The seed of the weights, the sampling and the envs."""
    device: str = "auto"
    """cpu, cuda, cuda:N or mps. auto takes a CUDA GPU if one works and the network is large enough to gain from it."""
    graphs: bool = False
    """On CUDA, replay the work as graphs in TF32, with a compiled game there too. It has never been run on a GPU."""
    bfloat16: bool = False
    """Train the hidden layers in bfloat16, which is for recent GPUs."""
    out: Path | None = None
    """The folder for the run. By default, it is a new one under runs/."""

    @classmethod
    def run_script(cls, main: Callable[[Self], object], description: str | None = None) -> None:
        """Call `main` with the command line's flags. A mistake in them ends the script with one line.

        Args:
            main: The script's function, which takes an instance of this class.
            description: The text at the top of `--help`.
        """
        import tyro

        with plain_errors():
            flags = tyro.cli(cls, description=description)
            if flags.out is not None:
                Folder(flags.out).check_unused()  # This is found now, and not after the envs have started.
            main(flags)

    @property
    def run_config(self) -> RunConfig:
        """The run's settings, with the budget that these flags give."""
        return with_default_budget(steps=self.steps, minutes=self.minutes)

    def apply(self, job: Job) -> Job:
        """Return `job` with these flags' seed, device and settings."""
        for_gpus: dict[str, Any] = {name: True for name in ("graphs", "bfloat16") if getattr(self, name)}
        return replace(job, seed=self.seed, device=self.device, changes=job.changes | for_gpus)

    def folder(self, name: str) -> Path:
        """Return `out`, or else make a new folder under runs/ that starts with `name`. Every rank must call this."""
        return self.out or call_on_main(new_path, name)

    def check_counts(self, *names: str) -> None:
        """Raise `ValueError` unless each of the flags in `names` is a whole number of at least 1."""
        for name in names:
            check_count(_flag(name), getattr(self, name))

    def refuse(self, names: Iterable[str], where: str) -> None:
        """Raise `ValueError` if any of the flags in `names` was given, since it has no effect `where`."""
        for name in names:
            if getattr(self, name) != getattr(type(self), name):
                raise ValueError(f"{_flag(name)} has no effect {where}; drop it")


@dataclass(frozen=True, kw_only=True)
class ImitationFlags(RunFlags):
    """The flags of a script whose agent may be GAIL."""

    demos: Path | None = None
    """For GAIL: a file from `parenv record`. Without one, the script makes its own demonstrations."""
    clone_updates: int = 2000
    """For GAIL: gradient steps of behaviour cloning before it starts, which the budget does not cover."""
    env_reward_weight: float = 0.0
    """For GAIL: how much of the env's own reward is added to the discriminator's."""

    def apply(self, job: Job) -> Job:
        """Return `job` with these flags' seed, device and settings, and with GAIL's if that is its agent."""
        job = super().apply(job)
        if job.agent != "gail":
            if getattr(self, "agent", None) != "gail":  # Otherwise this job trains GAIL's teacher.
                self.refuse(["demos", "clone_updates", "env_reward_weight"], "without --agent gail")
            return job
        changes = job.changes | {"env_reward_weight": self.env_reward_weight}
        return replace(job, demos=self.demos, clone_updates=self.clone_updates, changes=changes)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
