"""Recording demonstrations, taking them from Minari, and their file."""

import json
import pickle
import warnings
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import minari
import numpy as np
import pytest
import safetensors.numpy
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from pettingzoo.classic.tictactoe import tictactoe

import parenv
from parenv.agents import GAIL, Demonstrations, from_dataset, from_minari, load, record
from parenv.agents.data.demonstrations import FORMAT_VERSION
from parenv.cli import main
from parenv.tools.play import RandomPlayer
from tests.agents.test_policy_file import FIXTURES, Trap
from tests.helpers import assert_identical
from tests.toys import Sampler, Village

EXPERT = FIXTURES / "cartpole-policy-v1"
STORED = FIXTURES / "cartpole-demonstrations-v1.safetensors"


def only(demonstrations):
    (group,) = demonstrations.groups.values()
    return group


def play_alone(policy, seed, limit):
    env = gymnasium.make("CartPole-v1", max_episode_steps=limit)
    seen, actions, terminated, truncated = [env.reset(seed=seed)[0]], [], False, False
    while not (terminated or truncated):
        actions.append(policy.act(seen[-1][None])[0])
        observation, _, terminated, truncated, _ = env.step(actions[-1])
        seen.append(observation)
    return np.array(seen), np.array(actions), terminated


class Leaner:
    def act(self, obs, action_mask=None):
        return (obs[:, 2] > 0).astype(np.int64)


@pytest.mark.parametrize("copy", [True, False])
def test_a_recording_equals_episodes_played_one_by_one(copy):
    envs = parenv.make_vec("CartPole-v1", 6, "serial", max_episode_steps=40, copy=copy)
    group = only(record(Leaner(), envs, 6, seed=3))
    episodes = sorted((play_alone(Leaner(), seed, 40) for seed in range(3, 9)), key=lambda episode: len(episode[1]))
    seen, actions, terminated = zip(*episodes, strict=True)
    assert (group.observations == np.concatenate([each[:-1] for each in seen])).all()
    assert (group.final_observations == [each[-1] for each in seen]).all()
    assert (group.actions == np.concatenate(actions)).all()
    assert (group.terminated.tolist(), set(terminated)) == (list(terminated), {True, False})
    assert group.returns.tolist() == group.lengths.tolist() == [len(each) for each in actions]


def test_agents_who_share_a_row_are_never_joined():
    envs = parenv.SerialVecEnv([Village] * 3, max_agents=8)
    group = only(record(RandomPlayer(envs, 0), envs, 9))
    assert len(group.lengths) > 20
    ends = group.lengths.cumsum()
    for start, end, final in zip(ends - group.lengths, ends, group.final_observations, strict=True):
        time, _, last_action = np.vstack([group.observations[start:end], final]).T
        assert (np.diff(time) == 1).all()
        assert last_action.tolist() == [-1, *group.actions[start:end]]
    assert group.masks[np.arange(len(group.actions)), group.actions].all()
    assert not group.masks.all()


def test_a_turn_based_game_records_each_players_own_actions():
    envs = parenv.SerialVecEnv([tictactoe.raw_env] * 4)
    group = only(record(RandomPlayer(envs, 0), envs, 8))
    own_marks = group.observations["observation"][..., 0].sum(axis=(1, 2))
    assert own_marks.tolist() == [step for length in group.lengths for step in range(length)]
    assert (len(group.lengths), group.returns.sum(), set(np.abs(group.returns)) - {0}) == (16, 0, {1})


@pytest.mark.parametrize(
    "action_space", [spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2), spaces.Box(0, 1, (2, 2))]
)
def test_the_file_keeps_everything(action_space, tmp_path):
    space = spaces.Dict(a=spaces.Discrete(3), b=spaces.Tuple([spaces.Box(0, 255, (4, 2), np.uint8), spaces.Box(0, 1)]))
    envs = parenv.SerialVecEnv([partial(Sampler, space, action_space)] * 2)
    recorded = record(RandomPlayer(envs, 0), envs, 5)
    loaded = only(Demonstrations.load(recorded.save(tmp_path / "new/file")))
    assert_identical(loaded.arrays(), only(recorded).arrays())
    assert GAIL(envs, tmp_path / "new/file", seed=0).learn(steps=1).losses["discriminator"] > 0
    with pytest.raises(FileExistsError, match="choose another name"):
        recorded.save(tmp_path / "new/file")


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_file_of_every_format_version_still_opens(version):
    group = only(Demonstrations.load(FIXTURES / f"cartpole-demonstrations-v{version}.safetensors"))
    assert (group.returns.tolist(), group.terminated.tolist()) == ([100, 100], [False, False])
    assert (load(EXPERT).act(group.observations) == group.actions).all()


def changed(name, change):
    def spoil(good):
        arrays, size = safetensors.numpy.load(good), int.from_bytes(good[:8], "little")
        arrays[name] = change(arrays[name])
        return safetensors.numpy.save(arrays, json.loads(good[8 : 8 + size])["__metadata__"])

    return spoil


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda good: good[:-9], "damaged"),
        (lambda good: b"", "damaged"),
        (lambda good: pickle.dumps(Trap()), "damaged"),
        (lambda good: (EXPERT / "policy.safetensors").read_bytes(), "not parenv's demonstrations"),
        (lambda good: good.replace(rb"\"version\": 1", rb"\"version\": 9"), "version 9.*upgrade"),
        (changed("0/actions", lambda actions: actions + 1), "outside Discrete"),
        (changed("0/lengths", lambda lengths: lengths - 1), "should be"),
        (changed("0/observations/0", lambda seen: seen * np.nan), "NaN"),
    ],
)
def test_a_bad_file_is_named_and_never_run(content, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("demos").write_bytes(content(STORED.read_bytes()))
    with pytest.raises(ValueError, match=f"^demos .*{message}"):
        Demonstrations.load("demos")
    assert not Path("sprung").exists()


def test_demonstrations_for_other_spaces_and_a_missing_file_are_named():
    envs = parenv.make_vec("Acrobot-v1", 1, "serial")
    with pytest.raises(ValueError, match=r"(?s)v1\.safetensors has the observation space .*\(4,\).* env has .*\(6,\)"):
        GAIL(envs, STORED)
    with pytest.raises(FileNotFoundError, match="nowhere is not a file"):
        GAIL(envs, "nowhere")


def test_the_command_records_a_saved_policy(tmp_path, capsys):
    arguments = ["record", str(EXPERT), "CartPole-v1", "--episodes", "3", "--out", str(tmp_path / "demos")]
    assert main([*arguments, "--env-arg", "max_episode_steps=30"]) == 0
    assert "3 episodes, 90 transitions" in capsys.readouterr().out
    assert only(Demonstrations.load(tmp_path / "demos")).returns.tolist() == [30] * 3
    with pytest.raises(SystemExit, match="demos exists"):
        main(arguments)
    with pytest.raises(SystemExit, match="was trained on the observation space"):
        main(["record", str(EXPERT), "parenv/2048-v0", "--out", str(tmp_path / "other")])


def test_a_minari_data_set_is_taken_whole_and_never_asked_to_make_an_env(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episodes = [play_alone(Leaner(), seed, 40) for seed in range(3, 7)]
    buffers = [
        EpisodeBuffer(
            observations=list(seen),
            actions=list(actions),
            rewards=[1.0] * len(actions),
            terminations=[False] * (len(actions) - 1) + [terminated],
            truncations=[False] * (len(actions) - 1) + [not terminated],
        )
        for seen, actions, terminated in episodes
    ]
    with warnings.catch_warnings(action="ignore"):  # Minari warns that no author or link is given.
        minari.create_dataset_from_buffers("cartpole/leaner-v0", buffers, env="CartPole-v1")
    for name in ("cartpole/leaner-v0", tmp_path / "cartpole/leaner-v0"):
        group = only(from_minari(name))
        assert (group.observations == np.concatenate([seen[:-1] for seen, *_ in episodes])).all()
        assert group.terminated.tolist() == [terminated for *_, terminated in episodes]
    GAIL(parenv.make_vec("CartPole-v1", 1, "serial"), from_minari(name))

    (name / "data/main_data.hdf5").write_bytes(b"cut")
    with pytest.raises(ValueError, match=r"cannot read the Minari data set in .*leaner-v0"):
        from_minari(name)
    index = json.loads((name / "data/metadata.json").read_text())
    del index["action_space"]
    (name / "data/metadata.json").write_text(json.dumps(index))
    with pytest.raises(ValueError, match="does not list its spaces"):
        from_minari(name)
    with pytest.raises(FileNotFoundError, match="minari download cartpole/other-v0"):
        from_minari("cartpole/other-v0")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": np.zeros(2, int)}, "episode 0 has 2 actions, 2 rewards and 2 observations; it needs"),
        ({"actions": np.array([1, 0.9])}, r"0.9 is not a value of Discrete\(2\)"),
    ],
)
def test_logs_that_do_not_fit_their_spaces_are_refused(changes, message):
    good = {"observations": np.zeros(3, int), "actions": np.ones(2), "rewards": [0, 0], "terminations": [False, True]}
    both = spaces.Discrete(2)
    episodes = [SimpleNamespace(**good | changes)]
    with pytest.raises(ValueError, match=message):
        from_dataset(SimpleNamespace(observation_space=both, action_space=both, iterate_episodes=lambda: episodes))


def test_logged_actions_outside_their_box_get_a_warning():
    box, actions = spaces.Box(-2, 2, (1,)), np.array([[50.0], [2.0]])
    episode = SimpleNamespace(observations=np.zeros((3, 1)), actions=actions, rewards=[0, 0], terminations=[0, 1])
    with pytest.warns(UserWarning, match="50.0% of the actions .* are outside Box"):
        from_dataset(SimpleNamespace(observation_space=box, action_space=box, iterate_episodes=lambda: [episode]))
