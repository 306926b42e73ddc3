"""`parenv check` and `parenv bench`."""

import re
import shutil
import subprocess
import sys
import sysconfig
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.classic.connect_four import connect_four

import parenv
from parenv import check_env, limits
from parenv.cli import main
from tests.helpers import ROOT
from tests.toys import Counter, Village, at_step, returning


class GlobalRandom(Counter):
    def observe(self):
        return np.random.random(2).astype(np.float32)


class KeepsStateAcrossResets(Counter):
    def observe(self):
        return np.full(2, self.resets, np.float32)


class RandomInConstructor(Counter):
    def __init__(self):
        super().__init__()
        self.offset = np.random.default_rng().random(2, np.float32)

    def observe(self):
        return self.offset.copy()


class ReusesBuffer(Counter):
    buffer = np.zeros(2, np.float32)

    def observe(self):
        self.buffer[:] = self.steps
        return self.buffer


class Bounded(Counter):
    def __init__(self):
        super().__init__(space=spaces.Dict(speed=spaces.Box(0, 3, (2,))))

    def observe(self):
        return {"speed": np.array([0, self.steps], np.float32)}


class Strict(Counter):
    action_space = spaces.MultiDiscrete([2, 3])

    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"action_mask": (np.array([0, 1]), np.array([0, 0, 1]))}

    def step(self, action):
        assert action.tolist() == [1, 2]
        return *super().step(action)[:4], self.reset()[1]


class WrongVillage(Village):
    OBSERVATIONS = spaces.Box(-np.inf, np.inf, (4,), np.float32)


@pytest.mark.parametrize("env", ["CartPole-v1", "Blackjack-v1", "parenv/2048-v0", connect_four.env, Village, Strict])
def test_a_correct_env_passes(env):
    assert check_env(env, steps=200).problems == {}


@pytest.mark.parametrize(
    ("env", "kind", "message"),
    [
        (Bounded, "spaces", r"step 4 of episode 1, observation\['speed'\]\[1\] is 4, outside 0 to 3"),
        (WrongVillage, "spaces", r"agent 'villager_1'.*shape \(3,\)"),
        (partial(Counter, returning(0, np.array([0, np.nan]))), "finite", r"observation\[1\] is nan"),
        (partial(Counter, returning(1, np.inf)), "finite", "the reward is inf"),
        (GlobalRandom, "seed", "np.random"),
        (KeepsStateAcrossResets, "seed", "reset does not clear"),
        (RandomInConstructor, "seed", "constructor"),
        (ReusesBuffer, "buffers", "return a copy"),
        (partial(Counter, at_step(2, lambda: 1 / 0)), "runs", r"after step 1 .*ZeroDivisionError.*test_tools.py, line"),
        (partial(Counter, lambda env, result: result[:4]), "runs", "from step; return"),
        (lambda: 1 / 0, "runs", "making it raised ZeroDivisionError"),
        (partial(Counter, at_step(1, sys.exit)), "runs", "SystemExit"),
        (partial(Counter, returning(4, [1])), "runs", "as its info"),
        (lambda: 3, "runs", "not a Gymnasium or PettingZoo env"),
    ],
)
def test_each_fault_is_found_and_no_other(env, kind, message):
    report = check_env(env, steps=20)
    assert not report
    assert list(report.problems) == [kind]
    assert re.search(f"FAIL .*{message}", str(report))


def test_the_command_finds_a_factory_in_the_current_folder_and_fails_on_a_fault():
    command = [
        shutil.which("parenv", path=sysconfig.get_path("scripts")),
        "check",
        "tests.parenv.test_tools:ReusesBuffer",
    ]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("FAIL"), done.stdout.count("ok  ")) == (1, 1, 4)


def test_with_no_env_it_describes_the_machine(capsys):
    assert main(["check"]) == 0
    out = capsys.readouterr().out
    assert re.search(rf"(?s)cores +{limits.usable_cores()} usable.*shared memory.*devices.*cpu.*\[train\] +torch", out)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "CartPol-v1"], "Did you mean: `CartPole`"),
        (["check", "no_such_module:make"], "cannot import no_such_module"),
        (["bench", "tests.toys:Countr"], "did you mean 'Counter'"),
        (["bench", "CartPole-v1", "--num-envs", "0"], "--num-envs must be"),
    ],
)
def test_a_mistake_is_one_line(arguments, message):
    with pytest.raises(SystemExit, match=f"^error: .*{message}"):
        main(arguments)


@pytest.mark.parametrize(
    "arguments", [["CartPole-v1"], ["tests.parenv.test_tools:Strict"], ["tests.toys:Village", "--max-agents", "8"]]
)
def test_bench_tries_every_backend_and_prints_code_that_runs(arguments, capsys):
    assert main(["bench", *arguments, "--num-envs", "2", "--seconds", "0.05"]) == 0
    table, code = capsys.readouterr().out.split("The fastest:")
    rows = re.findall(r"(?m)^(\w+) +(\d+) +[\d,]+ +(\d+)%$", table)
    assert {backend for backend, _, _ in rows} == {"serial", "thread", "subproc"}
    scope = {"parenv": parenv}
    exec(code, scope)
    with scope["envs"] as envs:
        chosen = re.search(r'backend="(\w+)"', code)[1], str(envs.num_workers)
    assert {row[:2]: int(row[2]) for row in rows}[chosen] == max(int(share) for *_, share in rows)
