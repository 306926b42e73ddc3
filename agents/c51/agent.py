"""Distributional DQN (Bellemare, Dabney and Munos 2017), with one shared network for each group of agents."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from parenv.agents.accel.cuda.c51 import FixedQLearner, ResidentPlayer
from parenv.agents.accel.cuda.envs import on_host
from parenv.agents.accel.cuda.replay import DeviceReplayBuffer
from parenv.agents.agent import Agent
from parenv.agents.c51.collector import EagerQLearner, QLearner
from parenv.agents.config import C51Config
from parenv.agents.data.episode_stats import EpisodeStats
from parenv.agents.data.replay import ReplayBuffer
from parenv.agents.data.rows import RowView
from parenv.agents.device import leave_cores_to
from parenv.agents.distributed import is_wanted
from parenv.agents.evaluation import UNSEEN_SEED, evaluate
from parenv.agents.nets.torsos import Network
from parenv.agents.ppo.buffer import TimeStep
from parenv.agents.ppo.model import Spaces
from parenv.batch.autoreset import RESTARTED
from parenv.batch.protocol import DeviceVectorEnv
from parenv.limits import MemoryLimit, format_bytes, tightest_memory_limit
from parenv.vector import VecEnv

EXPLORING_SHARE = 1 / 3
"""Of the budget, over which epsilon falls by default."""
WARM_UP_TICKS = 16
"""The most that pass between two reports while no update is due."""
PROGRESS_SEED = UNSEEN_SEED // 2
"""For evaluations during training, so that `evaluate`'s own seeds stay unseen."""


class C51(Agent):
    """Trains on `envs`, which must have discrete actions and reset on the next step.

    Args:
        envs: A vector env. The agent resets and steps it, and leaves closing it to you.
        config: By default, the settings that are tuned for this env if there are any.
        seed: For the weights, the exploration, the replay and the envs.
        device: "auto" takes a CUDA GPU if one works and the network is large enough to gain from it, or else the CPU.
        network: Your own trunk, from observations to features [batch, width]; or a function that makes one from an
            observation space.
        eval_envs: A second vector env, on which to play greedily every `config.eval_every` steps.
        distributed: False lets each rank under `torchrun` train an agent of its own. C51 has no other use for ranks.
    """

    def __init__(
        self,
        envs: VectorEnv,
        config: C51Config | None = None,
        *,
        seed: int | None = None,
        device: str = "auto",
        network: Network | None = None,
        eval_envs: VectorEnv | None = None,
        distributed: bool | None = None,
    ) -> None:
        if is_wanted(distributed):
            raise ValueError(
                "C51 cannot share its training among ranks; start it without torchrun (backend='ray' gives it a "
                "cluster's envs), use PPO, or let each rank train its own with distributed=False"
            )
        self._envs, self._view, self._eval_envs = envs, RowView(envs), eval_envs
        self.config = config = config or C51Config.tuned(envs)
        C51Config.check_is(config)
        groups = _spaces(self._view)
        if eval_envs is not None and (_spaces(RowView(eval_envs)) != groups or eval_envs.unwrapped is envs.unwrapped):
            raise ValueError("eval_envs must be a second vector env with the same spaces; make it as you made envs")
        super().__init__(groups, config, seed, device, network)
        if (stacked := config.stacked_frames) is None:  # the metadata outlives a wrapper that flattens the frames
            stacked = envs.metadata.get("stacked_frames", False) and len(envs.single_observation_space.shape or ()) > 1
        fixed = config.graphs or isinstance(envs, DeviceVectorEnv)
        self._check_memory(stacked, fixed)
        self._random, self._tally = np.random.default_rng(self._sampling_seed), EpisodeStats(envs.num_envs)
        self._learners: dict[str, QLearner] = {}
        self._player: ResidentPlayer | None = None
        for name, model in self.policy.by_group().items():
            given = model, config, self._random, len(self._view.groups[name].rows)
            self._learners[name] = learner = FixedQLearner(*given) if fixed else EagerQLearner(*given, stacked)
            if isinstance(learner, FixedQLearner) and isinstance(envs, DeviceVectorEnv):
                self._player = ResidentPlayer(envs, learner, config, self._tally)
        self._hosted = on_host(envs)
        self._nobody, self._next_evaluation = np.zeros(envs.num_envs, bool), config.eval_every
        self._losses: dict[str, dict[str, float]] = {name: {} for name in groups}
        self.epsilon = config.epsilon_start
        """The chance, at present, that an action in training is a random legal one."""

    def state_dict(self) -> dict[str, Any]:
        """A copy of the weights, normalisers, target networks, optimisers, counters and random state. No replay."""
        return deepcopy(
            {
                "policy": self.policy.state_dict(),
                "learners": {name: learner.state_dict() for name, learner in self._learners.items()},
                "support": (self.config.v_min, self.config.v_max),
                "steps": self._tally.steps,
                "next_evaluation": self._next_evaluation,
                "random": self._random.bit_generator.state,
            }
        )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if (theirs := tuple(state["support"])) != (ours := (self.config.v_min, self.config.v_max)):
            raise ValueError(f"the state's support is {theirs}, and this agent's {ours}; give it that v_min and v_max")
        self.policy.load_state_dict(state["policy"])
        for name, learner in self._learners.items():
            learner.load_state_dict(state["learners"][name])
        self._tally.steps, self._random.bit_generator.state = state["steps"], state["random"]
        self._next_evaluation = state["next_evaluation"]

    def _fuse(self) -> None:
        for learner in self._learners.values():
            learner.fuse()

    def _fused_groups(self) -> list[bool]:
        return [learner.is_fused for learner in self._learners.values()]

    def _begin(self, seed: int | None) -> None:
        self._follow_weights()
        for learner in self._learners.values():
            learner.replay.drop_open()
        self._explore(0.0)
        if self._player is not None:
            self._player.reset(seed, self.epsilon)
            return
        observations, info = self._hosted.reset(seed=seed)
        self._tally.drop_lives()
        self._tally.lap(None)
        nobody = self._nobody
        self._actions = self._act(observations, np.zeros(len(nobody)), nobody, nobody, info)

    def _in_play(self) -> dict[str, Any]:
        return {"actions": self._actions if self._player is None else self._player.actions}

    def _rejoin(self, in_play: dict[str, Any]) -> None:
        self._actions = in_play["actions"]
        if self._player is not None:
            self._player.actions = self._actions

    def _replay_state(self) -> dict[str, Any]:
        return {name: learner.replay_state() for name, learner in self._learners.items()}

    def _load_replay(self, state: dict[str, Any]) -> None:
        for name, learner in self._learners.items():
            learner.load_replay(state[name])

    def _advance(self, done: float, learning_rate: float) -> Mapping[str, dict[str, float]]:
        config = self.config
        self._explore(done)
        if self._player is None:
            self._learn_while_stepping(done, learning_rate)
        else:
            self._player.play(self.epsilon)
            self._learn(done, learning_rate)
            self._player.settle()
        if self._eval_envs is not None and self._tally.steps >= self._next_evaluation:
            self._next_evaluation = self._tally.steps + config.eval_every
            self._tally.lap("learning")
            self._evaluation = evaluate(
                self.policy, self._eval_envs, config.eval_episodes, seed=PROGRESS_SEED, max_steps=config.eval_max_steps
            )
            self._tally.lap("evaluation")
        return self._losses

    def _learn_while_stepping(self, done: float, learning_rate: float) -> None:
        """Make the updates that are due during the envs' next step, and then play until more are."""
        envs, learners = self._hosted, self._learners.values()
        if isinstance(envs, VecEnv):
            envs.step_async(self._actions)
            self._tally.lap("envs")
        self._learn(done, learning_rate)
        with leave_cores_to(envs):
            for tick in range(WARM_UP_TICKS):
                result = envs.step_wait() if isinstance(envs, VecEnv) and not tick else envs.step(self._actions)
                self._tally.lap("envs")
                self._actions = self._act(*result)
                self._tally.lap("inference")
                if any(learner.updates_due for learner in learners):
                    break

    def _learn(self, done: float, learning_rate: float) -> None:
        for name, learner in self._learners.items():
            self._losses[name] |= learner.learn(learning_rate, done)
        self._tally.lap("learning")

    def _explore(self, done: float) -> None:
        config = self.config
        fallen = self._tally.steps / config.epsilon_steps if config.epsilon_steps else done / EXPLORING_SHARE
        self.epsilon = config.epsilon_start + min(fallen, 1) * (config.epsilon_end - config.epsilon_start)

    def _act(
        self,
        observations: Any,
        rewards: np.ndarray,
        terminated: np.ndarray,
        truncated: np.ndarray,
        info: dict[str, Any],
    ) -> Any:
        active, restarted = self._view.active(terminated, truncated, info), info.get(RESTARTED, self._nobody)
        self._tally.add(slice(None), rewards, active, terminated | truncated, info)
        flags, masks = np.array([active, terminated, truncated, restarted]), info.get("action_mask")
        if len(self._learners) == 1:
            (learner,) = self._learners.values()
            return learner.act(TimeStep(observations, masks, rewards, flags), self.epsilon)
        actions = {}
        for name, group in self._view.groups.items():
            tick = TimeStep(observations[name], (masks or {}).get(name), rewards[group.rows], flags[:, group.rows])
            actions[name] = self._learners[name].act(tick, self.epsilon)
        return actions

    def _check_memory(self, stacked: bool, fixed: bool) -> None:
        size, models = self.config.replay_size, self.policy.by_group().values()
        shapes = [(model.spaces.observation, len(model.choices), size) for model in models]
        needs = [
            (DeviceReplayBuffer.nbytes(*shape), 0) if fixed else ReplayBuffer.nbytes(*shape, stacked)
            for shape in shapes
        ]
        on_device, on_host = map(sum, zip(*needs, strict=True))
        places = [("memory", on_device + on_host, tightest_memory_limit())]
        if self.device.type == "cuda":
            places = [
                ("memory", on_host, tightest_memory_limit()),
                ("GPU memory", on_device, MemoryLimit(torch.cuda.mem_get_info(self.device)[0], None)),
            ]
        for place, needed, limit in places:
            if needed > limit.free:
                hint = (
                    "" if stacked or fixed else ", or set stacked_frames=True if the observations are stacks of frames"
                )
                raise MemoryError(
                    f"a replay of {size:,} needs {format_bytes(needed)} of {place}, and {limit}; "
                    f"lower replay_size to well under {size * limit.free // needed:,}{hint}"
                )


def _spaces(view: RowView) -> dict[str, Spaces]:
    return {name: Spaces(group.observation_space, group.action_space) for name, group in view.groups.items()}
