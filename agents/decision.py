"""One model's decision for a batch of raw observations."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from parenv.agents.nets.model import ActorCriticModel
from parenv.agents.spaces import batch_size


class Decision(NamedTuple):
    """A decision holds a policy's actions, and what it knows of them. With several groups, each part is by group."""

    actions: Any
    """The actions, as the envs take them."""
    log_probs: Any
    """The log probabilities [batch], or for C51 NaN. A continuous action's is from before its scaling and clipping."""
    values: Any
    """The critic's discounted returns [batch], in the units of the rewards. C51 and a central critic have NaN."""
    state: Any
    """A recurrent policy's next state, a tensor [batch, size] to pass to the next call. Other policies have None."""


@torch.no_grad()
def decide(
    model: Any,
    obs: Any,
    action_mask: Any,
    state: Tensor | None = None,
    *,
    deterministic: bool = True,
    generator: torch.Generator | None = None,
    actions_only: bool = False,
) -> Decision:
    """Choose a batch of actions. A model that has no distribution over them is greedy in any case.

    `actions_only` leaves out the log probabilities and values, and so the critic's part of a recurrent state.
    """
    size = batch_size(model.spaces.observation, obs)
    log_probs, values = np.full((2, size), np.nan, np.float32)
    state = _checked_state(model, state, size)
    if not size:
        return Decision(model.head.blank_actions(0), log_probs, values, state)
    inputs, mask = model.inputs(obs, action_mask)
    if not isinstance(model, ActorCriticModel) or (deterministic and actions_only and state is None):
        return Decision(model.head.to_env(model.greedy(inputs, mask).cpu().numpy()), log_probs, values, state)

    outputs, value, state = _forward(model, inputs, state, not actions_only and model.spaces.state is None)
    if deterministic:
        action = model.head.greedy(outputs, mask)
    else:
        noise = torch.empty((size, *model.head.noise_shape), device=generator.device if generator else None)
        model.head.draw_noise(noise, generator)
        action = model.head.sample(outputs, mask, noise.to(outputs.device))
    if not actions_only:
        log_probs = model.head.log_prob_and_entropy(outputs, mask, action)[0].cpu().numpy()
    if value is not None:
        values = (value * model.return_moments.variance.sqrt()).cpu().numpy()
    return Decision(model.head.to_env(action.cpu().numpy()), log_probs, values, state)


def merge_decisions(decisions: Mapping[str, Decision], merge: Callable[[dict[str, Any]], Any]) -> Decision:
    """Combine the decisions of several models, whose arrays `merge` lays out. Their states stay by model."""
    actions, log_probs, values, states = ({name: each[part] for name, each in decisions.items()} for part in range(4))
    has_state = any(state is not None for state in states.values())
    return Decision(merge(actions), merge(log_probs), merge(values), states if has_state else None)


def _forward(
    model: Any, inputs: list[Tensor], state: Tensor | None, with_critic: bool
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    if state is None:
        outputs, value = model(inputs) if with_critic else (model.outputs(inputs), None)
        return outputs, value, None
    if with_critic:
        return model.step(inputs, state)
    outputs, state = model.step_actor(inputs, state)
    return outputs, None, state


def _checked_state(model: Any, state: Tensor | None, size: int) -> Tensor | None:
    if not model.state_size:
        return None
    shape, device = (size, model.state_size), next(model.parameters()).device
    if state is None:
        return torch.zeros(shape, device=device)
    if np.shape(state) != shape:
        raise ValueError(f"state must have the shape {shape}, not {tuple(np.shape(state))}; pass the last decision's")
    return torch.as_tensor(state, dtype=torch.float32, device=device)
