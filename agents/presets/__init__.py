"""The table of presets in `presets.toml`, which `parenv train`, the examples and every agent's defaults all use."""

import tomllib
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase
from importlib.resources import files
from types import MappingProxyType
from typing import Any, Literal

from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box
from gymnasium.vector import VectorEnv

from parenv.agents.spaces import is_image, leaves, usable
from parenv.tools.target import SHORT_NAMES

TABLE: dict[str, dict[str, Any]] = tomllib.loads(files(__name__).joinpath("presets.toml").read_text("utf-8"))


@dataclass(frozen=True, kw_only=True)
class Preset:
    """What suits one env. A record in the table has any of these keys, and a table of settings for each algorithm.

    A record's `target` is the name that the command line makes the env by, where that differs from the record's own.

    A record with `matches` serves every env whose name fits one of those patterns, and has no record of its own.

    A record with `variant_of` replaces that record's keys if any entry of its `when` holds. An entry tests an env's
    argument, a setting, `images` or `continuous`, and "*" matches any value. A variant of "*" gives settings to every
    env that has none of its own. A variant of a variant applies only together with it.

    A table of settings or `train_args` may start from another, with `like = [record, algorithm]`. Its
    `gamma_exponent` names an argument of the env, to whose power the discount is raised.
    """

    num_envs: int | Literal["cores"] = 32
    """The number of worlds to train in."""
    greedy_envs: int = 10
    """The number of worlds for greedy evaluations during training."""
    eval_episodes: int = 100
    """The number of episodes that `parenv eval` plays."""
    env_args: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The arguments that the env needs for each algorithm, in training and afterwards."""
    train_args: dict[str, Any] = field(default_factory=dict)
    """The arguments that the env gets in training alone."""
    train_settings: dict[str, Any] = field(default_factory=dict)
    """Settings that need envs made as a `Job` makes them, and that do not change the network."""
    preprocessing: Literal["none", "atari"] = "none"
    """The standard wrappers that the env gets."""
    family: str = ""
    """Simulators of one family take the same arguments, but for their `own_args`, and run each other's policies."""
    own_args: list[str] = field(default_factory=list)
    algorithms: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each algorithm's settings."""


def find_preset(env: str | VectorEnv | None, facts: Mapping[str, Any] = MappingProxyType({})) -> Preset:
    """Return the preset for a vector env or an env's name. `facts` are arguments and settings that select a variant."""
    if isinstance(env, VectorEnv):
        facts = {**getattr(env.spec, "kwargs", {}), **_traits(env), **facts}
        env = env_name(env)
    name = _record_name(env)
    record = TABLE.get(name, {})
    record = TABLE.get(record.get("variant_of", ""), {}) | record
    for variant in _variants(name, facts):
        record |= variant
    algorithms: dict[str, dict[str, Any]] = {}
    for source in (*_variants("*", facts), record):
        for key in source.keys() - _RECORD_KEYS:
            if source[key]:
                earlier = {} if source is record else algorithms.get(key, {})
                algorithms[key] = earlier | _settings(source[key], facts)
    record["train_args"] = _settings(record.get("train_args", {}), facts)
    return Preset(**deepcopy({key: record[key] for key in record.keys() & _FIELDS}), algorithms=algorithms)


def check_named_preset(env: str, name: str, algorithm: str) -> None:
    """Raise `ValueError` unless an env has a preset of this name for an algorithm, beside its usual one."""
    own = (record for record in TABLE.values() if record.get("variant_of") == _record_name(env))
    named = {record["when"]["preset"]: record for record in own if "preset" in record["when"]}
    if name not in named:
        remedy = f"use {' or '.join(named)}, or drop --preset" if named else "drop --preset"
        raise ValueError(f"{env} has no preset named {name!r}; {remedy}")
    if algorithm not in named[name]:
        owner = min(named[name].keys() - _RECORD_KEYS)
        raise ValueError(f"the {name} preset is {owner.upper()}'s; drop --preset, or use --agent {owner}")


def env_name(envs: VectorEnv) -> str | None:
    """Return the Gymnasium id of a vector env's worlds, or the name in a multi-agent env's metadata."""
    if isinstance(envs.spec, EnvSpec) and not getattr(envs.unwrapped, "multi_agent", False):
        return envs.spec.id
    return envs.metadata.get("name", getattr(envs.unwrapped, "_env_id", None))


def settings_by_env(algorithm: str) -> Mapping[str, Mapping[str, Any]]:
    """Return a read-only view of one algorithm's settings in every record that has some."""
    return MappingProxyType({name: _settings(own[algorithm], {}) for name, own in TABLE.items() if own.get(algorithm)})


_FIELDS = {each.name for each in fields(Preset)}
_RECORD_KEYS = _FIELDS | {"target", "matches", "variant_of", "when"}


def _record_name(env: object) -> str:
    target = SHORT_NAMES.get(str(env), str(env))
    name = next((name for name, record in TABLE.items() if record.get("target") == target), target)
    env_id = name.rpartition(":")[2]
    fitting = (key for key, each in TABLE.items() if any(fnmatchcase(env_id, x) for x in each.get("matches", ())))
    return name if name in TABLE else next(fitting, name)


def _traits(envs: VectorEnv) -> dict[str, bool]:
    images = any(is_image(leaf) for leaf, _ in leaves(usable(envs.single_observation_space)))
    return {"images": images, "continuous": isinstance(envs.single_action_space, Box)}


def _variants(name: str, facts: Mapping[str, Any]) -> list[dict[str, Any]]:
    found = []
    for key, record in TABLE.items():
        if record.get("variant_of") == name and any(
            facts.get(fact) is not None and value in ("*", facts[fact]) for fact, value in record["when"].items()
        ):
            found += [record, *_variants(key, facts)]
    return found


def _settings(table: dict[str, Any], facts: Mapping[str, Any]) -> dict[str, Any]:
    settings = dict(table)
    while like := settings.pop("like", None):
        settings = TABLE[like[0]][like[1]] | settings
    if isinstance(exponent := facts.get(settings.pop("gamma_exponent", None)), int):
        settings["gamma"] **= exponent
    return {name: tuple(value) if isinstance(value, list) else value for name, value in settings.items()}
