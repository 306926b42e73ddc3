"""The `gpu` tests, and what one GPU does. Each part takes under ten minutes, and a failed one stops no other."""

import argparse
import contextlib
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import parenv
from benchmarks.harness import hardware
from parenv.agents import C51, PPO, C51Config, PPOConfig, evaluate
from parenv.agents.device import pick_device, tensor_float_32
from parenv.console import plain_errors

GAME, BIRD = "parenv/2048-v0", "parenv/FlappyBird-v0"
DEVICE = "cuda"


@dataclass(frozen=True)
class Scale:
    """The share of the full time and batch, for a trial."""

    time: float = 1.0
    batch: float = 1.0

    def count(self, full: int) -> int:
        return max(4, int(full * self.batch))


def pytest_arguments() -> list[str]:
    """Select the `gpu` tests. Only their files are collected, since others import MetaDrive, Ray and more."""
    files = [str(path) for path in sorted(Path("tests").rglob("test_*.py")) if "mark.gpu" in path.read_text()]
    return ["-q", "-rs", "-m", "gpu", "--continue-on-collection-errors", *files]


def tests(_: Scale) -> str:
    """They include the games' comparison with the CPU's. Those that need pygame are skipped without it."""
    subprocess.run([sys.executable, "-m", "pytest", *pytest_arguments()], check=True, timeout=590)
    return "The gpu tests pass, and so the games are bit-identical to the CPU's"


def simulation(scale: Scale) -> str:
    """Through `step`, with observations and masks, and random moves that may be illegal."""
    count = scale.count(2**22)
    with parenv.make_vec(GAME, count, device="cuda", copy=False) as envs:
        envs.reset(seed=0)
        moves, steps, start = torch.randint(4, (64, count), device=envs.device), 0, time.perf_counter()
        while time.perf_counter() - start < 10 * scale.time:
            for actions in moves:
                envs.step(actions)
            steps += count * len(moves)
            envs.active.sum().item()  # waits for the device
        return f"2048 alone, {count:,} boards: {steps / (time.perf_counter() - start):,.0f} steps/s"


def loop(scale: Scale) -> str:
    """The first updates, which capture the graphs, are left out."""
    lines = []
    variants = {
        "eager": ({}, contextlib.nullcontext),
        "graphs": ({"graphs": True}, contextlib.nullcontext),
        "graphs in TF32": ({"graphs": True}, tensor_float_32),
        "graphs in bfloat16": ({"graphs": True, "bfloat16": True}, contextlib.nullcontext),
    }
    for name, (changes, precision) in variants.items():
        with precision(), parenv.make_vec(GAME, scale.count(2**16), device="cuda") as envs:
            config = PPOConfig.tuned(envs, hidden=(256, 256), minibatch_size=scale.count(2**16), **changes)
            agent = PPO(envs, config, seed=0, device=DEVICE)
            for _ in range(4):
                agent.learn(steps=1)
            progress = agent.learn(minutes=0.5 * scale.time)
        size = sum(each.numel() for each in agent.policy.parameters())
        lines.append(f"PPO on 2048, {size:,} parameters, {name}: {progress.steps / progress.seconds:,.0f} steps/s")
    return "\n".join(lines)


def score(scale: Scale) -> str:
    with parenv.make_vec(GAME, scale.count(2**14), device="cuda") as envs:
        changes: dict[str, Any] = {"tuple_cells": 6 if scale.batch == 1 else 4, "minibatch_size": scale.count(2**16)}
        agent = PPO(envs, PPOConfig.tuned(envs, net="afterstates", graphs=True, **changes), seed=0, device=DEVICE)
        progress = agent.learn(minutes=8 * scale.time)
    with parenv.make_vec(GAME, games := scale.count(1000)) as envs:
        return f"2048 after {progress.seconds:.0f} s and {progress.steps:,} steps: {evaluate(agent, envs, games)}"


def pixels(scale: Scale) -> str:
    with parenv.make_vec(BIRD, scale.count(1024), device="cuda", obs_type="pixels") as envs:
        sizes = {"batch_size": scale.count(1024), "train_every": 256, "replay_size": scale.count(1_000_000)}
        agent = C51(envs, C51Config.tuned(envs, graphs=True, **sizes), seed=0, device=DEVICE)
        progress = agent.learn(minutes=5 * scale.time)
    with parenv.make_vec(BIRD, games := scale.count(100), obs_type="pixels", max_pipes=1000) as envs:
        pipes = evaluate(agent, envs, games).infos["score"].mean()
    return f"C51 on Flappy Bird from pixels after {progress.seconds:.0f} s and {progress.steps:,} steps: {pipes} pipes"


def driving(scale: Scale) -> str:
    """Agent steps on the roundabout: alone, at half throttle, and then under PPO."""
    from parenv.envs import drive  # It needs PettingZoo, which the other measurements do not.

    with drive.make("roundabout", scale.count(4096), "cuda", copy=False) as envs:
        envs.reset(seed=0)
        actions, steps = torch.tensor([0, 0.5], device=envs.device).repeat(envs.num_envs, 1), 0
        start = time.perf_counter()
        while time.perf_counter() - start < 10 * scale.time:
            steps += int(sum(envs.step(actions)[4]["active"].sum() for _ in range(16)))
        alone = steps / (time.perf_counter() - start)
        config = PPOConfig.tuned(envs, graphs=True, rollout_steps=16, minibatch_size=scale.count(2**16))
        agent = PPO(envs, config, seed=0, device=DEVICE)
        for _ in range(4):
            agent.learn(steps=1)
        progress = agent.learn(minutes=0.5 * scale.time)
    return f"Driving: {alone:,.0f} agent steps/s alone, and {progress.steps / progress.seconds:,.0f} in training"


PARTS: dict[str, Callable[[Scale], str]] = {
    part.__name__: part for part in (tests, simulation, loop, score, pixels, driving)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default, all")
    parser.add_argument("--time", type=float, default=1.0, help="the share of each part's full time")
    args = parser.parse_args()
    if unknown := set(args.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    print(f"{torch.cuda.get_device_name(pick_device(DEVICE))}, torch {torch.__version__}, {hardware()}")
    failed = []
    for name in args.parts or PARTS:
        try:
            print(PARTS[name](Scale(args.time)), flush=True)
        except Exception:
            traceback.print_exc()
            failed.append(name)
    if failed:
        sys.exit(f"These parts failed: {', '.join(failed)}")


if __name__ == "__main__":
    with plain_errors():
        main()
