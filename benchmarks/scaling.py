"""Ray against worker processes in stepping and in training, what its calls cost, and PPO on one rank and on two."""

import argparse
import json
import subprocess
import time
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from threadpoolctl import threadpool_limits

import parenv
from benchmarks import metadrive_speed
from benchmarks.harness import Contender, Stepper, hardware, race, report, updating
from benchmarks.loopback import TwoNodes, torchrun
from parenv.agents import PPO, PPOConfig
from parenv.agents.device import one_thread
from parenv.envs.metadrive import parallel_env

NAP_SECONDS, BUSY_SECONDS = 0.02, 0.005
LOADS: dict[str, Any] = {
    "CartPole, 32 envs": partial(parenv.make_vec, "CartPole-v1", 32),
    "MetaDrive, a world of 51 cars": partial(parenv.make_vec, parallel_env, 1, **metadrive_speed.REFERENCE_LOAD),
}


class Napping(gymnasium.Wrapper):
    def step(self, action: Any) -> Any:
        time.sleep(NAP_SECONDS)
        return np.zeros(4, np.float32), 0.0, False, False, {}


def stepping(backend: str, count: int, workers: int, **options: Any) -> Contender:
    envs = parenv.make_vec("CartPole-v1", count, backend, num_workers=workers, **options)
    envs.reset(seed=0)
    return Stepper(lambda: len(envs.step(np.zeros(count, int))[0]), envs.close)


def driving() -> None:
    for title, first_ready, fast in (
        ("in lock-step", False, True),
        ("first-ready", True, True),
        ("stock", True, False),
    ):
        two = partial(metadrive_speed.workers, 2, first_ready, fast=fast)
        rates = race({backend: partial(two, backend) for backend in ("subproc", "ray")}, 11, 1.0 if fast else 2.0)
        report(f"Two MetaDrive worlds, {title}", rates, "subproc")


def trainer(backend: str, **changes: Any) -> Contender:
    envs = parenv.make_vec(parallel_env, 2, backend, **metadrive_speed.REFERENCE_LOAD)
    return updating(PPO(envs, PPOConfig.tuned(envs, **changes), seed=0, device="cpu"), envs)


def training() -> None:
    ways = {
        "subproc, first-ready": partial(trainer, "subproc", first_ready=True),
        "subproc, in the workers": partial(trainer, "subproc", collect_in_workers=True),
        "ray": partial(trainer, "ray"),
        "ray, with overlap": partial(trainer, "ray", overlap=True),
        "ray, central": partial(trainer, "ray", collect_in_workers=False, first_ready=True),
    }
    report("PPO in two MetaDrive worlds", race(ways, 9, 2.0), *list(ways)[:2])


def caller() -> None:
    """The processor time of the caller's whole process, Ray's threads included."""
    print("\nThe caller's microseconds for each agent step in two MetaDrive worlds on Ray")
    with parenv.make_vec(parallel_env, 2, "ray", **metadrive_speed.REFERENCE_LOAD) as envs:
        for way, in_workers in (("central", False), ("in the workers", True)):
            agent = PPO(envs, PPOConfig.tuned(envs, collect_in_workers=in_workers), seed=0, device="cpu")
            agent.learn(steps=1)
            spent, first_step = np.zeros(2), agent.episode_stats.steps
            with one_thread(True), threadpool_limits(1):
                for _ in range(15):
                    times = [time.process_time()]
                    agent.collector.collect()
                    times.append(time.process_time())
                    agent.update_policy("agent")
                    spent += np.diff([*times, time.process_time()])
            collecting, learning = spent * 1e6 / (agent.episode_stats.steps - first_step)
            print(f"  {way}: {collecting:.1f} collecting, {learning:.1f} learning")


def bare_calls() -> None:
    """With nothing of parenv's: two actors that work for as long as a MetaDrive step, and return as many bytes."""
    import ray

    class Busy:
        def step(self, actions: bytes) -> bytes:
            start = time.thread_time()
            while time.thread_time() - start < BUSY_SECONDS:
                pass
            return bytes(30_000)

    actors = [ray.remote(Busy).options(num_cpus=1, enable_task_events=False).remote() for _ in range(2)]
    both = Stepper(lambda: len(ray.get([actor.step.remote(bytes(1000)) for actor in actors])), lambda: None)
    busy = np.median([both.measure(1.0) for _ in range(7)]) * BUSY_SECONDS / 2
    print(f"\nBare Ray actors that work {BUSY_SECONDS * 1e3:g} ms a call are busy {busy:.0%} of the time")
    for actor in actors:
        ray.kill(actor)


def napping() -> None:
    shapes = {f"{count} actors": partial(stepping, "ray", 64, count, wrappers=[Napping]) for count in (2, 4, 8, 16)}
    rates = race(shapes, 5, 2.0)
    report("64 envs that sleep 20 ms a step", rates, "2 actors")
    print(
        "  of the limit:",
        *(f"{np.median(own) * NAP_SECONDS / int(name.split()[0]):.1%}" for name, own in rates.items()),
    )


def calls() -> None:
    """An env that costs next to nothing shows what a call does."""
    shapes = {
        f"{backend}, {workers} of {count}": partial(stepping, backend, workers * count, workers)
        for workers, count in ((2, 1), (2, 32), (2, 512))
        for backend in ("subproc", "ray")
    }
    report("CartPole: workers, of so many envs each", race(shapes, 7, 0.7))
    print("\nFor each actor and step")
    for name, make in LOADS.items():
        with make(backend="ray", num_workers=1) as envs:
            envs.reset(seed=0)
            (handle,) = envs._pool.handles
            actions = np.zeros_like(envs.action_space.sample())
            start, own = time.process_time(), 300
            for _ in range(own):
                envs.step(actions)
            busy = time.process_time() - start
            out = envs._pool.transport.encode(handle.command)
            back = handle.worker.last_call.value
        print(f"  {name}: {len(out):,} bytes out, {len(back):,} back, {busy / own * 1e3:.2f} ms of the caller's core")


def ranks() -> None:
    program = (
        "import json, os, parenv, parenv.agents as a; from parenv.envs import drive;"
        "agent = a.PPO(drive.make(num_worlds=32, num_workers=1), seed=0); agent.learn(steps=1);"
        "done = agent.learn(minutes=0.25); os.environ['RANK'] == '0' and print(json.dumps(done.steps / done.seconds))"
    )
    rates: dict[str, list[float]] = {"one rank": [], "two ranks": []}
    for _ in range(2):
        for count, own in enumerate(rates.values(), 1):
            with torchrun(count, "-c", program, stdout=subprocess.PIPE) as process:
                own.append(json.loads(process.communicate()[0]))
    report("PPO in the driving simulator, with 32 worlds and one thread for each rank", rates, "one rank")


def main() -> None:
    on_ray = {
        "driving": driving,
        "training": training,
        "caller": caller,
        "bare": bare_calls,
        "napping": napping,
        "calls": calls,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*on_ray, "ranks"], default=[*on_ray, "ranks"])
    chosen = parser.parse_args().only
    print(hardware())
    if parts := [part for name, part in on_ray.items() if name in chosen]:
        cluster = TwoNodes()
        try:
            for part in parts:
                part()
        finally:
            cluster.close()
    if "ranks" in chosen:
        ranks()


if __name__ == "__main__":
    main()
