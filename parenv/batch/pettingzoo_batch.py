"""A batch of PettingZoo envs, simultaneous or turn-based."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from pettingzoo import AECEnv, ParallelEnv

from parenv.batch.agent_slots import AgentSlots
from parenv.batch.gym_batch import describe_value
from parenv.batch.protocol import RESET, STEP, Cursor, ResetOptions
from parenv.batch.rows import Rows
from parenv.batch.spec import WorldSpec
from parenv.errors import ContractError
from parenv.infos.columns import Column, to_columns

EVERYONE = "__all__"
"""A flag under this key, as RLlib-style envs give it, ends the world."""


class PettingZooBatch:
    state = None

    def __init__(self, envs: Sequence[Any], specs: Sequence[WorldSpec], cursor: Cursor, max_agents: int | None) -> None:
        self.envs, self.specs, self._cursor, self._max_agents = envs, specs, cursor, max_agents
        self._worlds: list[Simultaneous | TurnBased] = []

    def advance(self, rows: Rows, orders: np.ndarray, seeds: Mapping[int, int], options: ResetOptions) -> list[Column]:
        self._worlds = self._worlds or [
            (TurnBased if isinstance(env, AECEnv) else Simultaneous)(
                env, AgentSlots(env, index, rows, self._max_agents)
            )
            for index, env in enumerate(self.envs)
        ]
        actions = [store.unbatch(slice(None)) for store in rows.actions]
        infos = []
        for index, (world, order) in enumerate(zip(self._worlds, orders.tolist(), strict=True)):
            self._cursor[0] = index
            if order == STEP:
                chosen = world.slots.actions(actions)
                world.slots.begin_step()
                world.step(chosen)
            elif order == RESET:
                world.slots.begin_episode()
                world.reset(seeds.get(index), options[index] if options else None)
            else:
                continue
            infos += world.slots.end_step()
        return to_columns(*zip(*infos, strict=True)) if infos else []

    def last_observation(self, rows: Rows, world: int) -> Any:
        raise TypeError("a multi-agent world has no single observation")


class Simultaneous:
    """A `ParallelEnv`: every living agent acts on every step."""

    def __init__(self, env: ParallelEnv, slots: AgentSlots) -> None:
        self.env, self.slots = env, slots
        self._departed: dict[Hashable, bool] = {}
        """The agents who ended on the last step or have lingered since, and whether each was terminated."""

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> None:
        observations, infos = _dictionaries(self.env.reset(seed=seed, options=options), "reset", 2)
        self._departed = {}
        self._record(observations, {}, {}, {}, infos)

    def step(self, actions: dict[Hashable, Any]) -> None:
        self._record(*_dictionaries(self.env.step(actions), "step", 5))

    def _record(self, *results: Mapping[Hashable, Any]) -> None:
        observations, rewards, terminations, truncations, infos = results
        slots = self.slots
        flagged = [agent for agent in observations if terminations.get(agent) or truncations.get(agent)]
        present = dict.fromkeys(() if terminations.get(EVERYONE) or truncations.get(EVERYONE) else self.env.agents)
        # Some envs go on reporting an agent that has ended. That is not a new life.
        lingering = {
            agent: terminated
            for agent, terminated in self._departed.items()
            if (terminations if terminated else truncations).get(agent)
        }
        for agent in (*present, *flagged):
            if agent not in slots.living and agent not in lingering:
                slots.slot(agent)
        self._departed = lingering
        for agent in list(slots.living):
            terminated = terminations.get(agent, False)
            truncated = truncations.get(agent, False) or not (terminated or agent in present)
            slots.report(
                agent, observations.get(agent), rewards.get(agent, 0.0), terminated, truncated, infos.get(agent)
            )
            if terminated or truncated:
                self._departed[agent] = terminated


class TurnBased:
    """An `AECEnv`: a step is one move, together with the last turns of all the agents whom it ends."""

    def __init__(self, env: AECEnv, slots: AgentSlots) -> None:
        self.env, self.slots = env, slots

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> None:
        self.env.reset(seed=seed, options=options)
        self._run_to_next_move()

    def step(self, actions: dict[Hashable, Any]) -> None:
        (action,) = actions.values()
        self.env.step(action)
        self._run_to_next_move()

    def _run_to_next_move(self) -> None:
        env, slots = self.env, self.slots
        ended = set()
        while env.agents:
            mover = env.agent_selection
            for agent in env.agents:
                if agent not in slots.living:
                    if agent in ended and (env.terminations[agent] or env.truncations[agent]):
                        raise ContractError(f"kept agent {agent!r} after its last turn; step(None) must remove it.")
                    slots.slot(agent)
                    if agent != mover and (observation := env.observe(agent)) is not None:
                        slots.show(agent, observation)
            if mover not in slots.living:
                raise ContractError(f"gave the turn to {mover!r}, who is not among its agents.")
            slots.report(mover, *env.last())
            if mover in slots.living:
                break
            ended.add(mover)
            env.step(None)
        for agent in [agent for agent in slots.living if agent not in env.agents]:
            slots.report(agent, None, 0.0, False, True, None)


def _dictionaries(result: Any, method: str, count: int) -> Sequence[Mapping[Hashable, Any]]:
    if not (isinstance(result, tuple) and len(result) == count and all(isinstance(part, Mapping) for part in result)):
        raise ContractError(
            f"returned {describe_value(result)} from {method}, where PettingZoo asks for {count} dicts."
        )
    return result
