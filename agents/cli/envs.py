"""Making a job's envs and network, with errors in the command line's terms."""

import difflib
import importlib.util
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator
from gymnasium.error import NameNotFound, NamespaceNotFound

from parenv.agents.nets.torsos import Network
from parenv.agents.runs.job import Job
from parenv.atari import preprocess_atari
from parenv.make import find_spec, make_vec
from parenv.options import OPTION_NAMES, check_keywords
from parenv.tools.target import SHORT_NAMES, resolve, resolve_call
from parenv.vector import VecEnv

REGISTERED_BY = {
    "ALE/*": ("ale_py", "ale-py opencv-python"),
    "[A-Z]*NoFrameskip-v4": ("ale_py", "ale-py opencv-python"),
    "MiniGrid-*": ("minigrid", "minigrid"),
}
"""Common ids that Gymnasium does not register, with the module that does, and what installs it."""


def make_envs(job: Job, count: int, **more: Any) -> VecEnv:
    """Make `count` worlds, with the job's `env_args` and `more`."""
    target, arguments = _target(job.env), job.env_args | more
    wrappers = [resolve_call(name, "--wrapper") for name in job.wrappers]
    for_wrappers: dict[str, Any] = {}
    if job.preprocessing == "atari":  # The wrapper skips the frames, and reads the screen by itself.
        if importlib.util.find_spec("cv2") is None:
            hint = "run `pip install opencv-python`, or add --preprocessing none"
            raise ModuleNotFoundError(f"the Atari preprocessing needs OpenCV: {hint}", name="cv2")
        if not isinstance(skip := arguments.get("frameskip", 4), int):
            raise ValueError(f"the Atari preprocessing needs a whole frameskip, not {skip}; add --preprocessing none")
        if arguments.get("obs_type", "grayscale") != "grayscale" or "AtariPreprocessing" in "".join(job.wrappers):
            problem = f"{job.env} already gets the Atari preprocessing, which gives grey frames"
            raise ValueError(f"{problem}; for your own obs_type or AtariPreprocessing, add --preprocessing none")
        wrappers.insert(0, partial(preprocess_atari, frame_skip=skip))
        for_wrappers = {"frameskip": 1, "obs_type": "grayscale"} if _is_atari(target) else {}
    try:
        return make_vec(target, count, job.backend, wrappers=wrappers, **job.vector_options | arguments | for_wrappers)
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


def make_network(job: Job) -> Network | None:
    """Return the function that makes the job's own network, if it has one."""
    return None if job.network is None else resolve_call(job.network, "--network")


def _target(env: str) -> str | Callable[..., Any]:
    for pattern, (module, package) in REGISTERED_BY.items():
        if fnmatchcase(env, pattern) and env not in gymnasium.registry:
            if importlib.util.find_spec(module) is None:
                raise ModuleNotFoundError(f"{env} needs {module}: run `pip install {package}`", name=module)
            importlib.import_module(module)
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


def _is_atari(target: str | Callable[..., Any]) -> bool:
    return isinstance(target, str) and "ale_py" in str(find_spec(target).entry_point)
