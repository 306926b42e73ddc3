"""PPO's settings."""

from dataclasses import dataclass
from numbers import Real
from typing import Literal

from gymnasium.vector import VectorEnv

from parenv.agents.config import MAX_FACTOR, AgentConfig
from parenv.agents.spaces import Spaces
from parenv.options import check_choice


@dataclass(frozen=True, kw_only=True)
class PPOConfig(AgentConfig):
    """PPO's settings. `PPOConfig.tuned(envs, **changes)` starts from the preset for an env."""

    AGENT = "PPO"
    FIXED = (
        *AgentConfig.FIXED,
        "share_trunk",
        "central_critic",
        "tuple_cells",
        "rnn",
        "rnn_size",
        "initial_probabilities",
    )
    READ_ONCE = (
        *AgentConfig.READ_ONCE,
        *("rollout_steps", "first_ready", "collect_in_workers", "overlap", "sequence_length", "pool_size"),
    )

    rollout_steps: int = 64
    """The steps that every row takes between updates."""
    epochs: int = 4
    """The number of passes over each rollout."""
    minibatch_size: int = 256
    """The number of samples in each gradient step."""
    gae_lambda: float = 0.95
    """How far advantages look ahead, from 0 (one step) to 1 (the whole rollout)."""
    clip: float = 0.2
    """The clipping range of the probability ratio, past which an update gains nothing."""
    entropy_weight: float = 0.01
    """The weight of the entropy bonus, which keeps the policy random."""
    reference_kl_weight: float = 0.0
    """The weight of the KL divergence from the policy as it was when training began, such as a cloned one."""
    value_weight: float = 0.5
    """The weight of the value loss."""
    normalize_rewards: bool = True
    """Divide rewards by the running standard deviation of the discounted return."""
    max_reward: float | None = None
    """A larger reward counts as this much. Penalties stay whole."""
    survival: bool = False
    """Learn from a reward of 1 for every step, in place of the env's. Reported returns stay the env's."""
    tuple_cells: int = 4
    """For net="afterstates": 4, 5 or 6. Larger tuples learn more, and more slowly."""
    final_noise: float | None = None
    """Continuous actions' standard deviation is held under a ceiling that falls to this over the budget."""
    initial_noise: float = 0.5
    """With `final_noise`, that ceiling starts from this."""
    initial_probabilities: tuple[float, ...] = ()
    """Each discrete action's probability before training, for an env in which uniformly random play finds no reward."""
    share_trunk: bool = False
    """Give the actor and the critic one torso."""
    central_critic: bool = False
    """The critic also sees the world's `state()`."""
    first_ready: bool = False
    """Act for each worker as soon as it is ready, while the others step."""
    collect_in_workers: bool | None = None
    """Each worker gets the weights, and collects whole rollouts by itself. By default, Ray's workers do."""
    overlap: bool = False
    """The workers collect the next rollout while the policy learns, so each is from weights that are one update old."""
    rnn: Literal["lstm", "gru"] | None = None
    """Give the policy a memory, for an env whose observations do not show all that matters."""
    rnn_size: int = 64
    """The width of the recurrent layer."""
    sequence_length: int = 32
    """A recurrent policy learns from sequences of up to this many of an agent's actions, within one rollout."""
    pool_size: int = 0
    """For self-play: keep this many past checkpoints as opponents. With 0, the policy plays only itself as it is."""
    pool_every: int = 20_000
    """The number of steps between the checkpoints that join the pool. Once it is full, a random one leaves."""
    pool_fraction: float = 0.5
    """The fraction of games in which one team learns, and a checkpoint from the pool plays the others."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_counts("rollout_steps", "epochs", "minibatch_size", "rnn_size", "sequence_length", "pool_every")
        if self.pool_size != 0:
            self._check_counts("pool_size")
        check_choice("collect_in_workers", self.collect_in_workers, [None, False, True])
        if self.overlap and self.collect_in_workers is False:
            raise ValueError("overlap needs the workers to collect; turn overlap off, or leave collect_in_workers out")
        check_choice("rnn", self.rnn, [None, "lstm", "gru"])
        if self.rnn and self.net == "afterstates":
            raise ValueError("net='afterstates' has no features for an rnn to read; use net='mlp', or leave rnn out")
        if self.rnn and self.graphs:
            raise ValueError("an rnn learns from sequences of varying lengths, which no graph holds; leave graphs off")
        if self.rnn and self.reference_kl_weight:
            raise ValueError(
                "reference_kl_weight needs a reference policy with no memory; leave out rnn, or reference_kl_weight"
            )
        self._check_numbers("clip")
        self._check_numbers("entropy_weight", "reference_kl_weight", "value_weight", most=MAX_FACTOR)
        self._check_numbers("gae_lambda", "pool_fraction", most=1)
        check_choice("tuple_cells", self.tuple_cells, [4, 5, 6])
        if self.max_reward is not None:
            self._check_numbers("max_reward")
        for name in ("initial_noise", "final_noise")[: 1 if self.final_noise is None else 2]:
            if not (isinstance(noise := getattr(self, name), Real) and float(noise) > 0):
                raise ValueError(f"{name} must be a positive number, not {noise!r}")
        start = () if self.initial_probabilities is None else self.initial_probabilities
        is_positive = isinstance(start, tuple | list) and all(isinstance(each, Real) and each > 0 for each in start)
        if not is_positive or (start and not abs(sum(start) - 1) < 1e-3):
            raise ValueError(
                f"initial_probabilities must be a tuple of positive numbers that add up to 1, not {start!r}"
            )
        object.__setattr__(self, "initial_probabilities", tuple(start))
        if self.central_critic and self.share_trunk:
            raise ValueError(
                "a central critic sees more than the actor, so they cannot share a trunk; drop share_trunk"
            )

    def model_spaces(self, envs: VectorEnv) -> dict[str, Spaces]:
        """Return the spaces of each group's model, with the world's state space for a central critic."""
        state = getattr(envs.unwrapped, "state_space", None) if self.central_critic else None
        if self.central_critic and state is None:
            raise ValueError("central_critic needs a PettingZoo env that has state() and state_space; leave it off")
        return {name: spaces._replace(state=state) for name, spaces in super().model_spaces(envs).items()}
