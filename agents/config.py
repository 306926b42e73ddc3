"""The agents' settings."""

import math
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, ClassVar, Literal, Self, get_args

from gymnasium.vector import VectorEnv

from parenv.agents.nets.encoders import is_image
from parenv.agents.presets.table import C51_TUNED, GAIL_TUNED, PPO_TUNED, Table
from parenv.options import check_choice, check_count, suggestion

Net = Literal["auto", "mlp", "cnn", "transformer", "afterstates"]
RewardForm = Literal["logit", "positive", "negative"]


@dataclass(frozen=True, kw_only=True)
class AgentConfig:
    """What every agent has."""

    AGENT: ClassVar[str]
    TUNED: ClassVar[Table]

    learning_rate: float = 1e-3
    """Adam's."""
    anneal: bool = True
    """Lower the learning rate linearly to 0 over the budget."""
    gamma: float = 0.99
    """The discount."""
    max_grad_norm: float = 0.5
    """A longer gradient is scaled down to this."""
    normalize_observations: bool = True
    """Standardise observations by their running mean and variance."""
    nearness: float = 0.0
    """Above 0, the network also gets exp(-|x| / nearness) for each x of a vector, which magnifies small distances."""
    net: Net = "auto"
    """ "auto" is a CNN for images and an MLP for the rest. "afterstates" is PPO's n-tuple network for 2048."""
    hidden: tuple[int, ...] = (64, 64)
    """The widths of the fully connected layers."""
    activation: Literal["tanh", "relu"] = "tanh"
    """After each hidden layer."""
    graphs: bool = False
    """Keep every shape fixed, and on CUDA replay the work as graphs. It has never been run on a GPU."""
    bfloat16: bool = False
    """Train the hidden layers in bfloat16, which is for recent GPUs. The weights stay in float32."""

    @classmethod
    def tuned(cls, env_id: str | VectorEnv | None, **changes: Any) -> Self:
        """The settings for a vector env, a Gymnasium id or a PettingZoo name: the defaults, if none are tuned."""
        names = [field.name for field in fields(cls)]
        for name in changes:
            if name not in names:
                raise TypeError(f"{cls.AGENT} has no setting {name!r}{suggestion(name, names)}")
        name = cls._tuned_name(env_id) if isinstance(env_id, VectorEnv) else str(env_id)
        for_net = cls.TUNED.get(f"{name} by {changes.get('net')}")
        return cls(**((for_net or cls.TUNED.get(name, {})) | changes))

    @classmethod
    def _tuned_name(cls, envs: VectorEnv) -> str:
        own = envs.metadata.get("name", getattr(envs.unwrapped, "_env_id", None))
        name = envs.spec.id if envs.spec and not getattr(envs.unwrapped, "multi_agent", False) else own
        pixels = f"{name} from pixels"
        return pixels if is_image(envs.single_observation_space) and pixels in cls.TUNED else str(name)

    @classmethod
    def check_is(cls, config: object) -> None:
        if getattr(config, "AGENT", None) != cls.AGENT or not isinstance(config, cls):
            raise TypeError(f"{cls.AGENT} takes its settings as a {cls.__name__}, not {config!r:.80}")

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self) if field.type is bool):
            check_choice(name, getattr(self, name), [False, True])
        self._check_widths("hidden")
        self._check_numbers("learning_rate", "max_grad_norm", "nearness")
        if self.nearness and not self.normalize_observations:
            raise ValueError("nearness needs normalize_observations; leave that on")
        self._check_numbers("gamma", most=1)
        check_choice("net", self.net, get_args(Net))
        check_choice("activation", self.activation, ["tanh", "relu"])

    def _check_widths(self, name: str) -> None:
        widths = getattr(self, name)
        if not isinstance(widths, tuple | list) or not widths:
            raise ValueError(f"{name} must list the layers' widths, such as (64, 64), not {widths!r}")
        object.__setattr__(self, name, tuple(widths))
        for width in widths:
            check_count(f"each width in {name}", width)

    def _check_counts(self, *names: str) -> None:
        for name in names:
            check_count(name, getattr(self, name))

    def _check_numbers(self, *names: str, most: float = math.inf) -> None:
        for name in names:
            value = getattr(self, name)
            if not (isinstance(value, Real) and 0 <= float(value) <= most):
                raise ValueError(f"{name} must be a number from 0 to {most}, not {value!r}")


@dataclass(frozen=True, kw_only=True)
class PPOConfig(AgentConfig):
    AGENT = "PPO"
    TUNED = PPO_TUNED

    rollout_steps: int = 64
    """Ticks that every row takes between updates."""
    epochs: int = 4
    """Passes over each rollout."""
    minibatch_size: int = 256
    """Samples in each gradient step."""
    gae_lambda: float = 0.95
    """How far advantages look ahead, from 0 (one step) to 1 (the whole rollout)."""
    clip: float = 0.2
    """The change in an action's probability, as a share, past which an update gains nothing."""
    entropy_weight: float = 0.01
    """Of the bonus for keeping the policy random."""
    value_weight: float = 0.5
    """Of the critic's loss."""
    normalize_rewards: bool = True
    """Divide rewards by the running standard deviation of the discounted return."""
    max_reward: float | None = None
    """A larger reward counts as this much. Penalties stay whole."""
    survival: bool = False
    """Learn from a reward of 1 for every move, in place of the env's. Reported returns stay the env's."""
    tuple_cells: int = 4
    """For net="afterstates": 4, 5 or 6. Larger tuples learn more, and more slowly."""
    final_noise: float | None = None
    """Continuous actions' standard deviation is held under a ceiling that falls from 0.5 to this over the budget."""
    share_trunk: bool = False
    """One network under both the actor and the critic."""
    central_critic: bool = False
    """The critic also sees the world's `state()`."""
    first_ready: bool = False
    """Act for each worker as soon as it is ready, while the others step."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_counts("rollout_steps", "epochs", "minibatch_size")
        self._check_numbers("clip", "entropy_weight", "value_weight")
        self._check_numbers("gae_lambda", most=1)
        check_choice("tuple_cells", self.tuple_cells, [4, 5, 6])
        if self.max_reward is not None:
            self._check_numbers("max_reward")
        if self.final_noise is not None and not (isinstance(self.final_noise, Real) and self.final_noise > 0):
            raise ValueError(f"final_noise must be a positive number or None, not {self.final_noise!r}")
        if self.central_critic and self.share_trunk:
            raise ValueError(
                "a central critic sees more than the actor, so they cannot share a trunk; drop share_trunk"
            )


@dataclass(frozen=True, kw_only=True)
class GAILConfig(PPOConfig):
    """D is the discriminator's probability that a sample is the expert's."""

    AGENT = "GAIL"
    TUNED = GAIL_TUNED

    gamma: float = 0.97
    """Every move is judged as it is made, so a short horizon is enough, and is less noisy."""
    reward_form: RewardForm = "logit"
    """log D - log(1 - D); or -log(1 - D), which is "positive"; or log D, which is "negative"."""
    absorbing: bool = True
    """A life that terminates stays in its last observation for ever, and the discriminator judges that too."""
    env_reward_weight: float = 0.0
    """How much of the env's own reward is added."""
    use_actions: bool = True
    """The discriminator sees state-action pairs, and not states alone."""
    gradient_penalty: float = 1.0
    """The weight of the discriminator's squared gradient in its loss."""
    spectral_norm: bool = False
    """Bound the gain of each of the discriminator's hidden layers."""
    discriminator_hidden: tuple[int, ...] = (64, 64)
    """The widths of its layers."""
    discriminator_learning_rate: float = 1e-3
    """Adam's. It is annealed with the policy's."""
    discriminator_updates: int = 8
    """Its gradient steps for each rollout."""
    discriminator_batch_size: int = 256
    """Its samples from each side, in a step."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("reward_form", self.reward_form, get_args(RewardForm))
        self._check_numbers("env_reward_weight", "gradient_penalty", "discriminator_learning_rate")
        self._check_counts("discriminator_updates", "discriminator_batch_size")
        self._check_widths("discriminator_hidden")
        if self.absorbing and not 0 < self.gamma < 1:
            raise ValueError(f"absorbing states need a gamma between 0 and 1, not {self.gamma}; change either setting")


@dataclass(frozen=True, kw_only=True)
class C51Config(AgentConfig):
    """A step is one agent's action."""

    AGENT = "C51"
    TUNED = C51_TUNED

    max_grad_norm: float = 10.0
    """A longer gradient is scaled down to this."""
    hidden: tuple[int, ...] = (128, 128)
    """The widths of the fully connected layers."""
    activation: Literal["tanh", "relu"] = "relu"
    """After each hidden layer."""
    atoms: int = 51
    """Points in the support."""
    v_min: float = -10.0
    """The bottom of the support, which must cover the discounted returns."""
    v_max: float = 10.0
    """The top of the support."""
    batch_size: int = 256
    """Transitions in each update."""
    train_every: float = 32
    """Steps for each update."""
    learning_starts: int = 2000
    """Steps before the first update."""
    target_every: int = 100
    """Updates between copies to the target network."""
    replay_size: int = 200_000
    """Observations that each group's replay holds."""
    stacked_frames: bool | None = None
    """An observation's first axis is its last few frames, so replay stores each once. By default the env says."""
    epsilon_start: float = 1.0
    """The chance of a random action, at first."""
    epsilon_end: float = 0.01
    """The chance that it falls to."""
    epsilon_steps: int | None = None
    """How many steps that chance falls over. By default, the first third of the budget."""
    double: bool = True
    """The learning network picks the target's action (van Hasselt et al. 2016)."""
    dueling: bool = True
    """Separate heads for the state and for each action's advantage (Wang et al. 2016)."""
    n_step: int = 3
    """Rewards that a target adds up before it bootstraps."""
    prioritized: bool = False
    """Replay by loss (Schaul et al. 2016)."""
    priority_exponent: float = 0.5
    """How much the loss counts in prioritised replay; 0 is not at all."""
    importance_exponent: float = 0.4
    """How far the bias of prioritised replay is undone. It rises to 1 over the budget."""
    eval_every: int = 50_000
    """Steps between greedy evaluations, where the agent has `eval_envs`."""
    eval_episodes: int = 10
    """In each greedy evaluation."""
    eval_max_steps: int = 10_000
    """An evaluation stops after so many steps of `eval_envs`, since a greedy episode may never end."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_counts("atoms", "batch_size", "target_every", "replay_size", "n_step")
        self._check_counts("eval_every", "eval_episodes", "eval_max_steps")
        self._check_numbers("learning_starts", most=2**63)
        self._check_numbers("train_every")
        self._check_numbers("epsilon_start", "epsilon_end", "priority_exponent", "importance_exponent", most=1)
        if self.epsilon_steps is not None:
            self._check_counts("epsilon_steps")
        check_choice("stacked_frames", self.stacked_frames, [None, False, True])
        if not 0 < self.train_every < math.inf:
            raise ValueError(f"train_every must be a positive number of steps, not {self.train_every!r}")
        ends = self.v_min, self.v_max
        if not (all(isinstance(end, Real) and math.isfinite(end) for end in ends) and ends[0] < ends[1]):
            raise ValueError(f"the support must run from a finite v_min up to a larger v_max, not {ends!r}")
        if self.atoms < 2:
            raise ValueError("atoms must be at least 2, one for each end of the support")
