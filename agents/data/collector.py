"""Stepping the envs for an agent, and splitting what they give by group."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium.vector import VectorEnv

from parenv.agents.data.env_access import for_agents, reset
from parenv.agents.data.episode_stats import EpisodeStats
from parenv.agents.data.mapping import PolicyMapping
from parenv.agents.data.masks import legal_actions
from parenv.agents.data.rows import RowView, check_finite
from parenv.agents.spaces import Spaces, leaves, stored_dtype
from parenv.batch.autoreset import RESTARTED


class TimeStep(NamedTuple):
    """What the envs report for the rows of one group. Each array is [rows, ...].

    A transition starts where a row is `active`. It ends at that row's next time step that is active, terminated or
    truncated, which has its reward and its next observation.
    """

    obs: Any
    """The observations, as the envs batch them."""
    action_mask: Any
    """The env's masks, or None if its infos have none."""
    reward: np.ndarray
    """The reward for each row's last action."""
    active: np.ndarray
    """True where an agent must act now. The actions of other rows are ignored."""
    terminated: np.ndarray
    """True where an episode has reached a terminal state, whose value is 0."""
    truncated: np.ndarray
    """True where an episode was cut short, so that its last observation still has a value."""
    restarted: np.ndarray
    """True where a worker's restart truncated the episode. That transition never happened, so do not learn from it."""
    state: np.ndarray | None = None
    """The state of each row's world, for a central critic."""

    def arrays(self, spaces: Spaces) -> list[np.ndarray]:
        """Return the four flags [rows, 4], the rewards, the legal actions and the inputs' leaves, for storing."""
        flags = np.array([self.active, self.terminated, self.truncated, self.restarted]).T
        legal = legal_actions(self.action_mask, self.obs, len(self.reward), spaces.action)
        inputs = leaves(spaces.inputs, self.obs if spaces.state is None else (self.obs, self.state))
        return [
            flags,
            self.reward.astype(np.float32),
            legal,
            *(np.asarray(x, stored_dtype(leaf)) for leaf, x in inputs),
        ]


class OtherPlayers(Protocol):
    """These play some rows in the agent's place, so that those rows look empty to it."""

    def reset(self) -> None: ...

    def respond(self, steps: Mapping[str, TimeStep], rows: np.ndarray, active: np.ndarray) -> dict[str, TimeStep]: ...

    def fill_in(self, actions: Mapping[str, Any], rows: np.ndarray) -> dict[str, Any]: ...


class Collector:
    """Steps an agent's envs, and counts the steps and episodes that its budget and its logs go by.

    Attributes:
        latest: The last `TimeStep` of each group. With `copy=False` envs, the next step overwrites its observations.
        opponents: What plays the rows of frozen policies and of past checkpoints, if there are any.
        has_masks: Whether the envs' infos have had action masks. It is None until they have been reset.
    """

    def __init__(
        self, envs: VectorEnv, stats: EpisodeStats, with_state: bool = False, mapping: PolicyMapping | None = None
    ) -> None:
        self.envs: Any = for_agents(envs)
        self.stats = stats
        self.latest: dict[str, TimeStep] = {}
        self.clip_rewards = False
        """Whether the time steps' rewards are clipped to between -1 and 1. The statistics never are."""
        self.opponents: OtherPlayers | None = None
        self.has_masks: bool | None = None
        self._view = RowView(envs, mapping)
        self._with_state = with_state

    def reset(self, seed: int | None) -> None:
        """Start new episodes, and set `latest` to their first time steps."""
        obs, info = reset(self.envs, seed)
        self.stats.lap(None)
        self.stats.drop_running()
        if self.opponents is not None:
            self.opponents.reset()
        nobody = np.zeros(self.envs.num_envs, bool)
        self._observe((obs, np.zeros(len(nobody)), nobody, nobody, info))

    def step(self, actions: Mapping[str, Any]) -> dict[str, TimeStep]:
        """Step the envs with each group's actions, in its action space, and return each group's new time step."""
        self.stats.lap("inference")
        return self._observe(self.envs.step(self._for_envs(actions)))

    def state_dict(self) -> dict[str, Any]:
        """Return what is known of the episodes that are under way, uncopied, so that a run can resume within them."""
        return {name: tuple(step) for name, step in self.latest.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Put a `state_dict` back, in place of a reset, once the envs are as they were."""
        self.latest = {name: TimeStep(*step) for name, step in state.items()}

    def _observe(self, result: tuple[Any, ...], rows: np.ndarray | None = None) -> dict[str, TimeStep]:
        """Count and split the result of a step of all rows, or of those `rows` that were ready."""
        self.stats.lap("envs")
        obs, reward, terminated, truncated, info = result
        active = self._view.active(terminated, truncated, info)
        self.stats.add(slice(None) if rows is None else rows, reward, active, terminated | truncated, info)
        rows = self._view.rows if rows is None else rows
        if self.clip_rewards:
            check_finite(reward, ())  # Clipping would hide an infinity.
            reward = reward.clip(-1, 1)
        arrays = [reward, active, terminated, truncated, info.get(RESTARTED, np.zeros(len(rows), bool))]
        if self._with_state:
            worlds, positions = np.unique(rows // self._view.rows_per_world, return_inverse=True)
            arrays.append(self.envs.unwrapped.state(worlds)[positions])
        masks = info.get("action_mask")
        self.has_masks = self.has_masks or masks is not None
        if len(self._view.groups) == 1:
            self.latest = dict.fromkeys(self._view.groups, TimeStep(obs, masks, *arrays))
        else:
            batches = self._view.split(obs, masks)
            self.latest = {
                name: TimeStep(*batches[name], *(array[own] for array in arrays))
                for name, own, _ in self._view.select(rows)
            }
        if self.opponents is not None:
            self.latest = self.opponents.respond(self.latest, rows, active)
        return self.latest

    def _for_envs(self, actions: Mapping[str, Any], rows: np.ndarray | None = None) -> Any:
        """Return what the envs take, from each group's actions for all rows, or for those `rows` that are ready."""
        if self.opponents is not None:
            actions = self.opponents.fill_in(actions, self._view.rows if rows is None else rows)
        return self._view.merge(actions)
