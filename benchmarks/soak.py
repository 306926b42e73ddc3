"""Random kills, hangs and exceptions under `on_error="restart"`, landing at any point in a step.

Two of three workers are attacked from a second thread, with signals. Every result is checked as it arrives: the third
worker's against a run without faults, and the others' against what their envs can give. It exits non-zero on any fault.
"""

import argparse
import contextlib
import faulthandler
import os
import random
import signal
import threading
import time
import warnings
from collections import Counter

import gymnasium
import numpy as np
import psutil

import parenv

ENVS, WORKERS, LENGTH = 6, 3, 40
VICTIMS = slice(0, 4)
FAULTS = {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP, "hang": signal.SIGALRM, "exception": signal.SIGUSR1}


class Target(gymnasium.Env):
    """Observes its step count in every element, so that a half-written row shows."""

    observation_space = gymnasium.spaces.Box(0, np.inf, (512,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)
    doomed = False

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(512, np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        if Target.doomed:
            raise RuntimeError("a planted exception")
        self.steps += 1
        observation = np.full(512, self.steps, np.float32)
        return observation, self.np_random.random() + action, self.steps == LENGTH, False, {"steps": self.steps}


def make_target() -> Target:
    signal.signal(signal.SIGALRM, lambda *_: time.sleep(3600))
    signal.signal(signal.SIGUSR1, lambda *_: setattr(Target, "doomed", True))
    return Target()


def holdings() -> dict[str, object]:
    me = psutil.Process()
    shared = [line for line in open("/proc/self/maps") if "memfd:parenv" in line]  # noqa: SIM115
    return {
        "children": len(me.children(True)),
        "descriptors": me.num_fds(),
        "mapped": len(shared),
        "shm": os.listdir("/dev/shm"),
    }


def check(result: tuple, previous: np.ndarray, was_active: np.ndarray, expected: tuple) -> None:
    observations, rewards, terminated, truncated, info = result
    for actual, wanted in zip(result[:4], expected[:4], strict=True):
        np.testing.assert_array_equal(actual[VICTIMS.stop :], wanted)
    steps = observations[:, 0]
    assert (observations == steps[:, None]).all()
    assert (truncated == info.get("worker_restarted", False)).all()
    assert (steps == np.where(truncated, previous, np.where(was_active, previous + 1, 0))).all()
    assert (info.get("steps", 0) == steps * ~truncated).all()
    assert (terminated == (steps == LENGTH)).all()
    assert not rewards[truncated].any()


def soak(faults: int, context: str | None) -> Counter[str]:
    counts, generator, actions = Counter[str](), random.Random(0), np.ones(ENVS, int)
    reference = gymnasium.vector.SyncVectorEnv([Target] * (ENVS - VICTIMS.stop))
    reference.reset(seed=VICTIMS.stop)
    with parenv.make_vec(
        make_target, ENVS, num_workers=WORKERS, on_error="restart", timeout=0.3, context=context
    ) as envs:
        previous, timer, quiet = envs.reset(seed=0)[0][:, 0], None, 0
        while envs.restarts < faults:
            faulthandler.dump_traceback_later(120, exit=True)
            if timer is None and quiet > 25:  # sooner, and the worker would count as one that keeps failing
                name, pid = generator.choice(list(FAULTS)), envs.worker_pids[generator.randrange(WORKERS - 1)]
                timer = threading.Timer(generator.uniform(0, 0.002), attack, (pid, FAULTS[name]))
                timer.start()
                counts[name] += 1
            restarts, active = envs.restarts, envs.active
            result = envs.step(actions)
            check(result, previous, active, reference.step(actions[VICTIMS.stop :]))
            previous, quiet = result[0][:, 0], quiet + 1
            if envs.restarts > restarts:
                timer, quiet = None, 0
    faulthandler.cancel_dump_traceback_later()
    return counts


def attack(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--context", help="fork restarts much sooner than the default")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "restart")
    before, start = holdings(), time.monotonic()
    counts = soak(args.faults, args.context)
    assert holdings() == before, (before, holdings())
    print(f"{dict(counts)} in {time.monotonic() - start:.0f} s: no hang, no wrong data, and nothing left behind")
