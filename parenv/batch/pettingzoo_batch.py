"""Steps a batch of multi-agent envs: PettingZoo's, whether simultaneous or turn-based, and RLlib-style ones."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from pettingzoo import AECEnv, ParallelEnv

from parenv.batch.adapters import RLlibStyleEnv
from parenv.batch.agent_slots import AgentSlots
from parenv.batch.protocol import RESET, STEP, Cursor, ResetOptions, reset_env
from parenv.batch.rows import Rows
from parenv.batch.spec import WorldSpec
from parenv.batch.validation import as_reward, describe_value
from parenv.errors import ContractError
from parenv.infos.columns import Column, to_columns

ALL_AGENTS = "__all__"
"""A flag under this key, as RLlib-style envs give it, ends the world."""


class PettingZooBatch:
    """This `Batch` steps PettingZoo envs one after another."""

    state = None

    def __init__(self, envs: Sequence[Any], specs: Sequence[WorldSpec], cursor: Cursor, max_agents: int | None) -> None:
        self.envs = envs
        self.specs = specs
        self._cursor = cursor
        self._max_agents = max_agents
        self._worlds: list[ParallelWorld | AECWorld | RLlibStyleWorld] = []

    def advance(self, rows: Rows, orders: np.ndarray, seeds: Mapping[int, int], options: ResetOptions) -> list[Column]:
        if len(self._worlds) < len(self.envs):
            self._worlds.clear()
            for index, env in enumerate(self.envs):
                kind = (
                    AECWorld
                    if isinstance(env, AECEnv)
                    else RLlibStyleWorld
                    if isinstance(env, RLlibStyleEnv)
                    else ParallelWorld
                )
                self._worlds.append(kind(env, AgentSlots(env, index, rows, self._max_agents)))
        actions = [store.unbatch(slice(None)) for store in rows.actions]
        infos = []
        for index, (world, order) in enumerate(zip(self._worlds, orders.tolist(), strict=True)):
            self._cursor[0] = index
            if order == STEP:
                own_actions = world.slots.actions(actions)
                world.slots.begin_step()
                world.step(own_actions)
            elif order == RESET:
                world.slots.begin_episode()
                world.reset(seeds.get(index), options[index] if options else None)
            else:
                continue
            infos += world.slots.end_step()
        return to_columns(*zip(*infos, strict=True)) if infos else []

    def last_observation(self, rows: Rows, world: int) -> Any:
        raise TypeError("a multi-agent world has no single observation")


class ParallelWorld:
    """`ParallelWorld` drives a `ParallelEnv`, in which every living agent acts on every step."""

    def __init__(self, env: ParallelEnv, slots: AgentSlots) -> None:
        self.env = env
        self.slots = slots
        self._ended: dict[Hashable, bool] = {}
        """The agents that have ended and that the env still reports, and whether each was terminated."""

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> None:
        """Reset the env, and write the results to its rows."""
        observations, infos = _dictionaries(reset_env(self.env, seed, options), "reset", 2)
        self._ended = {}
        self._record(observations, {}, {}, {}, infos)

    def step(self, actions: dict[Hashable, Any]) -> None:
        """Step the env, and write the results to its rows."""
        self._record(*_dictionaries(self.env.step(actions), "step", 5))

    def _record(self, *results: Mapping[Hashable, Any]) -> None:
        observations, rewards, terminations, truncations, infos = results
        slots = self.slots
        done = [agent for agent in observations if terminations.get(agent) or truncations.get(agent)]
        present = dict.fromkeys(() if terminations.get(ALL_AGENTS) or truncations.get(ALL_AGENTS) else self.env.agents)
        # Some envs go on reporting an agent that has ended. That does not start a new episode for it.
        still_reported = {
            agent: terminated
            for agent, terminated in self._ended.items()
            if (terminations if terminated else truncations).get(agent)
        }
        for agent in (*present, *done):
            if agent not in slots.alive and agent not in still_reported:
                slots.assign(agent)
        self._ended = still_reported
        for agent in list(slots.alive):
            terminated = terminations.get(agent, False)
            truncated = truncations.get(agent, False) or not (terminated or agent in present)
            slots.write_result(
                agent, observations.get(agent), rewards.get(agent, 0.0), terminated, truncated, infos.get(agent)
            )
            if terminated or truncated:
                self._ended[agent] = terminated


class AECWorld:
    """`AECWorld` drives an `AECEnv`. A step is one agent's action, and the last turns of the agents that it ends."""

    def __init__(self, env: AECEnv, slots: AgentSlots) -> None:
        self.env = env
        self.slots = slots

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> None:
        """Reset the env, and write the results to its rows."""
        reset_env(self.env, seed, options)
        self._run_to_next_action()

    def step(self, actions: dict[Hashable, Any]) -> None:
        """Take the one active agent's action, and write the results to the rows."""
        (action,) = actions.values()
        self.env.step(action)
        self._run_to_next_action()

    def _run_to_next_action(self) -> None:
        env = self.env
        slots = self.slots
        ended: set[Hashable] = set()
        while env.agents:
            current = env.agent_selection
            if not ended or current not in slots.alive:  # A scan for each agent that ends would be quadratic.
                self._admit_newcomers(ended)
            if current not in slots.alive:
                raise ContractError(f"gave the turn to {current!r}, who is not among its agents.")
            slots.write_result(current, *env.last())
            if current in slots.alive:
                break
            ended.add(current)
            env.step(None)
        if ended:
            self._admit_newcomers(ended)
        present = set(env.agents)
        for agent in [agent for agent in slots.alive if agent not in present]:
            slots.write_result(agent, None, 0.0, False, True, None)

    def _admit_newcomers(self, ended: set[Hashable]) -> None:
        env = self.env
        for agent in [agent for agent in env.agents if agent not in self.slots.alive]:
            if agent in ended and (env.terminations[agent] or env.truncations[agent]):
                raise ContractError(f"kept agent {agent!r} after its last turn; step(None) must remove it.")
            self.slots.assign(agent)
            if agent != env.agent_selection and (observation := env.observe(agent)) is not None:
                self.slots.write_observation(agent, observation)


class RLlibStyleWorld:
    """`RLlibStyleWorld` drives a `RLlibStyleEnv`. The agents that it gives an observation act, and the others wait."""

    def __init__(self, env: RLlibStyleEnv, slots: AgentSlots) -> None:
        self.env = env
        self.slots = slots
        self._rewards: dict[Hashable, float] = {}
        """What each waiting agent has earned since its last action."""

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> None:
        """Reset the env, and write the results to its rows."""
        observations, infos = _dictionaries(reset_env(self.env.env, seed, options), "reset", 2)
        self._rewards = {}
        self._record(observations, {}, {}, {}, infos)

    def step(self, actions: dict[Hashable, Any]) -> None:
        """Step the env, and write the results to its rows."""
        self._record(*_dictionaries(self.env.env.step(actions), "step", 5))

    def _record(self, *results: Mapping[Hashable, Any]) -> None:
        observations, rewards, terminations, truncations, infos = results
        slots = self.slots
        for agent in observations:
            if agent not in slots.alive and not (terminations.get(agent) or truncations.get(agent)):
                slots.assign(agent)
        for agent in list(slots.alive):
            reward = self._rewards.pop(agent, 0.0) + as_reward(rewards.get(agent, 0.0))
            terminated, truncated = terminations.get(agent, False), truncations.get(agent, False)
            if not (terminated or truncated):
                terminated, truncated = terminations.get(ALL_AGENTS, False), truncations.get(ALL_AGENTS, False)
            if terminated or truncated or agent in observations:
                slots.write_result(agent, observations.get(agent), reward, terminated, truncated, infos.get(agent))
            else:
                self._rewards[agent] = reward
        if slots.alive and slots.alive.keys().isdisjoint(observations):
            raise ContractError('asked no agent to act; give one an observation, or end the episode with "__all__".')


def _dictionaries(result: Any, method: str, count: int) -> Sequence[Mapping[Hashable, Any]]:
    if not (isinstance(result, tuple) and len(result) == count and all(isinstance(part, Mapping) for part in result)):
        raise ContractError(
            f"returned {describe_value(result)} from {method}, where a multi-agent env gives {count} dicts."
        )
    return result
