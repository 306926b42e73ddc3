"""C51's settings."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal

from gymnasium.vector import VectorEnv

from parenv.agents.config import MAX_BATCH, AgentConfig
from parenv.options import check_choice


@dataclass(frozen=True, kw_only=True)
class C51Config(AgentConfig):
    """C51's settings, in which a step is one agent's action. `C51Config.tuned` starts from an env's preset."""

    AGENT = "C51"
    FIXED = (*AgentConfig.FIXED, "atoms", "v_min", "v_max", "dueling", "replay_size", "stacked_frames", "survival")

    max_grad_norm: float = 10.0
    """A gradient with a larger norm is scaled down to this."""
    hidden: tuple[int, ...] = (128, 128)
    """The widths of the fully connected layers."""
    activation: Literal["tanh", "relu"] = "relu"
    """The function after each hidden layer."""
    atoms: int = 51
    """The number of points in the support."""
    v_min: float = -10.0
    """The bottom of the support, which must cover the discounted returns."""
    v_max: float = 10.0
    """The top of the support."""
    survival: bool = False
    """Learn from a reward of 1 for every step, in place of the env's. Reported returns stay the env's."""
    batch_size: int = 256
    """The number of transitions in each gradient step."""
    train_every: float = 32
    """The number of steps for each gradient step."""
    learning_starts: int = 2000
    """The number of steps before the first gradient step."""
    target_every: int = 100
    """The number of gradient steps between copies to the target network."""
    replay_size: int = 200_000
    """The number of observations that each group's replay buffer holds."""
    stacked_frames: bool | None = None
    """An observation's first axis is its last few frames, so replay stores each once. By default the env says."""
    epsilon_start: float = 1.0
    """The probability of a random action, at first."""
    epsilon_end: float = 0.01
    """The probability that it falls to."""
    epsilon_steps: int | None = None
    """How many steps that probability falls over. By default, the first third of the budget."""
    double: bool = True
    """The online network picks the target's action (van Hasselt et al. 2016)."""
    dueling: bool = True
    """Use separate heads for the state and for each action's advantage (Wang et al. 2016)."""
    n_step: int = 3
    """The number of rewards that a target adds up before it bootstraps."""
    prioritized: bool = False
    """Sample transitions in proportion to their loss (Schaul et al. 2016)."""
    priority_exponent: float = 0.5
    """How much the loss counts in prioritised replay; 0 is not at all."""
    importance_exponent: float = 0.4
    """How far the bias of prioritised replay is undone. It rises to 1 over the budget."""
    eval_every: int = 50_000
    """The number of steps between greedy evaluations, where the agent has `eval_envs`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_counts("atoms", "batch_size", most=MAX_BATCH)
        self._check_counts("target_every", "replay_size", "n_step")
        self._check_counts("eval_every")
        if not self.eval_deterministic:
            raise ValueError("C51 has no distribution over actions to sample from; leave eval_deterministic on")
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

    def has_stacked_frames(self, envs: VectorEnv) -> bool:
        """Return `stacked_frames`, or else what the env says. Its metadata outlives a wrapper that flattens frames."""
        if self.stacked_frames is not None:
            return self.stacked_frames
        return envs.metadata.get("stacked_frames", False) and len(envs.single_observation_space.shape or ()) > 1
