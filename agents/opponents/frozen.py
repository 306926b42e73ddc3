"""Taking frozen policies from other runs."""

import os
from collections.abc import Mapping
from typing import Any

from parenv.agents.data.rows import RowView
from parenv.agents.io.space_json import difference
from parenv.agents.nets.torsos import Network
from parenv.agents.policy import Policy, load_opponent
from parenv.options import check_choice

Frozen = Mapping[str, Policy | str | os.PathLike[str]]
"""This maps the name of a group, or one that `policy_mapping` gives, to a policy or to the folder of its run."""


def freeze(frozen: Frozen, view: RowView, network: Network | None) -> dict[str, Policy]:
    """Return a copy of one model for each name: the one of that name, or else the only one that has its spaces."""
    if not isinstance(frozen, Mapping):
        raise TypeError(f"frozen maps names to policies, as in {{'prey': load(RUN)}}, and is not {frozen!r:.80}")
    found = {}
    for name, given in frozen.items():
        check_choice("each name in frozen", name, list(view.groups))
        policy = _open(given, network)
        group, models = view.groups[name], policy.all_models()
        fitting = [
            key
            for key, model in models.items()
            if not difference(model.spaces.observation, group.observation_space)
            and not difference(model.spaces.action, group.action_space)
        ]
        if not fitting:
            spaces = f"observes {group.observation_space} and acts in {group.action_space}"
            raise ValueError(f"none of {list(models)} can play {name}, which {spaces}; train one in this env")
        if name not in fitting and len(fitting) > 1:
            raise ValueError(f"any of {fitting} could play {name}; choose one with load(RUN).part(name)")
        found[name] = policy.part(name if name in fitting else fitting[0])
        for model in found[name].by_group().values():
            model.in_bfloat16 = False  # It acts as it does once it is loaded.
    if found.keys() == view.groups.keys():
        raise ValueError(
            f"all of {list(found)} are frozen, so nothing would learn; name the agents apart with policy_mapping"
        )
    return {name: found[name] for name in view.groups if name in found}


def _open(given: Any, network: Network | None) -> Policy:
    if isinstance(given, str | os.PathLike):
        return load_opponent(given, network=network)
    if not isinstance(policy := getattr(given, "policy", given), Policy):
        hint = "let a script play inside the env, by a wrapper"
        raise TypeError(f"a frozen policy is a trained Policy or the folder of its run, not {given!r:.80}; {hint}")
    return policy
