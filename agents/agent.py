"""The base class of every algorithm."""

import math
import statistics
import warnings
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium.vector import VectorEnv
from torch import Tensor

from parenv.agents.clock import awake_seconds
from parenv.agents.config import AgentConfig
from parenv.agents.data.collector import Collector
from parenv.agents.data.env_access import count_uses
from parenv.agents.data.episode_stats import EpisodeStats
from parenv.agents.data.mapping import PolicyMapping
from parenv.agents.data.rows import RowView
from parenv.agents.device import one_thread
from parenv.agents.distributed import is_wanted, join
from parenv.agents.evaluation import Evaluation
from parenv.agents.evaluator import Evaluator
from parenv.agents.metrics import MetricAverages
from parenv.agents.nets.model import Model
from parenv.agents.nets.normalizers import share_normalizers
from parenv.agents.nets.torsos import Network, NetworkInputError
from parenv.agents.opponents.frozen import Frozen, freeze
from parenv.agents.opponents.pool import OpponentPool
from parenv.agents.opponents.rows import Opponents
from parenv.agents.placement import choose_device, is_light_mlp
from parenv.agents.policy import Policy
from parenv.agents.progress import NOT_STARTED, Budget, Progress
from parenv.agents.registry import register
from parenv.agents.spaces import Spaces, unusable_parts
from parenv.arguments import seeds_by_world

MAX_IDLE_UPDATES = 1000
"""After this many updates in a row with no step, training would never spend its budget."""


class Agent(ABC):
    """An algorithm that trains one model for each group of rows in a vector env.

    A subclass defines `build_model`, `setup` and `update`, and lists what it must keep in `training_state`. It then
    works with `Run`, resuming, `load` and `evaluate`, and `check_agent` tests that it does.

    Args:
        envs: A vector env that resets on the next step. The agent resets and steps it, and leaves closing it to you.
        config: The settings. By default, they are `config_class.tuned(envs)`.
        seed: The seed of the weights, the sampling and the envs.
        device: "auto" takes a CUDA GPU if one works and the network is large enough to gain from it, or else the CPU.
        network: Your own torso, from observations to features [batch, width], or a function that makes one from the
            space of its inputs.
        eval_envs: A second vector env, on which the policy is evaluated every `config.eval_every` steps, or else 20
            times over the budget. A run then keeps the checkpoint that scores best there.
        policy_mapping: A function that names the policy which controls an agent, given the agent's id. By default,
            the agents of a group share one, which has the group's name.
        frozen: Policies that play and do not learn, by those names. Each is a `Policy` or a run's folder. The agent's
            own policy keeps a copy, so that it can play the whole env.
        distributed: Whether the ranks of `torch.distributed` train one policy together. By default they do under
            `torchrun`. Each rank makes its own `envs`, and the same calls as the others.

    Attributes:
        config: The settings as they stand, with the current value of each that has a schedule. You may assign new
            ones, in which only settings that could have a schedule differ.
        policy: The `Policy`, whose `by_group()` gives the models.
        groups: The rows and spaces of each model that learns, by its name.
        pool: The `OpponentPool` of past checkpoints, if `setup` makes one.
        collector: What steps the envs. It is a plain `Collector` unless `setup` replaces it.
        generator: A seeded torch generator on the device, which checkpoints keep.
        fraction_done: The fraction of the budget that was spent when this update began.
        extra_state: A dictionary for your own state, such as a curriculum's level, which checkpoints keep. It may hold
            numbers, text, arrays and tensors, in any lists, tuples and dictionaries.
    """

    config: AgentConfig
    policy: Policy
    device: torch.device

    algorithm_name: ClassVar[str]
    """The name in saved files. It is the class's own, unless it derives from an algorithm and keeps its model."""
    config_class: ClassVar[type[AgentConfig]] = AgentConfig
    """The dataclass of the algorithm's settings."""
    supports_ranks: ClassVar[bool] = False
    """Whether `update` averages its gradients over `self.ranks`."""
    _limit_threads: Callable[[], AbstractContextManager[None]] | None = None
    """What an accelerated path that has threads of its own puts in place of `one_thread`, round each update."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "algorithm_name" in vars(cls) or "build_model" in vars(cls) or not hasattr(cls, "algorithm_name"):
            cls.algorithm_name = vars(cls).get("algorithm_name", cls.__name__)
            register(cls)

    def __init__(
        self,
        envs: VectorEnv,
        config: AgentConfig | None = None,
        *,
        seed: int | None = None,
        device: str = "auto",
        network: Network | None = None,
        eval_envs: VectorEnv | None = None,
        policy_mapping: Callable[[Any], str] | None = None,
        frozen: Frozen | None = None,
        distributed: bool | None = None,
    ) -> None:
        if is_wanted(distributed) and not self.supports_ranks:
            raise ValueError(
                f"{self.algorithm_name} cannot share its training among ranks; start it without torchrun "
                "(backend='ray' gives it a cluster's envs), use PPO, or let each rank train its own with "
                "distributed=False"
            )
        self.envs = envs
        self.eval_envs = eval_envs
        self._mapping = None if policy_mapping is None else PolicyMapping.of(RowView(envs).agents, policy_mapping)
        view = RowView(envs, self._mapping)
        self._frozen = {} if frozen is None else freeze(frozen, view, network)
        self.groups = {name: group for name, group in view.groups.items() if name not in self._frozen}
        self.pool: OpponentPool | None = None
        self.num_worlds: int = getattr(envs.unwrapped, "num_worlds", envs.num_envs)
        config = config or self.config_class.tuned(envs)
        self.config_class.check_is(config)
        _check_eval_envs(config, envs, eval_envs)
        self.ranks = join(distributed)
        # The device comes first, because NCCL exchanges even the seed through the rank's own GPU.
        self._wanted_device = self.ranks.device(device) if self.ranks.is_distributed else device
        self.seed = self._reset_seed = self.ranks.gather(seeds_by_world(seed, 1)[0])[0]
        self._weights_seed, self.sampling_seed = np.random.SeedSequence(self.seed).generate_state(2).tolist()
        self.episode_stats = EpisodeStats(envs.num_envs, view.rows_per_world)
        if len(view.groups) > 1:
            self.episode_stats.policy_of = view.group_names()
        self._evaluator = Evaluator(self)
        self.averages = MetricAverages()
        self.evaluation: Evaluation | None = None
        self.extra_state: dict[str, Any] = {}
        self.fraction_done = 0.0
        self._idle_updates = 0
        self._record_env_uses()
        self._network = network
        self._schedules: dict[str, Callable[[float], Any]] = {}
        self._build_policy(config)
        self._configure(self.policy.config)
        if unused := unusable_parts(envs.single_observation_space):
            warnings.warn(
                f"no network takes the observation's {', '.join(unused)}, so the policy learns from the rest; if it "
                "matters, turn it into arrays with an ObservationWrapper",
                stacklevel=2,
            )

    def __setattr__(self, name: str, value: Any) -> None:
        """Make an assignment to `config` take effect, and refuse those to attributes that would have none."""
        if name in ("envs", "policy", "device", "config") and name in vars(self) and value is not vars(self)[name]:
            if name != "config":
                hint = "make a new agent, and give it this one's state_dict()"
                raise AttributeError(f"an agent's {name} cannot be replaced, since its buffers are built on it; {hint}")
            self.config_class.check_is(value)
            old = self.config.to_dict()
            for setting in [key for key, new in value.to_dict().items() if new != old.get(key, new)]:
                self.config.check_can_vary(setting)
            # A saved policy keeps the settings that were given, and not the values that schedules have reached.
            given = {key: getattr(self.policy.config, key) for key in self._schedules}
            self.policy.config = replace(value, **given)
        super().__setattr__(name, value)

    # What an algorithm defines

    @staticmethod
    @abstractmethod
    def build_model(spaces: Spaces, config: Any, network: Network | None) -> Model:
        """Make one group's model. To use a shipped one, write `build_model = PPO.build_model`, or C51's."""

    @abstractmethod
    def setup(self) -> None:
        """Make the optimizers and buffers. It is called again if a resumed run has other settings than the preset's."""

    @abstractmethod
    def update(self) -> None:
        """Collect some experience with `self.collector`, and learn from it."""

    def training_state(self) -> dict[str, Any]:
        """Return all that a checkpoint needs besides the policy and `extra_state`, uncopied. Extend `super()`'s."""
        return {"random": self.generator.get_state()}

    def load_training_state(self, state: dict[str, Any]) -> None:
        """Put back what `training_state` gave."""
        random = state["random"].cpu()
        if random.shape == self.generator.get_state().shape and self.ranks.is_main:
            self.generator.set_state(random)
        else:  # Each kind of device has its own kind of generator, and each rank has its own stream.
            self.generator.manual_seed(self.ranks.own_seed(zlib.crc32(random.numpy().tobytes())))

    def replay_state(self) -> dict[str, Any] | None:
        """Return the stored experience, uncopied, for a run that has `save_replay`. By default there is none."""
        return None

    def load_replay(self, state: dict[str, Any]) -> None:
        """Put back what `replay_state` gave."""
        raise TypeError(f"{type(self).__name__} has no replay buffer")

    def reset(self, seed: int | None) -> None:
        """Start new episodes. Each rank's worlds take the seeds that follow the previous rank's."""
        worlds = self.ranks.gather(self.num_worlds)
        self.collector.reset(None if seed is None else seed + sum(worlds[: self.ranks.rank]))

    def choose_path(self) -> str:
        """Decide how the next update is computed, and describe that for a run's first line."""
        return "autograd updates"

    # What an algorithm, a loss or a callback can use

    def log(self, **metrics: Tensor | float) -> None:
        """Log numbers of your own. Their means over each update go to `Progress.metrics` and a run's logs."""
        self.averages.add("metrics", metrics)

    def log_losses(self, **losses: Tensor | float) -> None:
        """Log terms of the loss. Their means over each update go to `Progress.losses` and a run's logs."""
        self.averages.add("losses", losses)

    def each_group(self) -> Iterator[str]:
        """Yield the name of each group. If there are several, what is logged meanwhile is named after the group."""
        try:
            for name in self.groups:
                self.averages.prefix = f"{name}/" if len(self.groups) > 1 else ""
                yield name
        finally:
            self.averages.prefix = ""

    def schedule(self, setting: str, function: Callable[[float], Any]) -> None:
        """Before each update, set `config`'s `setting` to `function(fraction_done)`. Call it again when you resume.

        A scheduled learning rate is not annealed as well.
        """
        self.config.check_can_vary(setting)
        if not callable(function):
            raise TypeError(
                f"a schedule is a function of fraction_done, not {function!r}; set a constant in the config"
            )
        replace(self.config, **{setting: function(0.0)})  # A bad value is reported from here.
        self._schedules[setting] = function

    def annealed(self, setting: str = "learning_rate") -> float:
        """Return a learning rate for this update. With `config.anneal`, it falls linearly to 0 over the budget."""
        anneal = self.config.anneal and setting not in self._schedules
        return getattr(self.config, setting) * (1 - self.fraction_done * anneal)

    # Training and acting

    def act(self, obs: Any, action_mask: Any = None, *, deterministic: bool = True) -> Any:
        """Return greedy actions, or with `deterministic=False` sampled ones, as `Policy.act` does."""
        return self.policy.act(obs, action_mask, deterministic=deterministic)

    def train(
        self, *, steps: int | None = None, episodes: int | None = None, minutes: float | None = None
    ) -> Iterator[Progress]:
        """Reset the envs and train until any budget is spent, yielding after each update.

        Nothing happens until you iterate. Stop early by leaving the loop; do not step the envs from inside it.
        """
        return self._train(Budget(steps=steps, episodes=episodes, minutes=minutes))

    def learn(self, *, steps: int | None = None, episodes: int | None = None, minutes: float | None = None) -> Progress:
        """Run `train` to its end, and return the last report."""
        for progress in self.train(steps=steps, episodes=episodes, minutes=minutes):  # noqa: B007
            pass
        return progress

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of the policy's weights, the `training_state` and the `extra_state`."""
        own = {"policy": self.policy.state_dict(), "extra": self.extra_state, "evaluator": self._evaluator.state_dict()}
        return deepcopy(own | {"pool": self.pool and self.pool.state_dict()} | self.training_state())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Put back what `state_dict` gave."""
        self.load_training_state(deepcopy({key: part for key, part in state.items() if key != "policy"}))
        self.policy.load_state_dict(state["policy"])
        self.extra_state.update(deepcopy(state.get("extra", {})))
        if "evaluator" in state:  # Earlier releases had none.
            self._evaluator.load_state_dict(state["evaluator"])
        if self.pool is not None and state.get("pool"):
            self.pool.load_state_dict(state["pool"])

    # Internals, which `parenv.agents.runs` shares

    def _build_policy(self, config: AgentConfig) -> None:
        spaces, places = config.model_spaces(self.envs), self._mapping and self._mapping.places
        groups = {name: spaces[places[name].group if places else name] for name in self.groups}
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(self._weights_seed)
            plain = config if self._network is None else config.without_preset_features()
            try:
                policy = Policy(groups, plain, self._network, type(self), self._mapping, self._frozen)
            except NetworkInputError:  # The network may have been sized for the preset's features.
                if plain == config:
                    raise
                policy = Policy(groups, config, self._network, type(self), self._mapping, self._frozen)
        vars(self).update(policy=policy)
        for model in self.policy.by_group().values():
            model.read_metadata(self.envs.metadata)
        self._is_light = is_light_mlp(self.policy)
        vars(self)["device"], self._why_no_gpu = choose_device(self._wanted_device, self.envs, self.policy)
        self.policy.to(self.device)
        self.ranks.check_alike(config.to_dict(), self.policy)
        self.ranks.broadcast(self.policy.state_dict().values())
        share_normalizers(self.policy, self.ranks)

    def _configure(self, config: AgentConfig) -> None:
        if any(getattr(config, name) != getattr(self.policy.config, name) for name in config.FIXED):
            self._build_policy(config)
        vars(self)["config"] = self.policy.config = config
        for model in self.policy.by_group().values():
            model.in_bfloat16 = config.bfloat16
        self.generator = torch.Generator(self.device).manual_seed(self.ranks.own_seed(self.sampling_seed))
        self.collector = Collector(self.envs, self.episode_stats, mapping=self._mapping)
        self.setup()
        self.collector.clip_rewards = config.clip_rewards
        self.episode_stats.is_opponent = None
        if self._frozen or self.pool is not None:
            self.collector.opponents = Opponents(self)
        self.choose_path()

    def _describe(self) -> str:
        """Say on which device and by which path it trains, as in "PPO on cpu with fused updates"."""
        where = f"{self.device.type} in {self.ranks.world_size} ranks" if self.ranks.is_distributed else self.device
        reason = f" ({self._why_no_gpu})" if self._why_no_gpu else ""
        return f"{self.algorithm_name} on {where}{reason} with {self.choose_path()}"

    def _train(self, budget: Budget) -> Iterator[Progress]:
        self.fraction_done = 0.0
        self.choose_path()
        self.reset(self._reset_seed)
        self._reset_seed = None  # A later call goes on to new episodes.
        self._record_env_uses()
        progress = NOT_STARTED
        while progress.fraction_done < 1:
            yield (progress := self._next(progress, budget))

    def _record_env_uses(self) -> None:
        self._envs_uses = count_uses(self.envs)

    def _envs_were_used(self) -> bool:
        """Tell whether anything has reset or stepped the envs since `_record_env_uses`."""
        return self._envs_uses != count_uses(self.envs)

    def _next(self, last: Progress, budget: Budget, in_run: bool = False) -> Progress:
        """Make one update. The time that the caller takes between updates is not charged to the budget."""
        if self._envs_were_used():
            raise RuntimeError(
                "the agent's envs were reset or stepped between two updates, which would splice its episodes; "
                "evaluate, record and play in other envs"
            )
        start = awake_seconds()
        first_step, first_episode = self.episode_stats.steps, self.episode_stats.episodes
        self.fraction_done = last.fraction_done
        if scheduled := {name: function(self.fraction_done) for name, function in self._schedules.items()}:
            vars(self)["config"] = replace(self.config, **scheduled)
            self.log(**{name: float(value) for name, value in scheduled.items() if isinstance(value, Real)})
        self.choose_path()
        self.episode_stats.lap(None)
        limit = one_thread(self._is_light) if self._limit_threads is None else self._limit_threads()
        with limit, self.episode_stats.pooled(self.ranks):
            self.update()
        self._record_env_uses()
        self.averages.average(self.ranks)
        self.episode_stats.lap("learning")
        losses, metrics = (dict(self.averages.latest[kind]) for kind in ("losses", "metrics"))
        # A loss of the user's may log nothing, and then only the weights can show that it has diverged.
        if not all(map(math.isfinite, losses.values() or [each.detach().sum() for each in self.policy.parameters()])):
            raise FloatingPointError(f"training has diverged, with the losses {losses}; lower learning_rate")
        self._idle_updates = self._idle_updates + 1 if self.episode_stats.steps == first_step else 0
        if self._idle_updates >= MAX_IDLE_UPDATES:
            raise RuntimeError(f"{type(self).__name__}.update takes no steps; step the envs through self.collector")
        self.policy.has_masks = self.policy.has_masks or self.collector.has_masks
        # Every rank goes by rank 0's clock and budget, so that all stop together.
        seconds, budget = self.ranks.gather((last.seconds + awake_seconds() - start, budget))[0]
        stats = self.episode_stats
        steps = last.steps + stats.steps - first_step
        episodes = last.episodes + stats.episodes - first_episode
        fraction_done = budget.share(steps, episodes, seconds)
        counts = (last.steps, steps) if in_run else (first_step, stats.steps)
        if self._evaluator.is_due(counts, (last.fraction_done, fraction_done), in_run):
            with one_thread(self._is_light):
                self._evaluator.evaluate(counts[1], in_run)
        if self._evaluator.score is not None:
            self._record_env_uses()
            seconds = self.ranks.gather(last.seconds + awake_seconds() - start)[0]
        return Progress(
            steps=steps,
            seconds=seconds,
            done=fraction_done,
            episodes=episodes,
            mean_return=statistics.fmean(stats.recent_returns or [math.nan]),
            returns={name: statistics.fmean(own) for name, own in sorted(stats.returns_by_policy.items())},
            losses=losses,
            metrics=metrics,
            evaluation=self.evaluation,
            rating=self._evaluator.rating,
        )


def _check_eval_envs(config: AgentConfig, envs: VectorEnv, eval_envs: VectorEnv | None) -> None:
    is_asked = config.eval_every is not None and type(config).eval_every is None
    if is_asked and eval_envs is None and not RowView(envs).multi_agent:
        warnings.warn("eval_every has no effect without envs to evaluate in; pass eval_envs=", stacklevel=3)
    spaces = config.model_spaces
    if eval_envs is not None and (spaces(eval_envs) != spaces(envs) or eval_envs.unwrapped is envs.unwrapped):
        raise ValueError("eval_envs must be a second vector env with the same spaces; make it as you made envs")
