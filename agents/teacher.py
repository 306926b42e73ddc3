"""Demonstrations for a script whose GAIL agent was given none."""

from typing import Any

from parenv.agents.data.demonstrations import Demonstrations
from parenv.agents.data.recording import record
from parenv.agents.distributed import call_on_main
from parenv.agents.policy import load
from parenv.agents.runs.folder import Folder
from parenv.agents.runs.job import Job
from parenv.agents.runs.script_flags import RunFlags
from parenv.agents.runs.terminal import say


def record_teacher(job: Job, flags: RunFlags, episodes: int, **env_args: Any) -> Demonstrations:
    """Train a teacher as `parenv train` would, and return its greedy episodes. Every rank must call this.

    Args:
        job: The teacher's env, algorithm and settings.
        flags: The script's flags, which give the budget, the seed and the device. The teacher's run goes in the folder
            "teacher" inside `flags.out`, or else in a new folder under runs/.
        episodes: The number of episodes to record.
        **env_args: Changes to the env's arguments for the recording alone, such as a limit on an episode's length.
    """
    # The command's package requires matplotlib and PIL, which loading a policy does not.
    from parenv.agents.cli.envs import make_envs
    from parenv.agents.cli.training import start

    if flags.out is not None:
        Folder(flags.out).check_unused()  # This is found now, and not after the teacher has trained.
    say(f"There are no --demos, so {job.agent.upper()} will first learn enough to give some.")
    run = start(RunFlags.apply(flags, job), flags.run_config, flags.out and flags.out / "teacher")
    local = job.off_cluster.with_preset()

    def recording() -> Demonstrations:
        with make_envs(local, min(episodes, local.num_envs or 1), **env_args) as envs:
            return record(load(run.path, device=flags.device), envs, episodes)

    return call_on_main(recording)
