"""Makes a job's envs and its agent."""

import contextlib
import difflib
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import torch
from gymnasium import spaces
from gymnasium.envs.registration import load_env_creator
from gymnasium.error import NameNotFound, NamespaceNotFound

from parenv.agents.agent import Agent
from parenv.agents.c51.agent import C51
from parenv.agents.config import AgentConfig, C51Config, GAILConfig, PPOConfig
from parenv.agents.data.demonstrations import Demonstrations
from parenv.agents.device import pick_device, tensor_float_32
from parenv.agents.gail.agent import GAIL
from parenv.agents.io.policy_file import KINDS
from parenv.agents.nets.encoders import is_image, leaves
from parenv.agents.ppo.agent import PPO
from parenv.agents.presets import bundled
from parenv.agents.presets.table import BY_SPACE
from parenv.agents.runs.job import Job
from parenv.make import find_spec, is_compiled, make_vec
from parenv.options import OPTION_NAMES, check_keywords
from parenv.tools.target import resolve
from parenv.vector import VecEnv


def make_envs(job: Job, count: int, **more: Any) -> VecEnv:
    """With the job's `env_args`, and `more`."""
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
        given = f" with the arguments {arguments}" if arguments else ""
        raise ValueError(f"{job.env} cannot be made{given}: {reason}") from None


@contextlib.contextmanager
def open_agent(job: Job, demos: Demonstrations | None) -> Iterator[Agent]:
    """`job` must be `filled`."""
    with contextlib.ExitStack() as stack:
        placement: dict[str, Any] = {}
        if job.changes.get("graphs") and (device := pick_device(job.device)).type == "cuda":
            stack.enter_context(tensor_float_32())
            placement = _near_the_gpu(job, device)
        envs = stack.enter_context(make_envs(job, job.num_envs or 1, **placement | job.train_args))
        config = _config(job, envs)
        if isinstance(config, C51Config):
            greedy = stack.enter_context(make_envs(job.at_home, job.greedy_envs)) if job.greedy_envs else None
            yield C51(envs, config, seed=job.seed, device=job.device, eval_envs=greedy)
        elif isinstance(config, GAILConfig):
            assert demos is not None
            yield GAIL(envs, demos, config, seed=job.seed, device=job.device)
        else:
            assert isinstance(config, PPOConfig)
            yield PPO(envs, config, seed=job.seed, device=job.device)


def _near_the_gpu(job: Job, device: torch.device) -> dict[str, Any]:
    """Return the options that put a compiled game on the GPU, or that pin shared memory."""
    if job.backend == "shm":
        return {"pin_memory": True, "copy": False}
    in_process = job.backend == "auto" and not (job.num_workers or job.timeout) and job.on_error == "raise"
    target = _target(job.env)
    return {"device": str(device)} if in_process and isinstance(target, str) and is_compiled(find_spec(target)) else {}


def _config(job: Job, envs: VecEnv) -> AgentConfig:
    """The tuned settings, or else those that suit the spaces, with the job's changes."""
    kind, changes = KINDS[job.agent].config, job.changes
    if changes.get("central_critic"):
        changes = {"share_trunk": False} | changes
    if kind._tuned_name(envs) not in kind.TUNED:
        traits = {
            "images": any(is_image(leaf) for leaf, _ in leaves(envs.single_observation_space)),
            "continuous": isinstance(envs.single_action_space, spaces.Box),
        }
        for trait, settings in BY_SPACE[kind.AGENT].items():
            changes = settings | changes if traits[trait] else changes
    return kind.tuned(envs, **changes)


def _target(env: str) -> str | Callable[..., Any]:
    if env.startswith("ALE/"):  # the one common namespace that Gymnasium does not register
        with contextlib.suppress(ImportError):
            importlib.import_module("ale_py")
    target = resolve(env)
    if isinstance(target, str):
        try:
            find_spec(target)
        except (NameNotFound, NamespaceNotFound):
            names = {name.lower(): name for name in (*gymnasium.registry, *bundled.BUNDLED)}
            nearest = difflib.get_close_matches(target.lower(), names, n=1)
            hint = f"give one of {', '.join(bundled.BUNDLED)}, a Gymnasium id, module:id or module:factory"
            raise ValueError(
                f"there is no env {target!r}; {f'did you mean {names[nearest[0]]!r}?' if nearest else hint}"
            ) from None
    return target


def _maker(target: str | Callable[..., Any]) -> Callable[..., Any] | None:
    entry = find_spec(target).entry_point if isinstance(target, str) else target
    return load_env_creator(entry) if isinstance(entry, str) else entry
