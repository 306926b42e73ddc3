"""`parenv eval`."""

from collections.abc import Sequence
from dataclasses import dataclass

from gymnasium.vector import VectorEnv

from parenv import flags
from parenv.agents.cli.envs import make_network
from parenv.agents.cli.saved import Saved
from parenv.agents.config import AgentConfig
from parenv.agents.data.episode_stats import VECTOR_INFO_KEYS
from parenv.agents.evaluation import UNSEEN_SEED, Actor, evaluate
from parenv.agents.opponents.match import head_to_head
from parenv.agents.policy import load_opponent
from parenv.agents.runs.statistics import format_infos
from parenv.options import check_count
from parenv.tools.play import RandomPlayer


@dataclass(frozen=True, kw_only=True)
class Eval(Saved):
    """Evaluate a run's policy. It plays without the arguments that the env got in training alone."""

    episodes: int | None = None
    """The number of episodes. By default it is 100, unless the env's preset gives another."""
    seed: int = UNSEEN_SEED
    """The default is one that training never uses."""
    max_steps: int = 100_000
    """Stop each copy of the env after this many steps, since a greedy episode may never end."""
    sample: bool = False
    """Sample the actions, as in training. By default they are greedy."""
    against: str | None = None
    """Play head to head against another run or checkpoint, or "random". Both sides sample their actions."""


def main(argv: Sequence[str]) -> None:
    """Run the command."""
    given = flags.parse(Eval, "eval", argv)
    episodes = given.job().preset.eval_episodes if given.episodes is None else given.episodes
    check_count("--episodes", episodes)
    with given.open(episodes) as (policy, envs):
        if given.against is not None:
            opponent = _opponent(given.against, given, envs)
            match = head_to_head(policy, opponent, envs, episodes, seed=given.seed, max_steps=given.max_steps)
            print(f"Against {given.against}: {match}")
            return
        result = evaluate(
            policy, envs, episodes, seed=given.seed, max_steps=given.max_steps, deterministic=not given.sample
        )
    unit = "agent episodes" if envs.multi_agent else "episodes"
    print(f"Mean return of {len(result.returns):,} {unit}: {result}")
    infos = {key: values for key, values in result.infos.items() if key not in VECTOR_INFO_KEYS}
    print("   ".join([f"length {result.lengths.mean():,.1f}", *format_infos(infos, envs.metadata.get("figures"))]))
    for name, returns in result.by_policy.items() if len(result.by_policy) > 1 else ():
        print(f"{name}: {returns.mean():,.2f}")
    if len(result.returns) < episodes or result.lengths.max() >= given.max_steps:
        print(f"Play was cut off after {given.max_steps:,} steps; --max-steps raises that.")


def _opponent(name: str, given: Eval, envs: VectorEnv) -> Actor:
    if name == "random":
        return RandomPlayer(envs, given.seed)
    opponent = load_opponent(name, device=given.device, network=make_network(given.job()))
    opponent.description.check_spaces(AgentConfig().model_spaces(envs), name)
    return opponent
