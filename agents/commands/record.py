"""`parenv record`."""

from pathlib import Path

from parenv.agents.commands.saved import Saved
from parenv.agents.files import check_unused
from parenv.agents.sources import RECORDING_SEED, record
from parenv.options import check_count


def record_run(run: str, env: str | None, env_args: list[str], episodes: int, seed: int | None, out: str) -> str:
    """Returns a line that says what was written."""
    check_count("--episodes", episodes)
    check_unused(Path(out))
    Path(out).parent.mkdir(parents=True, exist_ok=True)  # now, so that a bad folder does not cost the recording
    with Saved(run=Path(run), env=env, env_arg=env_args).open(episodes) as (policy, envs):
        demonstrations = record(policy, envs, episodes, seed=RECORDING_SEED if seed is None else seed)
    return f"Wrote {demonstrations} to {demonstrations.save(out)}"
