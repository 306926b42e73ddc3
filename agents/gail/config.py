"""GAIL's settings."""

from dataclasses import dataclass
from typing import Literal, get_args

from parenv.agents.config import MAX_BATCH, MAX_FACTOR
from parenv.agents.ppo.config import PPOConfig
from parenv.options import check_choice

RewardForm = Literal["logit", "positive", "negative"]


@dataclass(frozen=True, kw_only=True)
class GAILConfig(PPOConfig):
    """GAIL accepts every `PPOConfig` setting, plus those below.

    D is the discriminator's probability that a sample is the expert's.
    """

    AGENT = "GAIL"
    FIXED = (*PPOConfig.FIXED, "discriminator_hidden", "spectral_norm", "use_actions")
    READ_ONCE = (*PPOConfig.READ_ONCE, "absorbing")

    gamma: float = 0.97
    """The discount factor. Every transition is scored at once, so a short horizon is enough, and is less noisy."""
    reward_form: RewardForm = "logit"
    """The reward: "logit" is log D - log(1 - D), "positive" is -log(1 - D), and "negative" is log D."""
    absorbing: bool = True
    """An episode that terminates stays in its last observation for ever, and the discriminator scores that too."""
    env_reward_weight: float = 0.0
    """How much of the env's own reward is added."""
    clone_kl_weight: float = 0.0
    """This stands in for a `reference_kl_weight` of 0, but only once a policy with no `rnn` has been cloned."""
    use_actions: bool = True
    """The discriminator sees state-action pairs, and not states alone."""
    gradient_penalty: float = 1.0
    """The weight of the discriminator's squared gradient in its loss."""
    spectral_norm: bool = False
    """Bound the gain of each of the discriminator's hidden layers."""
    discriminator_hidden: tuple[int, ...] = (64, 64)
    """The widths of the discriminator's layers."""
    discriminator_learning_rate: float = 1e-3
    """The discriminator's learning rate, which is annealed as the policy's is."""
    discriminator_updates: int = 8
    """The discriminator's gradient steps for each rollout."""
    discriminator_batch_size: int = 256
    """The samples from the expert, and as many from the policy, in each of those steps."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("reward_form", self.reward_form, get_args(RewardForm))
        self._check_numbers("env_reward_weight", "gradient_penalty", "discriminator_learning_rate", most=MAX_FACTOR)
        self._check_numbers("clone_kl_weight", most=MAX_FACTOR)
        self._check_counts("discriminator_updates", "discriminator_batch_size", most=MAX_BATCH)
        self._check_widths("discriminator_hidden")
        if self.absorbing and not 0 < self.gamma < 1:
            raise ValueError(f"absorbing states need a gamma between 0 and 1, not {self.gamma}; change either setting")
