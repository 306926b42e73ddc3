"""Making a job's envs, with errors in the command line's terms."""

import contextlib
import difflib
import importlib
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator
from gymnasium.error import NameNotFound, NamespaceNotFound

from parenv.agents.runs.job import Job
from parenv.make import find_spec, make_vec
from parenv.options import OPTION_NAMES, check_keywords
from parenv.tools.target import SHORT_NAMES, resolve
from parenv.vector import VecEnv


def make_envs(job: Job, count: int, **more: Any) -> VecEnv:
    """Make `count` worlds, with the job's `env_args` and `more`."""
    target, arguments = _target(job.env), job.env_args | more
    try:
        return make_vec(target, count, job.backend, **job.vector_options | arguments)
    except TypeError as error:
        reason = str(error)
        try:
            if (maker := _maker(target)) is not None:
                check_keywords(maker, arguments.keys() - OPTION_NAMES - {"max_episode_steps"})
        except TypeError as clearer:
            reason = str(clearer)
        of_preset = job.preset.train_args | {k: v for own in job.preset.env_args.values() for k, v in own.items()}
        typed_in = {key: value for key, value in arguments.items() if (key, value) not in of_preset.items()}
        given = f" with the arguments {typed_in}" if typed_in else ""
        raise ValueError(f"{job.env} cannot be made{given}: {reason}") from None


def _target(env: str) -> str | Callable[..., Any]:
    if env.startswith("ALE/"):  # the one common namespace that Gymnasium does not register
        with contextlib.suppress(ImportError):
            importlib.import_module("ale_py")
    target = resolve(env)
    if isinstance(target, str):
        try:
            find_spec(target)
        except (NameNotFound, NamespaceNotFound):
            names = {name.lower(): name for name in (*gymnasium.registry, *SHORT_NAMES)}
            nearest = difflib.get_close_matches(target.lower(), names, n=1)
            hint = f"give one of {', '.join(SHORT_NAMES)}, a Gymnasium id, module:id or module:factory"
            raise ValueError(
                f"there is no env {target!r}; {f'did you mean {names[nearest[0]]!r}?' if nearest else hint}"
            ) from None
    return target


def _maker(target: str | Callable[..., Any]) -> Callable[..., Any] | None:
    entry = find_spec(target).entry_point if isinstance(target, str) else target
    return load_env_creator(entry) if isinstance(entry, str) else entry
