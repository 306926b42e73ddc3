"""Choosing the device that a policy trains on, from how much work its updates are."""

import torch
from gymnasium.vector import VectorEnv

from parenv.agents.device import fastest_device, pick_device
from parenv.agents.nets.torsos import is_mlp
from parenv.agents.policy import Policy
from parenv.batch.protocol import DeviceVectorEnv

LIGHT_WORK = 2**24
"""Below this many multiplications in a minibatch's forward pass, a second thread or a GPU costs more than it gives."""


def choose_device(name: str | torch.device, envs: VectorEnv, policy: Policy) -> tuple[torch.device, str]:
    """Return the device, and the reason if "auto" leaves a GPU unused."""
    if name != "auto":
        return pick_device(name), ""
    if isinstance(envs, DeviceVectorEnv):
        return envs.device, ""
    is_meant_for_gpu = policy.config.graphs or policy.config.bfloat16 or getattr(envs.unwrapped, "pin_memory", False)
    return fastest_device(lambda: not is_meant_for_gpu and _multiplications(policy) < LIGHT_WORK)


def is_light_mlp(policy: Policy) -> bool:
    """Tell whether a policy is a built-in MLP that is so small that it trains fastest on one thread."""
    return _all_mlps(policy) and _multiplications(policy) < LIGHT_WORK


def _all_mlps(policy: Policy) -> bool:
    return all(is_mlp(getattr(model, "trunk", None)) for model in policy.models)


def _multiplications(policy: Policy) -> int:
    """Estimate the multiplications in a minibatch's forward pass. Each parameter counts at least once a sample."""
    per_sample = sum(each.numel() for each in policy.parameters())
    if not _all_mlps(policy):  # Convolutions and attention use each parameter many times.
        from torch.utils.flop_counter import FlopCounterMode

        with torch.random.fork_rng([]), FlopCounterMode(display=False) as counter:
            for model in policy.by_group().values():
                if hasattr(model, "trunk"):
                    model.trunk(model.encoder.example())
        per_sample = max(per_sample, counter.get_total_flops() // 2)
    return per_sample * (getattr(policy.config, "minibatch_size", None) or getattr(policy.config, "batch_size", 1))
