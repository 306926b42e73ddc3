"""Plays any kind of env at random, and reports what each agent is given."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium
from gymnasium import Space

from parenv.batch.gym_batch import describe_value
from parenv.errors import ContractError
from parenv.tools.play import legal_action

Choose = Callable[[Hashable, Any, Any], Any]
_STEP_PARTS = "observation, reward, terminated, truncated, info"


class Event(NamedTuple):
    """What one agent was given by one reset or step."""

    where: str
    space: Space
    observation: Any
    reward: Any
    flags: tuple[bool, bool]


def play(env: Any, seed: int) -> Iterator[list[Event]]:
    """The events of each reset and step, for ever. Only the first reset is seeded, as in a vector env."""
    from pettingzoo import AECEnv, ParallelEnv  # slow to import, and every worker imports this module

    if not isinstance(env, gymnasium.Env | ParallelEnv | AECEnv):
        raise ContractError(f"proved to be {describe_value(env)}, and not a Gymnasium or PettingZoo env")
    samplers: dict[Hashable, Space] = {}

    def choose(agent: Hashable, observation: Any, info: Any) -> Any:
        if agent not in samplers:
            samplers[agent] = deepcopy(env.action_space if isinstance(env, gymnasium.Env) else env.action_space(agent))
            samplers[agent].seed(seed + len(samplers))
        return legal_action(samplers[agent], observation, info)

    episode = _turns if isinstance(env, AECEnv) else _joint_steps if isinstance(env, ParallelEnv) else _steps
    for number in range(1, 2**62):
        for step, events in enumerate(episode(env, seed if number == 1 else None, choose)):
            when = f"step {step} of episode {number}" if step else f"the reset of episode {number}"
            yield [event._replace(where=when + event.where) for event in events]


def _steps(env: gymnasium.Env, seed: int | None, choose: Choose) -> Iterator[list[Event]]:
    observation, info = _parts(env.reset(seed=seed), "reset", "observation, info")
    yield [Event("", env.observation_space, observation, 0.0, (False, False))]
    flags = (False, False)
    while not any(flags):
        result = env.step(choose(None, observation, info))
        observation, reward, terminated, truncated, info = _parts(result, "step", _STEP_PARTS)
        flags = bool(terminated), bool(truncated)
        yield [Event("", env.observation_space, observation, reward, flags)]


def _joint_steps(env: Any, seed: int | None, choose: Choose) -> Iterator[list[Event]]:
    observations, infos = _parts(env.reset(seed=seed), "reset", "observations, infos")
    rewards: dict[Hashable, Any] = {}
    terminations: dict[Hashable, bool] = {}
    truncations: dict[Hashable, bool] = {}
    while True:
        for agent in env.agents:
            if observations.get(agent) is None:
                raise ContractError(f"gave no observation for agent {agent!r}")
        agents = [agent for agent in observations if agent in env.agents or agent in rewards]
        flags = {agent: (bool(terminations.get(agent)), bool(truncations.get(agent))) for agent in agents}
        yield [
            Event(
                f", agent {agent!r}",
                env.observation_space(agent),
                observations[agent],
                rewards.get(agent, 0),
                flags[agent],
            )
            for agent in agents
        ]
        if not env.agents:
            return
        result = env.step({agent: choose(agent, observations[agent], infos.get(agent)) for agent in env.agents})
        observations, rewards, terminations, truncations, infos = _parts(result, "step", _STEP_PARTS)


def _turns(env: Any, seed: int | None, choose: Choose) -> Iterator[list[Event]]:
    env.reset(seed=seed)
    if not env.agents:
        raise ContractError("had no agents after reset")
    for agent in env.agent_iter():
        observation, reward, terminated, truncated, info = env.last()
        flags = bool(terminated), bool(truncated)
        yield [Event(f", agent {agent!r}", env.observation_space(agent), observation, reward, flags)]
        env.step(None if any(flags) else choose(agent, observation, info))


def _parts(result: Any, method: str, names: str) -> Any:
    if not (isinstance(result, tuple) and len(result) == len(names.split(","))):
        raise ContractError(f"returned {describe_value(result)} from {method}; return ({names})")
    if not isinstance(result[-1], Mapping):
        raise ContractError(f"returned {describe_value(result[-1])} as its info from {method}; return a dictionary")
    return result
