"""Checkpoints: that they carry everything, and that nothing can leave a run without a whole one."""

import json
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import parenv
from parenv import snapshots
from parenv.agents import PPO, PPOConfig, Run, evaluate, load
from parenv.files import PARTIAL
from tests.agents.runs.small import Scripted, logged, quiet, scripted, small
from tests.helpers import ROOT, assert_identical

GAMES = {
    "2048": {"score_features": True, "shaped_reward": True, "max_episode_steps": 23},
    "pixels": {"env": "parenv/FlappyBird-v0", "obs_type": "pixels", "max_episode_steps": 19},
}


def stopped_at(steps, agent, config, out):
    run = Run(agent, config, out, on_update=lambda now: now.steps >= steps and run.stop())
    run.train()
    return run


def assert_same_weights(one, other):
    torch.testing.assert_close(load(one).state_dict(), load(other).state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("game", GAMES)
@pytest.mark.parametrize("kind", ["ppo", "c51", "gail"])
def test_stopping_and_resuming_gives_the_weights_of_an_unbroken_run(kind, game):
    unbroken = small(kind, **GAMES[game])
    last = unbroken.learn(steps=1000)
    unbroken.policy.save("whole")
    assert (
        stopped_at(500, small(kind, **GAMES[game]), quiet(steps=1000, save_replay=True), "halves").status == "stopped"
    )
    run = Run.reopen(small(kind, seed=1, **GAMES[game]), "halves")
    assert 500 <= run.progress.steps < 600
    resumed = run.train()
    assert_same_weights("halves", "whole")
    assert (resumed.steps, resumed.episodes, resumed.losses) == (last.steps, last.episodes, last.losses)
    assert resumed.mean_return == pytest.approx(last.mean_return)


@pytest.mark.parametrize("kind", ["ppo", "c51"])
def test_training_again_after_a_stop_goes_on_exactly_though_the_envs_were_used(kind):
    Run(small(kind), quiet(steps=600), "whole").train()
    agent = small(kind)
    run = Run(agent, quiet(steps=600), "halves", on_update=lambda now: 250 < now.steps < 350 and run.stop())
    stops = 0
    while run.train().done < 1:
        evaluate(agent, agent.envs, 2)
        stops += 1
    assert stops > 0
    assert_same_weights("halves", "whole")


@pytest.mark.parametrize("options", [{"backend": "thread"}, {"backend": "subproc", "context": "fork"}], ids=str)
def test_a_snapshot_of_a_game_fits_any_backend(options):
    actions = np.random.default_rng(0).random((80, 5)) < 0.1
    with (
        parenv.make_vec("parenv/FlappyBird-v0", 5, obs_type="pixels") as one,
        parenv.make_vec("parenv/FlappyBird-v0", 5, obs_type="pixels", num_workers=2, **options) as other,
    ):
        one.reset(seed=0)
        while not one.step(np.zeros(5, int))[2].any():
            pass
        assert snapshots.restore(other, snapshots.snapshot(one))
        for row in actions.astype(int):
            assert_identical(other.step(row), one.step(row))


@pytest.mark.parametrize("kind", ["ppo", "c51"])
@pytest.mark.parametrize(("env", "count"), [("CartPole-v1", 8), ("parenv/2048-v0", 4)])
def test_python_envs_or_another_count_go_on_with_new_episodes(kind, env, count):
    first = stopped_at(300, small(kind, env, backend="serial"), quiet(steps=600, save_replay=True), "run")
    run = Run.reopen(agent := small(kind, env, count, seed=1, backend="serial"), "run")
    torch.testing.assert_close(agent.policy.state_dict(), first.agent.policy.state_dict())
    assert run.statistics.returns.tolist() == first.statistics.returns.tolist()
    assert run.train().done == 1
    assert agent.envs.np_random_seed[0] > 1


def test_without_its_replay_c51_fills_one_before_it_learns_again():
    stopped_at(300, small("c51", settings={"learning_starts": 200}), quiet(steps=450), "run")
    before = load("run").state_dict()
    Run.reopen(small("c51", settings={"learning_starts": 200}), "run", steps=400).train()
    torch.testing.assert_close(load("run").state_dict(), before)


def test_a_new_budget_replaces_the_old_and_is_for_the_whole_run():
    Run(scripted(), quiet(episodes=3), "run").train()
    assert Run.reopen(scripted(), "run").train().episodes == 3
    assert Run.reopen(scripted(), "run", steps=20).train().steps == 20
    assert Run.reopen(scripted(), "run").config == quiet(steps=20)
    with pytest.raises(TypeError, match="did you mean 'patience'"):
        Run.reopen(scripted(), "run", patients=3)


def test_a_run_that_another_has_overtaken_does_not_write_over_it():
    first = Run(scripted(), quiet(episodes=2), "run")
    first.train()
    second = Run.reopen(scripted(), "run")
    Run.reopen(scripted(), "run", episodes=5).train()
    for stale in (first, second):
        with pytest.raises(FileExistsError, match=r"has moved on .* go on with Run.reopen"):
            stale.train()
    assert (Run.reopen(scripted(), "run").progress.episodes, len(logged("run"))) == (5, 5)


def test_what_was_logged_after_the_checkpoint_is_dropped():
    Run(scripted(), quiet(episodes=3), "run").train()
    shutil.copy("run/latest.safetensors", "early")
    Run.reopen(scripted(), "run", episodes=6).train()
    shutil.copy("early", "run/latest.safetensors")
    with open("run/metrics.jsonl", "a") as file:
        file.write('{"steps": 1')
    Run.reopen(scripted(), "run", episodes=5).train()
    assert [record["episodes"] for record in logged("run")] == [1, 2, 3, 4, 5]


def test_a_generator_of_another_device_becomes_a_seed():
    agents = [small("ppo", seed=seed) for seed in (0, 1)]
    state = agents[0].state_dict() | {"random": torch.arange(16, dtype=torch.uint8)}  # CUDA's state has this size.
    for agent in agents:
        agent.load_state_dict(state)
    assert torch.equal(*(agent.state_dict()["random"] for agent in agents))


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["ppo", "c51", "gail"])
def test_a_run_moves_between_the_gpu_and_the_cpu(kind):
    Run(small(kind, device="cuda"), quiet(steps=200, save_replay=True), "run").train()
    for steps, device in ((400, "cpu"), (600, "cuda")):
        assert Run.reopen(small(kind, device=device), "run", steps=steps).train().steps >= steps


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (lambda: small("c51"), "is PPO's, and this agent is C51"),
        (
            lambda: small("ppo", "parenv/FlappyBird-v0"),
            r"trained on the observation space Box\(0, 17, \(4, 4\).*same options",
        ),
        (lambda: small("ppo", settings={"hidden": (8,)}), r"hidden=\(16,\), which cannot change to \(8,\)"),
    ],
)
def test_a_checkpoint_for_something_else_is_refused(agent, message):
    Run(small("ppo"), quiet(steps=1), "run").train()
    with pytest.raises(ValueError, match=message):
        Run.reopen(agent(), "run")


def test_a_changed_learning_rate_is_taken_with_a_warning():
    Run(small("ppo"), quiet(steps=1), "run").train()
    with pytest.warns(UserWarning, match=r"learning_rate=0.0, in place of 0.001"):
        run = Run.reopen(small("ppo", settings={"learning_rate": 0.0}), "run", steps=200)
    before = [weight.clone() for weight in run.agent.policy.parameters()]
    run.train()
    torch.testing.assert_close(list(run.agent.policy.parameters()), before)


def test_any_flipped_bit_or_cut_is_noticed_and_the_best_checkpoint_can_stand_in():
    Run(agent := scripted(), quiet(episodes=3), "run").train()
    whole, rng = (path := Path("run/latest.safetensors")).read_bytes(), np.random.default_rng(0)
    for position in rng.integers(len(whole), size=60).tolist():
        for damaged in (whole[:position], whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"latest.safetensors is damaged.*copy best.safetensors over it"):
                Run.reopen(agent, "run")
    shutil.copy("run/best.safetensors", path)
    assert Run.reopen(scripted(), "run", episodes=4).train().episodes == 4


def test_files_of_a_newer_version_say_so():
    Run(scripted(), quiet(episodes=1), "run").train()
    with safe_open("run/latest.safetensors", "pt") as file:
        metadata = {"parenv": file.metadata()["parenv"], "parenv.checkpoint": '{"version": 99}'}
    save_file(load_file("run/best.safetensors"), "run/latest.safetensors", metadata)
    with pytest.raises(ValueError, match=r"latest.safetensors has format version 99.*upgrade"):
        Run.reopen(scripted(), "run")
    Path("run/settings.json").write_text(json.dumps({"version": 99}))
    with pytest.raises(ValueError, match=r"settings.json has format version 99.*upgrade"):
        Run.reopen(scripted(), "run")


@pytest.mark.parametrize("spoilt", ["reward", "weights"])
def test_nan_stops_the_run_and_leaves_the_last_good_checkpoint(spoilt):
    agent = scripted(lambda episode: np.nan if episode == 4 and spoilt == "reward" else 1.0)

    def spoil(now):
        if now.episodes == 4:
            next(agent.policy.parameters()).data.fill_(np.nan)

    run = Run(agent, quiet(episodes=9, checkpoint_seconds=0), "run", on_update=spoil)
    with pytest.raises(FloatingPointError, match=r"(?s)NaN.*The last good checkpoint is .*run"):
        run.train()
    assert (run.status, Run.reopen(scripted(), "run").progress.episodes) == ("failed", 3)
    assert all(weight.isfinite().all() for weight in load("run").parameters())


def test_nan_keeps_the_best_checkpoint_since_the_last_save():
    agent = scripted(lambda episode: episode if episode < 5 else np.nan)
    with pytest.raises(FloatingPointError, match=r"latest.safetensors, of step 0"):
        Run(agent, quiet(episodes=9, window=2), "run").train()
    shutil.copy("run/best.safetensors", "run/latest.safetensors")
    assert Run.reopen(scripted(), "run").progress.episodes == 4


@pytest.mark.parametrize("what", ["an observation", "a reward"])
def test_nan_is_never_scored(what):
    def poisoned():
        if what == "a reward":
            return Scripted(lambda episode: np.nan)
        return gymnasium.wrappers.TransformObservation(Scripted(), lambda obs: obs * np.nan, None)

    with pytest.raises(FloatingPointError, match=f"an env gave {what} that is NaN"):
        evaluate(scripted(), parenv.SerialVecEnv([poisoned]), 2)


def test_nan_in_an_observation_never_reaches_the_env_as_an_action():
    actions = []

    def poisoned():
        env = gymnasium.make("Pendulum-v1")
        env = gymnasium.wrappers.TransformAction(env, lambda action: actions.append(action.copy()) or action, None)
        return gymnasium.wrappers.TransformObservation(env, lambda obs: obs if len(actions) < 3 else obs * np.nan, None)

    with pytest.raises(FloatingPointError, match="an env gave an observation that is NaN"):
        PPO(parenv.SerialVecEnv([poisoned]), PPOConfig(rollout_steps=10**4)).learn(steps=1)
    assert len(actions) >= 3
    assert np.isfinite(actions).all()


def test_an_env_that_fails_does_not_cost_the_training_so_far():
    with pytest.raises(ZeroDivisionError):
        Run(scripted(lambda episode: 1 / (5 - episode)), quiet(episodes=9), "run").train()
    assert Run.reopen(scripted(), "run").progress.episodes == 4


def test_a_write_that_fails_leaves_the_checkpoint_and_no_draft():
    Run(small("c51"), quiet(steps=100, save_replay=True), "run").train()
    kept, limits = Path("run/latest.safetensors").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    run = Run.reopen(small("c51"), "run", steps=300)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(kept) // 2, limits[1]))
    try:
        with pytest.raises(
            OSError, match=r"cannot write .*run/\w+.safetensors \(File too large\); raise the file-size limit"
        ):
            run.train()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Path("run/latest.safetensors").read_bytes() == kept
    assert not list(Path("run").glob(f".*{PARTIAL}"))
    assert run.train().done == 1


def test_a_run_that_is_killed_again_and_again_ends_as_an_unbroken_one():
    done = subprocess.run([sys.executable, "-m", "benchmarks.kills", "--kills", "6"], cwd=ROOT, capture_output=True)
    assert done.returncode == 0, done
    assert done.stdout.endswith(b"ends as an unbroken run: True\n"), done


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_waits_for_a_checkpoint_and_then_acts_as_usual(number):
    seen = []
    earlier = signal.signal(number, lambda *_: seen.append(logged("run")[-1]["episodes"]))
    try:
        run = Run(
            scripted(), quiet(episodes=900), "run", on_episode=lambda e: e.number == 2 and signal.raise_signal(number)
        )
        run.train()
    finally:
        signal.signal(number, earlier)
    assert (seen, run.status, Run.reopen(scripted(), "run").progress.episodes) == ([2], "interrupted", 2)


def test_a_second_ctrl_c_does_not_wait():
    def impatient(now):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        pytest.fail("it waited")

    with pytest.raises(KeyboardInterrupt):
        Run(scripted(), quiet(episodes=9), "run", on_update=impatient).train()
    assert Run.reopen(scripted(), "run").progress.steps == 0
