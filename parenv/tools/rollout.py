"""Steps any kind of env with random actions, and reports what each agent receives."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium
from gymnasium import Space

from parenv.batch.adapters import RLlibStyleEnv
from parenv.batch.validation import describe_value
from parenv.errors import ContractError
from parenv.tools.play import legal_action

ChooseAction = Callable[[Hashable, Any, Any], Any]
_STEP_PARTS = "observation, reward, terminated, truncated, info"


class TimeStep(NamedTuple):
    """A time step holds what one agent received from one reset or step, and says `where` in the rollout that was."""

    where: str
    space: Space
    observation: Any
    reward: Any
    flags: tuple[bool, bool]


def random_rollout(env: Any, seed: int) -> Iterator[list[TimeStep]]:
    """Yield the time steps of each reset and step, without end. Only the first reset is seeded, as in a vector env."""
    from pettingzoo import AECEnv, ParallelEnv  # It is slow to import, and every worker imports this module.

    if not isinstance(env, gymnasium.Env | ParallelEnv | AECEnv | RLlibStyleEnv):
        raise ContractError(f"proved to be {describe_value(env)}, and not a Gymnasium or PettingZoo env")
    samplers: dict[Hashable, Space] = {}

    def choose(agent: Hashable, observation: Any, info: Any) -> Any:
        if agent not in samplers:
            samplers[agent] = deepcopy(env.action_space if isinstance(env, gymnasium.Env) else env.action_space(agent))
            samplers[agent].seed(seed + len(samplers))
        return legal_action(samplers[agent], observation, info)

    kinds = {AECEnv: _aec_episode, ParallelEnv: _parallel_episode, RLlibStyleEnv: _rllib_style_episode}
    episode: Any = next((each for kind, each in kinds.items() if isinstance(env, kind)), _gym_episode)
    for number in range(1, 2**62):
        for step, latest in enumerate(episode(env, seed if number == 1 else None, choose)):
            when = f"step {step} of episode {number}" if step else f"the reset of episode {number}"
            yield [each._replace(where=when + each.where) for each in latest]


def _gym_episode(env: gymnasium.Env, seed: int | None, choose: ChooseAction) -> Iterator[list[TimeStep]]:
    observation, info = _unpack(env.reset(seed=seed), "reset", "observation, info")
    yield [TimeStep("", env.observation_space, observation, 0.0, (False, False))]
    flags = (False, False)
    while not any(flags):
        result = env.step(choose(None, observation, info))
        observation, reward, terminated, truncated, info = _unpack(result, "step", _STEP_PARTS)
        flags = bool(terminated), bool(truncated)
        yield [TimeStep("", env.observation_space, observation, reward, flags)]


def _parallel_episode(env: Any, seed: int | None, choose: ChooseAction) -> Iterator[list[TimeStep]]:
    observations, infos = _unpack(env.reset(seed=seed), "reset", "observations, infos")
    rewards: dict[Hashable, Any] = {}
    terminations: dict[Hashable, bool] = {}
    truncations: dict[Hashable, bool] = {}
    while True:
        for agent in env.agents:
            if observations.get(agent) is None:
                raise ContractError(f"gave no observation for agent {agent!r}")
        agents = [agent for agent in observations if agent in env.agents or agent in rewards]
        steps = []
        for agent in agents:
            flags = bool(terminations.get(agent)), bool(truncations.get(agent))
            space = env.observation_space(agent)
            steps.append(TimeStep(f", agent {agent!r}", space, observations[agent], rewards.get(agent, 0), flags))
        yield steps
        if not env.agents:
            return
        result = env.step({agent: choose(agent, observations[agent], infos.get(agent)) for agent in env.agents})
        observations, rewards, terminations, truncations, infos = _unpack(result, "step", _STEP_PARTS)


def _rllib_style_episode(env: RLlibStyleEnv, seed: int | None, choose: ChooseAction) -> Iterator[list[TimeStep]]:
    observations, infos = _unpack(env.env.reset(seed=seed), "reset", "observations, infos")
    rewards: dict[Hashable, Any] = {}
    terminations: dict[Hashable, bool] = {}
    truncations: dict[Hashable, bool] = {}
    while True:
        flags = {agent: (bool(terminations.get(agent)), bool(truncations.get(agent))) for agent in observations}
        yield [
            TimeStep(f", agent {agent!r}", env.observation_space(agent), obs, rewards.get(agent, 0), flags[agent])
            for agent, obs in observations.items()
        ]
        acting = [agent for agent in observations if not any(flags[agent])]
        if not acting or terminations.get("__all__") or truncations.get("__all__"):
            return
        result = env.env.step({agent: choose(agent, observations[agent], infos.get(agent)) for agent in acting})
        observations, rewards, terminations, truncations, infos = _unpack(result, "step", _STEP_PARTS)


def _aec_episode(env: Any, seed: int | None, choose: ChooseAction) -> Iterator[list[TimeStep]]:
    env.reset(seed=seed)
    if not env.agents:
        raise ContractError("had no agents after reset")
    for agent in env.agent_iter():
        observation, reward, terminated, truncated, info = env.last()
        flags = bool(terminated), bool(truncated)
        yield [TimeStep(f", agent {agent!r}", env.observation_space(agent), observation, reward, flags)]
        env.step(None if any(flags) else choose(agent, observation, info))


def _unpack(result: Any, method: str, names: str) -> Any:
    if not (isinstance(result, tuple) and len(result) == len(names.split(","))):
        raise ContractError(f"returned {describe_value(result)} from {method}; return ({names})")
    if not isinstance(result[-1], Mapping):
        raise ContractError(f"returned {describe_value(result[-1])} as its info from {method}; return a dictionary")
    return result
