"""A process's memory over 200 MetaDrive episodes of 20 steps, each on a new seed."""

import argparse
import gc

import psutil

from benchmarks.drivers import careless_driver
from parenv.envs.metadrive import parallel_env


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("maps", nargs="*", default=["roundabout", "procedural"])
    for map in parser.parse_args().maps:
        env = parallel_env(map)
        drive, marks = careless_driver(env, 0), []
        for episode in range(1, 201):
            observations = env.reset(seed=episode)[0]
            for _ in range(20):
                observations = env.step(drive(observations))[0] if env.agents else observations
            if episode in (10, 50, 100, 150, 200):
                gc.collect()
                marks.append(f"{psutil.Process().memory_info().rss / 1e6:.0f} MB after {episode}")
        env.close()
        print(f"{map}: {', '.join(marks)}", flush=True)


if __name__ == "__main__":
    main()
