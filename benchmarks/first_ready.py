"""First-ready stepping against lock-step, on envs whose steps are now and then slow."""

import time
from functools import partial

import gymnasium
import numpy as np

import parenv
from benchmarks.harness import Contender, Stepper, hardware, race, report

WORKERS = 16


class Sleeper(gymnasium.Env):
    """A step takes 1 ms, but one in a hundred takes 50."""

    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        return 0, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        time.sleep(0.05 if self.np_random.random() < 0.01 else 0.001)
        return 0, 0.0, False, False, {}


def contender(first_ready: bool) -> Contender:
    envs, actions = parenv.make_vec(Sleeper, WORKERS, num_workers=WORKERS), np.zeros(WORKERS, int)
    envs.reset(seed=0)
    if not first_ready:
        return Stepper(lambda: len(envs.step(actions)[1]), envs.close)

    def step() -> int:
        rows = envs.recv()[4]["rows"]
        envs.send(actions[rows], rows)
        return len(rows)

    envs.send(actions)
    return Stepper(step, envs.close)


if __name__ == "__main__":
    print(hardware())
    rates = race({"lock-step": partial(contender, False), "first-ready": partial(contender, True)}, 7, 1.0)
    report(f"{WORKERS} workers with one sleeping env each", rates, "lock-step")
