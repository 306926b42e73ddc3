"""Fills a rollout from envs that live on the training device, as one graph."""

from typing import Any

from parenv.agents.accel.cuda.envs import Feed
from parenv.agents.accel.cuda.graph import graph
from parenv.agents.data.episode_stats import EpisodeStats
from parenv.agents.ppo.buffer import RolloutBuffer


class ResidentCollector:
    def __init__(self, envs: Any, rollout: RolloutBuffer, graphs: bool) -> None:
        self.tally, self._rollout = EpisodeStats(envs.num_envs), rollout
        self._feed = Feed(envs, rollout.value.device, rollout.length, self.tally)
        self._fill = graph(self._play, rollout.generator, graphs)

    def reset(self, seed: int | None) -> None:
        self._feed.reset(seed)
        self._rollout.store(self._rollout.length, self._feed.tick())

    def collect(self) -> None:
        self._feed.open()
        self._fill()
        self.tally.lap("inference")

    def settle(self) -> None:
        self._feed.settle()
        self._rollout.check_finite()

    def _play(self) -> None:
        rollout, feed = self._rollout, self._feed
        choices = rollout.start_over()
        for tick in range(rollout.length):
            feed.step(rollout.model.head.to_device_env(choices), tick)
            rollout.store(tick + 1, feed.tick())
            choices = rollout.choose(tick + 1)
        rollout.finish()
