"""Carries Gymnasium's registry to a worker, without importing the modules of envs that it never makes."""

import contextlib
import warnings
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec, parse_env_id

_NAMES = ("id", "namespace", "name", "version")
"""The attributes that Gymnasium reads from every spec when it looks one up."""


def pickle_registry() -> dict[str, bytes]:
    """Pickle each spec separately, so that one which cannot be pickled does not affect the others."""
    pickles = {}
    for env_id, spec in list(gymnasium.registry.items()):
        with contextlib.suppress(Exception):
            pickles[env_id] = vars(spec)["pickled"] if type(spec) is _LazySpec else cloudpickle.dumps(spec)
    return pickles


def load_registry(pickles: dict[str, bytes]) -> None:
    """Register the parent's specs in this worker."""
    # A package that registers its ids on import will find them already there.
    warnings.filterwarnings("ignore", message=".*Overriding environment .* already in registry")
    for env_id, pickled in pickles.items():
        with contextlib.suppress(Exception):
            is_known = env_id in gymnasium.registry  # The worker keeps its own spec if unpickling fails.
            gymnasium.registry[env_id] = cloudpickle.loads(pickled) if is_known else _LazySpec(env_id, pickled)


class _LazySpec(EnvSpec):
    """This placeholder turns into the pickled spec when anything but its name is read."""

    def __init__(self, env_id: str, pickled: bytes) -> None:
        vars(self).update(zip(_NAMES, (env_id, *parse_env_id(env_id)), strict=True), pickled=pickled)

    def __getattribute__(self, name: str) -> Any:
        if name not in (*_NAMES, "__dict__", "__class__"):
            spec = cloudpickle.loads(vars(self)["pickled"])
            self.__dict__, self.__class__ = vars(spec), type(spec)
            gymnasium.registry[self.id] = self  # An import may just have registered its own spec.
        return object.__getattribute__(self, name)
