"""`parenv eval`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from parenv import flags
from parenv.agents.cli.saved import Saved
from parenv.agents.data.episode_stats import VECTOR_INFO_KEYS
from parenv.agents.evaluation import UNSEEN_SEED, evaluate
from parenv.agents.runs.statistics import format_infos
from parenv.options import check_count


@dataclass(frozen=True, kw_only=True)
class Eval(Saved):
    """Evaluate a run's policy. It plays greedily, without the arguments that the env got in training alone."""

    episodes: int | None = None
    """The number of episodes. By default it is 100, unless the env's preset gives another."""
    seed: int = UNSEEN_SEED
    """The default is one that training never uses."""
    max_steps: int = 100_000
    """Stop each copy of the env after this many steps, since a greedy episode may never end."""


def main(argv: Sequence[str]) -> None:
    """Run the command."""
    given = flags.parse(Eval, "eval", argv)
    episodes = given.job().preset.eval_episodes if given.episodes is None else given.episodes
    check_count("--episodes", episodes)
    with given.open(episodes) as (policy, envs):
        result = evaluate(policy, envs, episodes, seed=given.seed, max_steps=given.max_steps)
    unit = "agent episodes" if envs.multi_agent else "episodes"
    print(f"Mean return of {len(result.returns):,} {unit}: {result}")
    infos = {key: values for key, values in result.infos.items() if key not in VECTOR_INFO_KEYS}
    print("   ".join([f"length {result.lengths.mean():,.1f}", *format_infos(infos, envs.metadata.get("figures"))]))
    for name, group in envs.groups.items():
        if len(envs.groups) > 1 and len(own := result.returns[np.isin(result.rows, group.rows)]):
            print(f"{name}: {own.mean():,.2f}")
    if len(result.returns) < episodes or result.lengths.max() >= given.max_steps:
        print(f"Play was cut off after {given.max_steps:,} steps; --max-steps raises that.")
