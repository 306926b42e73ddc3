"""`parenv record`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tyro.conf import Positional

from parenv import flags
from parenv.agents.cli.saved import Saved
from parenv.agents.data.recording import RECORDING_SEED, record
from parenv.agents.io.errors import check_unused
from parenv.files import FixedPath
from parenv.options import check_count


@dataclass(frozen=True, kw_only=True)
class Record:
    """Keep a trained policy's episodes as demonstrations for GAIL."""

    run: Positional[Path]
    """The folder that training saved its policy in."""
    env: Positional[str | None] = None
    """The env. By default, it is the run's own."""
    out: Path
    """The file to write, such as expert.safetensors."""
    episodes: int = 20
    """The number of episodes to keep."""
    seed: int = RECORDING_SEED
    """The default is a seed that neither training nor evaluation uses."""
    agent: str | None = None
    """module:Class, if your own algorithm trained it with a model of its own."""
    env_arg: flags.Pairs = field(default_factory=list)
    """A change to the env's arguments."""
    wrapper: flags.Names = field(default_factory=list)
    """A wrapper for each env. Those that the run was trained with must be given again."""
    network: str | None = None
    """module:name, if the run was trained with your own network."""
    sample: bool = False
    """Sample the actions, as in training. By default they are greedy."""


def main(argv: Sequence[str]) -> None:
    """Run the command."""
    given = flags.parse(Record, "record", argv)
    check_count("--episodes", given.episodes)
    check_unused(given.out)
    given.out.parent.mkdir(parents=True, exist_ok=True)  # A bad folder must not cost the recording.
    saved = Saved(
        run=given.run,
        env=given.env,
        agent=given.agent,
        env_arg=given.env_arg,
        wrapper=given.wrapper,
        network=given.network,
    )
    out = FixedPath(given.out)
    job = saved.job()
    with saved.open(given.episodes) as (policy, envs):
        demonstrations = record(policy, envs, given.episodes, seed=given.seed, deterministic=not given.sample)
    print(f"Wrote {demonstrations} to {demonstrations.save(out.current)}")
    if unlike := [f"{key}={job.env_args[key]}" for key in job.train_args if key in job.env_args]:
        print(f"It played with {', '.join(unlike)}, unlike training; --env-arg changes that.")
