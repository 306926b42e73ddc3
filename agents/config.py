"""The settings that every algorithm has, and what every config can do."""

import json
import math
import warnings
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields, make_dataclass, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self, get_args

from gymnasium.spaces import Discrete
from gymnasium.vector import VectorEnv

from parenv.agents.data.rows import RowView
from parenv.agents.presets import Preset, find_preset, settings_by_env
from parenv.agents.spaces import Spaces
from parenv.options import check_choice, check_count, suggestion

Net = Literal["auto", "mlp", "cnn", "transformer", "afterstates"]
MAX_FACTOR = 1e38
"""A larger learning rate or weight would not fit in a float32."""
MAX_BATCH = 2**24


@dataclass(frozen=True, kw_only=True)
class AgentConfig:
    """The settings that every algorithm has.

    To add your own, derive a `@dataclass(frozen=True, kw_only=True)` from this or from an algorithm's config. They are
    saved with the policy, as JSON. Add the names of those that must not change to `FIXED` or `READ_ONCE`.
    """

    AGENT: ClassVar[str] = ""
    """The algorithm whose presets `tuned` takes."""
    TUNED: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """A read-only view of those presets, by env."""
    FIXED: ClassVar[tuple[str, ...]] = (
        *("net", "hidden", "activation", "convolutions"),
        *("normalize_observations", "normalize_images", "nearness", "categories", "set_shape", "transformer_shape"),
    )
    """The settings that shape the networks or the replay buffer, and so cannot change when a run is resumed."""
    READ_ONCE: ClassVar[tuple[str, ...]] = ("accelerate", "graphs", "bfloat16", "clip_rewards")
    """The other settings that are read when the agent is made, and so cannot have a schedule."""
    _from_preset: ClassVar[frozenset[str]] = frozenset()
    """On a config that `tuned` made, these are the settings that the user left to it."""

    learning_rate: float = 1e-3
    """Adam's learning rate."""
    anneal: bool = True
    """Lower the learning rate linearly to 0 over the budget."""
    gamma: float = 0.99
    """The discount factor."""
    max_grad_norm: float = 0.5
    """A gradient with a larger norm is scaled down to this."""
    normalize_observations: bool = True
    """Standardise observations by their running mean and variance."""
    normalize_images: bool = False
    """Standardise each pixel of an image of bytes too. That hides a still background, and shows what moves."""
    clip_rewards: bool = False
    """Learn from rewards that are clipped to between -1 and 1. Reported returns stay the env's."""
    nearness: float = 0.0
    """Above 0, the network also gets exp(-|x| / nearness) for each x of a vector, which magnifies small distances."""
    categories: int | None = None
    """A small Box of integers holds codes below this number, whatever its bounds. They are one-hot and standardised."""
    set_shape: tuple[int, ...] = ()
    """(count, width), if a vector ends in a set, such as a car's neighbours. One small network encodes each member, and
    the results are max-pooled (Zaheer et al. 2017), so their order does not matter."""
    net: Net = "auto"
    """The network. "auto" is a CNN for images and an MLP for the rest. "afterstates" is an n-tuple network."""
    hidden: tuple[int, ...] = (64, 64)
    """The widths of the fully connected layers."""
    convolutions: Literal["nature", "small"] = "nature"
    """For large images: the three layers of Mnih et al. (2015), or the two of 2016, which cost a third as much."""
    transformer_shape: tuple[int, ...] = (2, 32)
    """For net="transformer": the number of layers, and their width, which its two heads share."""
    activation: Literal["tanh", "relu"] = "tanh"
    """The function after each hidden layer."""
    eval_every: int | None = None
    """The steps between evaluations on other envs, which then pick a run's best checkpoint."""
    eval_episodes: int = 10
    """The number of episodes in each evaluation."""
    eval_max_steps: int = 10_000
    """An evaluation stops after so many steps of its envs, since a greedy episode may never end."""
    eval_deterministic: bool = True
    """Those evaluations are greedy, and not sampled."""
    accelerate: bool = True
    """Allow faster substitutes for parts of the algorithm. Without it, only the reference code runs."""
    graphs: bool = False
    """Keep every shape fixed, and on CUDA replay the work as graphs. It has never been run on a GPU."""
    bfloat16: bool = False
    """Train the hidden layers in bfloat16, which is for recent GPUs. The weights stay in float32."""

    def __init_subclass__(cls) -> None:
        cls.TUNED = settings_by_env(cls.AGENT.lower())

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self) if field.type is bool):
            check_choice(name, getattr(self, name), [False, True])
        self._check_widths("hidden")
        if not (isinstance(self.set_shape, tuple | list) and len(self.set_shape) in (0, 2)):
            raise ValueError(f"set_shape is the number of members and the values in each, not {self.set_shape!r}")
        if self.set_shape:
            self._check_widths("set_shape")
        shape = self.transformer_shape
        is_pair = isinstance(shape, tuple | list) and len(shape) == 2
        if not (is_pair and all(isinstance(each, Integral) and each > 0 for each in shape) and shape[1] % 2 == 0):
            raise ValueError(f"transformer_shape is the number of layers and an even width, as (2, 32), not {shape!r}")
        self._check_widths("transformer_shape")
        self._check_counts("eval_episodes", "eval_max_steps")
        self._check_counts(*(name for name in ("eval_every", "categories") if getattr(self, name) is not None))
        self._check_numbers("learning_rate", most=MAX_FACTOR)
        self._check_numbers("max_grad_norm", "nearness")
        for name in ("nearness", "set_shape"):
            if getattr(self, name) and not self.normalize_observations:
                raise ValueError(f"{name} needs normalize_observations; leave that on")
        self._check_numbers("gamma", most=1)
        check_choice("net", self.net, get_args(Net))
        check_choice("convolutions", self.convolutions, ["nature", "small"])
        check_choice("activation", self.activation, ["tanh", "relu"])

    @classmethod
    def tuned(cls, env_id: str | VectorEnv | Preset | None, **changes: Any) -> Self:
        """Return the preset's settings for an env, with `changes`. A preset's setting gives way if it conflicts.

        Args:
            env_id: A vector env, which gets settings that suit its spaces if it has no preset of its own. A Gymnasium
                id, a PettingZoo name or a bundled env's short name gets only an env's own preset.
            **changes: Any settings.
        """
        cls._check_names(changes)
        preset = env_id if isinstance(env_id, Preset) else find_preset(env_id, changes)
        settings = dict(preset.algorithms.get(cls.AGENT.lower(), {}))
        if changes.get("central_critic"):
            settings.pop("share_trunk", None)
        if not changes.get("normalize_observations", True):
            settings.pop("nearness", None)
        if "reference_kl_weight" in changes:
            settings.pop("clone_kl_weight", None)
        actions = env_id.single_action_space if isinstance(env_id, VectorEnv) else None
        probabilities = settings.get("initial_probabilities")
        has_other_actions = probabilities and actions is not None and actions != Discrete(len(probabilities))
        if has_other_actions or changes.get("net") == "afterstates":  # A wrapper may have changed the actions.
            settings.pop("initial_probabilities", None)
        config = cls(**settings | changes)
        object.__setattr__(config, "_from_preset", frozenset(vars(config).keys() - changes.keys()))
        return config

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        """Make a config from `to_dict`'s result. Settings that only a user's subclass had become fields again."""
        defaults = {
            each.name: each.default if each.default_factory is MISSING else each.default_factory()
            for each in fields(cls)
        }
        own = [name for name in saved if name not in defaults]
        kind = make_dataclass(cls.__name__, own, bases=(cls,), frozen=True, kw_only=True) if own else cls
        # A setting that is still its default keeps the default's own types, which JSON may have lost.
        changed = (name for name in saved if name in own or saved[name] != _to_json(defaults[name]))
        return kind(**{name: _to_tuples(saved[name]) for name in changed})

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as JSON's types. A value that JSON has no type for becomes its name or its text."""
        return {each.name: _to_json(getattr(self, each.name)) for each in fields(self)}

    @classmethod
    def check_is(cls, config: object) -> None:
        """Raise `TypeError` unless `config` is for this algorithm."""
        if not isinstance(config, cls) or config.AGENT != cls.AGENT:
            raise TypeError(f"{cls.AGENT or 'the agent'} takes its settings as a {cls.__name__}, not {config!r:.80}")
        if "__annotations__" in vars(type(config)) and "__dataclass_fields__" not in vars(type(config)):
            hint = "add @dataclass(frozen=True, kw_only=True)"
            warnings.warn(f"the settings that {type(config).__name__} declares are ignored; {hint}", stacklevel=1)

    def check_can_vary(self, name: str) -> None:
        """Raise an error unless the setting `name` may change between updates."""
        self._check_names([name])
        if name in self.FIXED + self.READ_ONCE:
            hint = "set it in the config that the agent is made with"
            raise ValueError(f"{name} is read when the agent is made, so it cannot change or have a schedule; {hint}")
        if self.graphs and self.accelerate and not name.endswith("learning_rate"):
            raise ValueError(f"a CUDA graph keeps the {name} that it was captured with; leave graphs off")

    def model_spaces(self, envs: VectorEnv) -> dict[str, Spaces]:
        """Return the spaces of each group's model."""
        return {
            name: Spaces(group.observation_space, group.action_space) for name, group in RowView(envs).groups.items()
        }

    def without_preset_features(self) -> Self:
        """Return these settings without a preset's `nearness`, which would double the inputs of a user's network."""
        if "nearness" not in self._from_preset:
            return self
        plain = replace(self, nearness=0.0)
        object.__setattr__(plain, "_from_preset", self._from_preset)
        return plain

    def with_saved(self, saved: Mapping[str, Any], envs: VectorEnv) -> Self:
        """Return these settings, with those of a saved run's `to_dict` wherever they were left to the preset."""
        current, restored = self.to_dict(), self.from_dict(saved)
        saved = restored.to_dict()  # A setting that is newer than the run has its default there, and not the preset's.
        differing = {name for name in saved.keys() & current.keys() if saved[name] != current[name]}
        if self._from_preset:
            kept = differing & self._from_preset
        else:  # This may be `dataclasses.replace` of a preset, which only its values can show.
            preset = find_preset(envs, vars(self)).algorithms.get(self.AGENT.lower(), {})
            if kept := {name for name in differing & preset.keys() if preset[name] == getattr(self, name)}:
                hint = f"to change them, name them in {type(self).__name__}.tuned"
                warnings.warn(f"the run keeps its own {sorted(kept)}, and not the preset's; {hint}", stacklevel=1)
        return replace(self, **{name: getattr(restored, name) for name in kept}) if kept else self

    @classmethod
    def _check_names(cls, names: Any) -> None:
        known = [field.name for field in fields(cls)]
        for name in names:
            if name not in known:
                raise TypeError(f"{cls.AGENT or cls.__name__} has no setting {name!r}{suggestion(name, known)}")

    def _check_widths(self, name: str) -> None:
        widths = getattr(self, name)
        if not isinstance(widths, tuple | list) or not widths:
            raise ValueError(f"{name} must list the layers' widths, such as (64, 64), not {widths!r}")
        object.__setattr__(self, name, tuple(widths))
        for width in widths:
            check_count(f"each width in {name}", width)

    def _check_counts(self, *names: str, most: float = math.inf) -> None:
        for name in names:
            check_count(name, value := getattr(self, name))
            if value > most:
                raise ValueError(f"{name} must be at most {most:,}, not {value:,}")

    def _check_numbers(self, *names: str, most: float = math.inf) -> None:
        for name in names:
            value = getattr(self, name)
            if not (isinstance(value, Real) and 0 <= float(value) <= most):
                raise ValueError(f"{name} must be a number from 0 to {most}, not {value!r}")


def _to_json(value: Any) -> Any:
    def plain(other: Any) -> Any:
        return other.tolist() if hasattr(other, "tolist") else getattr(other, "__qualname__", str(other))

    return json.loads(json.dumps(value, default=plain, skipkeys=True))


def _to_tuples(value: Any) -> Any:
    return tuple(map(_to_tuples, value)) if isinstance(value, list) else value
