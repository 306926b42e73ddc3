"""PPO's settings, and those that are tuned for particular envs."""

import math
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Literal, get_args

from parenv.options import check_choice, check_count, suggestion

Net = Literal["auto", "mlp", "cnn", "transformer"]


@dataclass(frozen=True, kw_only=True)
class PPOConfig:
    rollout_steps: int = 64
    """Ticks that every row takes between updates."""
    epochs: int = 4
    minibatch_size: int = 256
    learning_rate: float = 1e-3
    anneal: bool = True
    """Lower the learning rate linearly to 0 over the budget."""
    gamma: float = 0.99
    gae_lambda: float = 0.95
    clip: float = 0.2
    entropy_weight: float = 0.01
    value_weight: float = 0.5
    max_grad_norm: float = 0.5
    normalize_observations: bool = True
    normalize_rewards: bool = True
    """Divide them by the running standard deviation of the discounted return."""
    net: Net = "auto"
    """ "auto" is a CNN for images and an MLP for the rest."""
    hidden: tuple[int, ...] = (64, 64)
    """The widths of the fully connected layers."""
    activation: Literal["tanh", "relu"] = "tanh"
    share_trunk: bool = False
    """One network under both the actor and the critic."""
    central_critic: bool = False
    """The critic also sees the world's `state()`."""
    first_ready: bool = False
    """Act for each worker as soon as it is ready, while the others step."""

    @classmethod
    def tuned(cls, env_id: str | None, **changes: Any) -> "PPOConfig":
        """The settings for a Gymnasium id or a PettingZoo env's name, which are the defaults if none are tuned."""
        names = [field.name for field in fields(cls)]
        for name in changes:
            if name not in names:
                raise TypeError(f"PPO has no setting {name!r}{suggestion(name, names)}")
        return cls(**(TUNED.get(env_id or "", {}) | changes))

    def __post_init__(self) -> None:
        if not isinstance(self.hidden, tuple | list) or not self.hidden:
            raise ValueError(f"hidden must list the layers' widths, such as (64, 64), not {self.hidden!r}")
        object.__setattr__(self, "hidden", tuple(self.hidden))
        for width in self.hidden:
            check_count("each width in hidden", width)
        for name in ("rollout_steps", "epochs", "minibatch_size"):
            check_count(name, getattr(self, name))
        for name in ("learning_rate", "gamma", "gae_lambda", "clip", "entropy_weight", "value_weight", "max_grad_norm"):
            value, most = getattr(self, name), 1 if name in ("gamma", "gae_lambda") else math.inf
            if not (isinstance(value, Real) and 0 <= float(value) <= most):
                raise ValueError(f"{name} must be a number from 0 to {most}, not {value!r}")
        check_choice("net", self.net, get_args(Net))
        check_choice("activation", self.activation, ["tanh", "relu"])
        if self.central_critic and self.share_trunk:
            raise ValueError(
                "a central critic sees more than the actor, so they cannot share a trunk; drop share_trunk"
            )


TUNED: dict[str, dict[str, Any]] = {
    "parenv/2048-v0": {
        "rollout_steps": 16,
        "epochs": 1,
        "minibatch_size": 1024,
        "learning_rate": 4e-3,
        "gamma": 0.995,
        "gae_lambda": 0.6,
        "entropy_weight": 0.07,
        "value_weight": 2.0,
        "hidden": (128, 64),
        "activation": "relu",
        "share_trunk": True,
    },
    "metadrive_v0": {
        "rollout_steps": 64,
        "epochs": 3,
        "minibatch_size": 1024,
        "learning_rate": 1e-3,
        "gamma": 0.99,
        "gae_lambda": 0.9,
        "entropy_weight": 0.0,
        "hidden": (128, 128),
        "first_ready": True,  # a world that spawns a car or resets takes far longer than the others
    },
    "connect_four_v3": {
        "rollout_steps": 32,
        "epochs": 3,
        "minibatch_size": 512,
        "learning_rate": 2e-3,
        "gamma": 0.9,
        "gae_lambda": 0.8,
        "entropy_weight": 0.1,  # with less, self-play narrows to a few openings and loses to random moves
        "normalize_rewards": False,
        "hidden": (256, 128),
        "activation": "relu",
        "share_trunk": True,
    },
    "simple_spread_v4": {
        "rollout_steps": 26,
        "minibatch_size": 512,
        "gamma": 0.9,
        "gae_lambda": 0.8,
        "hidden": (128, 128),
    },
}
