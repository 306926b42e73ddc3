"""Controlling a run, and what it shows and logs."""

import json
import re
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from parenv.agents import Run, RunConfig, load
from tests.agents.runs.small import logged, quiet, scripted, small
from tests.helpers import eventually


def test_callbacks_and_statistics_have_every_episode():
    episodes, updates = [], []
    run = Run(scripted(), quiet(episodes=7, window=3), on_episode=episodes.append, on_update=updates.append)
    assert run.train() is updates[-1]
    assert [(e.number, e.row, e.total_reward, e.length, e.info) for e in episodes] == [
        (n, 0, n, 2, {"level": n}) for n in range(1, 8)
    ]
    assert [now.mean_return for now in updates] == [1, 1.5, 2, 3, 4, 5, 6]
    assert (run.statistics.returns.tolist(), run.statistics.mean_infos) == ([5, 6, 7], {"level": 6})
    assert (run.status, run.statistics.mean_length) == ("finished", 2)


def test_each_agent_of_a_world_has_its_own_episodes_also_first_ready():
    from mpe2 import simple_spread_v4

    episodes, settings = [], {"first_ready": True, "rollout_steps": 6}
    agent = small(
        "ppo", simple_spread_v4.parallel_env, 2, settings=settings, backend="thread", num_workers=2, max_cycles=5
    )
    Run(agent, quiet(episodes=12), on_episode=episodes.append).train()
    assert sorted((each.row, each.length) for each in episodes) == sorted([(row, 5) for row in range(6)] * 2)


@pytest.mark.parametrize(
    ("total", "episodes", "status"),
    [
        (lambda n: min(n, 5), 6 + 4, "plateaued"),  # The mean of two episodes last rises at episode 6.
        (lambda n: -100 + 0.1 * n, 2 + 4, "plateaued"),  # It rises by 0.4 in 4 episodes, and 1% is 1.
        (lambda n: -100 + 0.3 * n, 20, "finished"),
    ],
)
def test_it_stops_early_when_the_mean_has_not_risen_by_its_share(total, episodes, status):
    run = Run(scripted(total), quiet(episodes=20, window=2, patience=4, min_improvement=0.01))
    assert (run.train().episodes, run.status) == (episodes, status)


def test_another_thread_can_pause_resume_and_stop():
    run = Run(scripted(), quiet(minutes=10), "run")
    thread = threading.Thread(target=run.train, daemon=True)
    thread.start()
    assert eventually(lambda: run.progress.steps, 60)
    run.pause()
    assert eventually(lambda: run.status == "paused", 60)
    parked = run.progress
    assert Run.reopen(scripted(), "run").progress.steps == parked.steps
    with pytest.raises(OSError, match="run is being trained already"):
        Run.reopen(scripted(), "run").train()
    assert run.progress is parked
    run.resume()
    assert eventually(lambda: run.progress.steps > parked.steps, 60)
    run.pause()
    run.stop()
    thread.join(60)
    assert run.status == "stopped"


def test_the_folder_has_the_settings_the_metrics_the_curve_and_the_best_checkpoint():
    weights = {}

    def keep(now):
        weights[now.episodes] = agent.state_dict()["policy"]

    agent = scripted(lambda n: -abs(n - 4.4))
    Run(agent, quiet(episodes=8, window=2), "run", on_update=keep).train()
    settings = json.loads(Path("run/settings.json").read_text())
    assert (settings["config"]["hidden"], settings["run"]["episodes"]) == ([4], 8)
    assert torch.__version__.startswith(settings["versions"]["torch"])

    records, events = logged("run"), EventAccumulator("run/tensorboard").Reload()
    assert [record["env/level"] for record in records] == [1, *np.arange(1.5, 8)]
    for key in ("mean_return", "loss/entropy"):
        expected = [(record["steps"], pytest.approx(record[key])) for record in records]
        assert [(event.step, event.value) for event in events.Scalars(key)] == expected

    torch.testing.assert_close(load("run/best.safetensors").state_dict(), weights[5])
    for latest in ("run", "run/latest.safetensors"):
        torch.testing.assert_close(load(latest).state_dict(), weights[8])
    assert not torch.equal(*(weights[n]["models.0.critic.bias"] for n in (5, 8)))
    with Image.open("run/curve.png") as curve:
        assert (31, 119, 180) in {colour for _, colour in curve.convert("RGB").getcolors(10**6)}
    assert Path("run/latest.safetensors").stat().st_mode == Path("run/metrics.jsonl").stat().st_mode


def test_the_time_in_a_slow_env_is_charged_to_the_envs():
    def slow_total(episode):
        time.sleep(0.1)
        return episode

    # The shares cover the last ten reports, which leaves out the first update and its compilation.
    Run(scripted(slow_total), quiet(episodes=12), "run").train()
    shares = {part: logged("run")[-1][f"time/{part}"] for part in ("envs", "inference", "learning")}
    assert shares["envs"] > shares["inference"] + shares["learning"]
    assert min(shares.values()) > 0
    assert sum(shares.values()) == pytest.approx(1)


def test_a_new_run_never_takes_an_old_ones_folder():
    paths = {Run(scripted(), quiet(episodes=1)).path for _ in range(3)}
    assert len(paths) == 3
    first, second = (Run(scripted(), quiet(episodes=1), "run") for _ in range(2))
    first.train()
    for attempt in (second.train, lambda: Run(scripted(), quiet(episodes=1), "run")):
        with pytest.raises(FileExistsError, match="run already holds a run; choose another folder"):
            attempt()


def test_outside_a_terminal_it_prints_plain_lines_with_the_envs_metrics(capsys):
    Run(small("ppo", max_episode_steps=5), RunConfig(steps=200), "run").train()
    out = capsys.readouterr().out
    assert re.search(r"100% .* steps .*/s   mean return [\d.]+   score \d+   largest tile \d+   finished\n$", out)
    assert "\x1b" not in out


def test_the_panel_has_progress_speed_returns_metrics_losses_and_time(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    Run(scripted(), RunConfig(episodes=4, display="panel"), "[red]run").train()
    out = capsys.readouterr().out.replace("\N{NO-BREAK SPACE}", " ")
    wanted = r"into \[red\]run.*100%.*8 .* a second +4 episodes.*2.5 over the last 4 +from 1 to 4.*▁.*█.*level 2.5"
    assert re.search(rf"(?s){wanted}.*entropy.*envs \d+% +inference \d+% +learning \d+%", out), out


@pytest.mark.parametrize(
    ("settings", "message"),
    [({}, "give train a budget"), ({"steps": 0}, "positive"), ({"steps": 1, "patience": 0}, "patience must be")],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        RunConfig(**settings)
