"""The subcommands of `parenv` that need an agent."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from parenv.agents.demonstrations import check_unused
from parenv.agents.policy import load
from parenv.agents.rows import RowView
from parenv.agents.sources import RECORDING_SEED, record
from parenv.agents.space_json import same
from parenv.limits import usable_cores
from parenv.make import make_vec
from parenv.options import check_count


def record_run(
    run: str, env: str | Callable[..., Any], options: dict[str, Any], episodes: int, seed: int | None, out: str
) -> str:
    """Returns a line that says what was written."""
    check_count("--episodes", episodes)
    check_unused(Path(out))
    Path(out).parent.mkdir(parents=True, exist_ok=True)  # now, so that a bad folder does not cost the recording
    policy = load(run)
    try:
        envs = make_vec(env, min(episodes, usable_cores()), **options)
    except TypeError as error:
        raise ValueError(f"the env cannot be made with {options}: {error}; check each --env-arg") from None
    with envs:
        trained = [space for model in policy.by_group().values() for space in model.spaces[:2]]
        groups = RowView(envs).groups.values()
        given = [space for group in groups for space in (group.observation_space, group.action_space)]
        if len(trained) != len(given) or not all(map(same, trained, given)):
            raise ValueError(
                f"{run} was trained on the spaces {trained}, but this env has {given}; "
                "name the env that it was trained on, and give that env's options with --env-arg"
            )
        demonstrations = record(policy, envs, episodes, seed=RECORDING_SEED if seed is None else seed)
    return f"Wrote {demonstrations} to {demonstrations.save(out)}"
