"""`parenv record`."""

from pathlib import Path

from parenv.agents.cli.saved import Saved
from parenv.agents.data.recording import RECORDING_SEED, record
from parenv.agents.io.errors import check_unused
from parenv.options import check_count


def record_run(run: str, env: str | None, env_args: list[str], episodes: int, seed: int | None, out: str) -> str:
    """Says what was written."""
    check_count("--episodes", episodes)
    check_unused(Path(out))
    Path(out).parent.mkdir(parents=True, exist_ok=True)  # now, so that a bad folder does not cost the recording
    saved = Saved(run=Path(run), env=env, env_arg=env_args)
    with saved.open(episodes) as (policy, envs):
        demonstrations = record(policy, envs, episodes, seed=RECORDING_SEED if seed is None else seed)
    job, report = saved.job(), f"Wrote {demonstrations} to {demonstrations.save(out)}"
    if unlike := [f"{key}={job.env_args[key]}" for key in job.train_args if key in job.env_args]:
        report += f"\nIt played with {', '.join(unlike)}, unlike training; --env-arg changes that."
    return report
