"""The vector layer alone: balance 64 poles on every core, with a hand-written controller."""

import time

import gymnasium
import numpy as np

from parenv import SubprocVecEnv

STEPS = 2000

with SubprocVecEnv([lambda: gymnasium.make("CartPole-v1")] * 64) as envs:
    obs, info = envs.reset(seed=0)
    totals, returns = np.zeros(envs.num_envs), []
    start = time.perf_counter()
    for _ in range(STEPS):
        actions = (obs[:, 2] + 0.5 * obs[:, 3] > 0).astype(int)  # push the way that the pole is falling
        obs, rewards, terminated, truncated, info = envs.step(actions)
        totals += rewards
        ended = terminated | truncated  # these reset on the next step, which ignores their actions
        returns += totals[ended].tolist()
        totals[ended] = 0
    rate = STEPS * envs.num_envs / (time.perf_counter() - start)

print(f"{len(returns)} episodes, mean return {np.mean(returns):.0f}, {rate:,.0f} steps/s on {envs.num_workers} workers")
