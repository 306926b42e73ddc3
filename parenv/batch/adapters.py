"""Lets envs that follow another package's conventions run as they are."""

import pkgutil
import sys
from collections.abc import Hashable, Mapping
from typing import Any

import gymnasium
from gymnasium import Space

from parenv.errors import ContractError

ADAPTERS: dict[str, str] = {}
"""For a package, the "module:function" that is given each new env once that package is loaded, and returns the env."""


def adapt(env: Any) -> Any:
    """Return what a factory made, ready to be stepped."""
    for package, adapter in ADAPTERS.items():
        if package in sys.modules:
            env = pkgutil.resolve_name(adapter)(env)
    if not isinstance(env, gymnasium.Env):
        return env
    is_rllibs = hasattr(type(env.unwrapped), "get_observation_space") and hasattr(env.unwrapped, "possible_agents")
    return RLlibStyleEnv(env) if is_rllibs or env.metadata.get("multi_agent") else env


class RLlibStyleEnv:
    """`RLlibStyleEnv` describes an RLlib-style env in PettingZoo's terms.

    That is a Gymnasium env whose spaces, actions and results are dictionaries by agent, with "__all__" among its flags.
    An agent that its spaces do not list has those of the first.
    """

    def __init__(self, env: gymnasium.Env, max_agents: int | None = None) -> None:
        self.env = env
        self.unwrapped = env.unwrapped
        self.render_mode = env.render_mode
        self.metadata = {"max_agents": max_agents, **env.metadata}
        lists = (getattr(self.unwrapped, name, None) for name in ("possible_agents", "_agent_ids"))
        listed = next(filter(None, lists), None) or vars(self.unwrapped).get("agents") or ()
        listed = sorted(listed, key=str) if isinstance(listed, set | frozenset) else list(listed)
        self._observation_spaces = _spaces_by_agent(env, "observation_space", listed)
        self._action_spaces = _spaces_by_agent(env, "action_space", listed)
        self.possible_agents = listed or list(self._observation_spaces)

    def observation_space(self, agent: Hashable) -> Space:
        """Return the space of an agent's observations."""
        return self._observation_spaces.get(agent, next(iter(self._observation_spaces.values())))

    def action_space(self, agent: Hashable) -> Space:
        """Return the space of an agent's actions."""
        return self._action_spaces.get(agent, next(iter(self._action_spaces.values())))

    def close(self) -> None:
        """Close the env."""
        self.env.close()


def _spaces_by_agent(env: gymnasium.Env, name: str, listed: Any) -> dict[Hashable, Space]:
    """Read the spaces from a `Dict` by agent, from RLlib's `observation_spaces`, or from one space for all agents."""
    space = getattr(env, name, None)
    if isinstance(space, Mapping) and space and (not listed or listed[0] in space.keys()):  # noqa: SIM118
        return dict(space.items())
    if by_agent := getattr(env.unwrapped, f"{name}s", None):
        return dict(by_agent)
    if listed and (getter := getattr(env.unwrapped, f"get_{name}", None)):
        return {agent: getter(agent) for agent in listed}
    if not isinstance(space, Space):
        raise ContractError(f"has no {name}s; set it to a dictionary with a gymnasium.Space for each agent.")
    return {None: space}
