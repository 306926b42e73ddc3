"""parenv's vector wrappers, against Gymnasium's and against multi-agent envs that are played alone."""

from collections import Counter as Totals
from functools import partial

import imageio.v2 as imageio
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector as gymnasiums
from pettingzoo import AECEnv

import parenv
from parenv.wrappers import RecordEpisodeStatistics, RecordVideo
from tests.toys import Counter, Village
from tests.zoo import tictactoe


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_single_agent_statistics_equal_gymnasiums(mode):
    ours = RecordEpisodeStatistics(parenv.make_vec("CartPole-v1", 4, "serial", autoreset_mode=mode), 5, "stats")
    theirs = parenv.make_vec("CartPole-v1", 4, "serial", autoreset_mode=mode)
    theirs = gymnasiums.RecordEpisodeStatistics(theirs, 5, "stats")
    ours.reset(seed=0), theirs.reset(seed=0)
    for step, actions in enumerate(np.random.default_rng(0).integers(2, size=(100, 4))):
        actual, expected = ours.step(actions)[4], theirs.step(actions)[4]
        assert actual.keys() == expected.keys()
        if "stats" in expected:
            assert actual["stats"].keys() == expected["stats"].keys()
            np.testing.assert_array_equal(actual["_stats"], expected["_stats"])
            for key in "rl":
                np.testing.assert_array_equal(actual["stats"][key], expected["stats"][key], strict=True)
        if step == 50:
            for envs in (ours, theirs):
                envs.reset(options={"reset_mask": np.array([True, False, True, False])})
    assert (ours.return_queue, ours.length_queue) == (theirs.return_queue, theirs.length_queue)
    assert ours.episode_count == theirs.episode_count > 5


def episodes_alone(env, seed):
    """Each agent's (return, number of actions) in one game, in which everyone takes their first legal action."""
    returns, lengths, results = Totals(), Totals(), env.reset(seed=seed)
    if isinstance(env, AECEnv):
        for agent in env.agent_iter():
            obs, reward, terminated, truncated, _ = env.last()
            returns[agent] += reward
            lengths[agent] += not (terminated or truncated)
            env.step(None if terminated or truncated else obs["action_mask"].argmax())
    while env.agents:
        lengths.update(acting := list(env.agents))
        results = env.step({agent: results[-1][agent]["action_mask"].argmax() for agent in acting})
        returns.update({agent: results[1][agent] for agent in acting})
    return {agent: (returns[agent], lengths[agent]) for agent in lengths}


@pytest.mark.parametrize(("factory", "max_agents"), [(tictactoe, None), (Village, 8)])
def test_multi_agent_statistics_count_each_agents_own_actions(factory, max_agents):
    envs = RecordEpisodeStatistics(parenv.make_vec(factory, 2, "serial", max_agents=max_agents))
    info, found, first_row = envs.reset(seed=2)[1], {}, envs.num_envs // 2
    while info["active"][first_row:].any():
        info = envs.step(info["action_mask"].argmax(axis=1))[4]
        for row in np.flatnonzero(info.get("_episode", [])):
            if row >= first_row and info["episode"]["l"][row]:
                found[envs.unwrapped.agent_ids[row]] = info["episode"]["r"][row], info["episode"]["l"][row]
    assert found == episodes_alone(factory(), seed=3)
    assert len(found) >= 2


class Shade:
    """Each frame is brighter than the one before it in the episode."""

    render_mode = "rgb_array"

    def render(self):
        return np.full((16, 16, 3), 40 * getattr(self, "time", getattr(self, "steps", 0)), np.uint8)


class ShadedCounter(Shade, Counter):
    pass


class Elder(Shade, Village):
    """Agent b ends on the first step and agent a on the last, so no one row shows when the world ends."""

    def reset(self, seed=None, options=None):
        self.time, self.agents, self.generator = 0, ["b", "a"], np.random.default_rng(0)
        return self._observe(self.agents, {}), {}

    def step(self, actions):
        self.time += 1
        ended = {agent: agent == "b" or self.time == self.length for agent in self.agents}
        self.agents = [agent for agent in ended if not ended[agent]]
        return self._observe(ended, {}), {}, ended, {}, {}


def shades(path):
    frames = imageio.mimread(path)
    return frames[0].shape[:2], [round(frame[0, 0, 0] / 40) for frame in frames]


@pytest.mark.parametrize("factory", [partial(ShadedCounter, length=3), partial(Elder, "ba", length=3)])
def test_a_video_shows_every_world_for_an_episode_of_the_first(factory, tmp_path):
    envs = RecordVideo(parenv.make_vec(factory, 4, "serial"), tmp_path)
    envs.reset()
    for _ in range(14):
        envs.step(np.zeros(envs.num_envs, int))
    envs.close()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["rl-video-episode-0.mp4", "rl-video-episode-1.mp4"]
    assert [shades(path) for path in tmp_path.iterdir()] == [((32, 32), [0, 1, 2, 3])] * 2


def test_a_video_may_start_at_a_step_and_have_a_length_and_is_written_on_closing(tmp_path):
    envs = parenv.make_vec(partial(Elder, "ba", length=3), 2, "serial")
    envs = RecordVideo(
        envs, tmp_path, (2, 1), step_trigger=lambda step: step in (1, 8), video_length=4, name_prefix="v"
    )
    envs.reset()
    for _ in range(10):
        envs.step(np.zeros(4, int))
    envs.close()
    assert shades(tmp_path / "v-step-1.mp4") == ((16, 32), [2, 3, 0, 1, 2])
    assert shades(tmp_path / "v-step-8.mp4") == ((16, 32), [1, 2])


def test_a_video_of_envs_that_give_no_pictures_is_refused(tmp_path):
    with pytest.raises(ValueError, match='render_mode="rgb_array"'):
        RecordVideo(parenv.SerialVecEnv([Counter]), tmp_path)
