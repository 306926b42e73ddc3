"""What the example training scripts share: their flags, and a way to make demonstrations when given none."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from parenv.agents.cli.saved import Saved
from parenv.agents.cli.training import budgeted, say, start
from parenv.agents.data.demonstrations import Demonstrations
from parenv.agents.data.recording import record
from parenv.agents.distributed import Value, continue_on_main, join
from parenv.agents.policy import load
from parenv.agents.presets.bundled import in_both_simulators
from parenv.agents.runs.folder import Folder, new_path
from parenv.agents.runs.job import Job

__all__ = [
    "ImitationFlags",
    "Job",
    "RunFlags",
    "Saved",
    "fine_tune",
    "in_both_simulators",
    "new_path",
    "once",
    "refuse",
    "teach",
    "train",
]

FINE_TUNING_PACE = 0.1


@dataclass(frozen=True, kw_only=True)
class RunFlags:
    minutes: float | None = None
    """Train for this long. With no budget at all, it is 2."""
    steps: float | None = None
    """Train for this many steps, such as 5e6."""
    seed: int = 0
    device: str = "auto"
    """cpu, cuda, cuda:N or mps. auto takes a CUDA GPU if one works and the network is large enough to gain from it."""
    graphs: bool = False
    """On CUDA, replay the work as graphs in TF32, with a compiled game there too. It has never been run on a GPU."""
    bfloat16: bool = False
    """Train the hidden layers in bfloat16, which is for recent GPUs."""
    out: Path | None = None
    """The folder for the run. By default, a new one under runs/."""


@dataclass(frozen=True, kw_only=True)
class ImitationFlags(RunFlags):
    demos: Path | None = None
    """For GAIL: a file from `parenv record`. Without one, the script makes its own demonstrations."""
    clone_updates: int = 2000
    """For GAIL: behaviour cloning before it starts, which the budget does not cover. 0 is none."""
    env_reward_weight: float = 0.0
    """For GAIL: how much of the env's own reward is added to the discriminator's."""


def train(job: Job, flags: RunFlags, demos: Demonstrations | None = None) -> Saved:
    """As `parenv train` does, except that after Ctrl-C the script goes on with the policy as it is.

    Under `torchrun`, rank 0 alone goes on.
    """
    if isinstance(flags, ImitationFlags) and job.agent != "gail":
        refuse(flags, ["demos", "clone_updates", "env_reward_weight"], "without --agent gail")
    run = _train(job, flags, demos)
    continue_on_main()
    return run


def once(work: Callable[[], Value]) -> Value:
    """For what writes files before training. Under `torchrun`, rank 0 does it for all."""
    return join().on_main(work)


def fine_tune(first: Saved, job: Job, flags: RunFlags, minutes: float) -> Saved:
    """Go on in the other simulator, with the run's rewards and a lower learning rate, in a folder inside the run's."""
    policy, kept = load(first.run), Folder(first.run).demonstrations
    settings = vars(policy.config) | {"learning_rate": FINE_TUNING_PACE * policy.config.learning_rate}
    settings |= {name: value for name, value in job.changes.items() if name == "first_ready"}
    rewards = in_both_simulators(first.job().train_args)
    job = replace(job, seed=flags.seed, device=flags.device, changes=settings, train_args=rewards)
    demos = Demonstrations.load(kept) if job.agent == "gail" else None
    run = start(job, budgeted(minutes=minutes), first.run / "fine-tuned", demos, policy)
    return Saved(run=run.path, env=job.env, device=flags.device)


def refuse(flags: RunFlags, names: Iterable[str], where: str) -> None:
    """Raise for those of these flags that were given, since they would have no effect."""
    for name in names:
        if getattr(flags, name) != getattr(type(flags), name):
            raise ValueError(f"--{name.replace('_', '-')} has no effect {where}; drop it")


def _train(job: Job, flags: RunFlags, demos: Demonstrations | None = None) -> Saved:
    for_gpus = {name: True for name in ("graphs", "bfloat16") if getattr(flags, name)}
    job = replace(job, seed=flags.seed, device=flags.device, changes=job.changes | for_gpus)
    if isinstance(flags, ImitationFlags):
        mix = {"env_reward_weight": flags.env_reward_weight} if job.agent == "gail" else {}
        job = replace(job, demos=flags.demos, clone_updates=flags.clone_updates, changes=job.changes | mix)
    run = start(job, budgeted(steps=flags.steps, minutes=flags.minutes), flags.out, demos)
    return Saved(run=run.path, env=job.env, device=flags.device)


def teach(job: Job, flags: RunFlags, episodes: int, **env_args: object) -> Demonstrations:
    """Train a teacher on a budget like the run's own, and record it."""
    if flags.out is not None:
        Folder(flags.out).check_unused()  # now, and not after the teacher has trained
    say(f"There are no --demos, so {job.agent.upper()} will first learn enough to give some.")
    teacher = _train(job, replace(flags, out=flags.out and flags.out / "teacher"))

    def lessons() -> Demonstrations:
        with teacher.open(episodes, **env_args) as (policy, envs):
            return record(policy, envs, episodes)

    return once(lessons)
