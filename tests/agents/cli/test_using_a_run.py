"""`parenv eval`, `play` and `plot`."""

import re
import shutil
from pathlib import Path

import gymnasium
import imageio.v2 as imageio
import numpy as np
import pygame
import pytest
from PIL import Image

from parenv import make_vec
from parenv.agents import Demonstrations, evaluate, load
from parenv.agents.cli.window import Window
from tests.helpers import ROOT


@pytest.fixture
def run(parenv):
    parenv("train 2048 --num-envs 4 --hidden 8 --steps 200 --window 2 --env-arg max_episode_steps=12 --out run")


@pytest.fixture
def press(monkeypatch):
    """Put real key events on a dummy display's queue, one for each frame. None is a frame with no key."""
    monkeypatch.setenv("DISPLAY", "dummy")
    shown, read, show = [], Window.keys, Window.show

    def start(*keys):
        pending = iter(keys)

        def keys_of_a_frame(window, per_second):
            if (key := next(pending, pygame.K_ESCAPE)) is not None:
                pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=key))
            return read(window, 0)

        def watched(window, frame):
            show(window, frame)
            shown.append(pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1))

        monkeypatch.setattr(Window, "keys", keys_of_a_frame)
        monkeypatch.setattr(Window, "show", watched)
        return shown

    return start


def test_eval_plays_in_the_runs_env_without_its_training_arguments(parenv):
    parenv("train 2048 --num-envs 4 --steps 1 --env-arg max_episode_steps=12 --train-arg shaped_reward=true --out run")
    result = evaluate(load("run"), make_vec("parenv/2048-v0", 4, max_episode_steps=12), 8)
    assert f"8 episodes: {result}\nlength 12.0   score {result.mean:.0f}   largest tile" in parenv(
        "eval run --episodes 8"
    )
    assert "length 5.0" in parenv("eval run --episodes 8 --env-arg max_episode_steps=5")
    assert "cut off after 3 steps" in parenv("eval run --max-steps 3")


def test_eval_takes_the_best_checkpoint_only_when_asked(parenv, run):
    parenv("train 2048 --num-envs 4 --hidden 8 --steps 1 --seed 1 --out other")
    shutil.copy("other/latest.safetensors", "run/best.safetensors")
    envs = make_vec("parenv/2048-v0", 4, max_episode_steps=12)
    latest, best = (str(evaluate(load(folder), envs, 8)) for folder in ("run", "other"))
    assert latest != best
    assert f"8 episodes: {latest}" in parenv("eval run --episodes 8")
    assert f"8 episodes: {best}" in parenv("eval run --best --episodes 8")


def test_a_policy_of_the_first_release_is_evaluated_once_its_env_is_named(parenv):
    old = ROOT / "tests/fixtures/2048-policy-v1"
    assert "give --env" in parenv(f"eval {old}")
    assert "Mean return of 2 episodes" in parenv(f"eval {old} --env 2048 --episodes 2")
    assert "was trained on the observation space" in parenv(f"eval {old} --env flappy")


def test_with_no_display_play_writes_a_video(parenv, run):
    assert parenv("play run") == "Wrote run/play.gif\n"
    with Image.open("run/play.gif") as video:
        assert (video.n_frames, video.info["duration"]) == (13, 100)
    parenv("play run --out video.mp4 --every 5")
    with imageio.get_reader("video.mp4") as video:
        assert (video.count_frames(), video.get_meta_data()["fps"]) == (4, 2)


def test_with_a_display_play_shows_each_step(parenv, run, press):
    shown = press(*[None] * 99)
    assert parenv("play run --seed 3") == ""
    env = gymnasium.make("parenv/2048-v0", render_mode="rgb_array")
    env.reset(seed=3)
    assert len(shown) == 13
    np.testing.assert_array_equal(shown[0], env.render())


def test_a_persons_2048_is_kept_without_its_illegal_actions(parenv, press):
    keys = {pygame.K_UP: 0, pygame.K_RIGHT: 1, pygame.K_DOWN: 2, pygame.K_LEFT: 3}
    typed = [pygame.K_LEFT] * 9 + [pygame.K_a, pygame.K_UP, pygame.K_RIGHT, pygame.K_DOWN]
    env = gymnasium.make("parenv/2048-v0")
    board, info = env.reset(seed=0)
    actions, boards = [], []
    for key in typed:
        if key in keys and info["action_mask"][keys[key]]:
            actions.append(keys[key])
            boards.append(board)
            board, *_, info = env.step(keys[key])
    press(*typed)
    assert "Wrote <Demonstrations: 1 episodes" in parenv("play 2048 --keyboard --seed 0 --out games")
    (games,) = Demonstrations.load("games").groups.values()
    assert (games.actions.tolist(), games.terminated.tolist(), len(actions) < 12) == (actions, [False], True)
    np.testing.assert_array_equal(games.observations, boards)
    assert "expert_accuracy" in parenv("train 2048 --agent gail --demos games --clone-updates 1 --num-envs 2 --steps 1")


def test_flappy_waits_for_the_first_flap_and_then_for_nobody(parenv, press):
    press(None, None, pygame.K_SPACE, None, None, pygame.K_UP, *[None] * 99, pygame.K_SPACE, pygame.K_SPACE, None)
    parenv("play flappy --keyboard")
    (games,) = Demonstrations.load(*Path("runs").iterdir()).groups.values()
    assert games.terminated.tolist() == [True, False]
    assert games.actions.tolist() == [1, 0, 0, 1, *[0] * (games.lengths[0] - 4), 1, 0]


def test_plot_draws_each_run_and_each_metric(parenv, run):
    parenv("train flappy --num-envs 4 --steps 600 --out other")
    assert parenv("plot run other --metric mean_return env/score --out both.svg") == "Wrote both.svg\n"
    assert {"run", "other", "mean return", "env/score"} <= set(
        re.findall("<!-- (.*) -->", Path("both.svg").read_text())
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("eval rnu", "there is no run at rnu; did you mean 'run'"),
        ("eval run --episode 3", "did you mean '--episodes'"),
        ("eval run --episodes 0", "at least 1"),
        ("play run --out video.avi", "must be one of '.gif', '.mp4'"),
        ("play 2048", "add --keyboard"),
        ("play 2048 --keyboard", "no display"),
        ("play 2048 --keyboard --out run", "run exists"),
        ("plot run --metric env/scor", "did you mean 'env/score'"),
        ("plot .", "has no metrics.jsonl"),
    ],
)
def test_a_mistake_gets_one_message(parenv, run, line, message):
    assert re.search(f"^error: .*{message}", parenv(line))


def test_plot_leaves_out_what_is_no_run(parenv, run):
    Path("games").touch()
    with pytest.warns(UserWarning, match="games is left out"):
        assert parenv("plot games run") == "Wrote curves.png\n"


def test_the_checkpoint_stands_in_for_a_damaged_policy(parenv, run):
    before = parenv("eval run --episodes 2")
    Path("run/policy.safetensors").write_bytes(b"")
    assert "copy latest.safetensors over it" in parenv("eval run")
    Path("run/policy.safetensors").write_bytes(Path("run/latest.safetensors").read_bytes())
    assert parenv("eval run --episodes 2") == before


def test_record_names_the_arguments_that_training_had_its_own_of(parenv):
    parenv("train 2048 --steps 1 --env-arg max_episode_steps=3 --train-arg max_episode_steps=9 --out run")
    assert "It played with max_episode_steps=3" in parenv("record run --episodes 2 --out demos")


def test_check_takes_a_bundled_name(parenv):
    assert parenv("check flappy --steps 20").count("ok   ") == 5
