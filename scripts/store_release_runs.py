"""Train tiny runs with a release's own code, and archive them for tests/compat to load and resume.

Run it from the repository's root: `python -m scripts.store_release_runs CHECKOUT VERSION`. Each folder in the archive
holds the `run`, what its policy gave for some observations (`outputs.npz`), and the policy and step count that the
release reached when it resumed the run (`resumed`).
"""

import argparse
import ast
import contextlib
import json
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from scripts.snapshot_release import SNAPSHOT, run_program, use_checkout

COMMON = "--seed 3 --window 2 --display none --learning-rate 0.02 --gamma 0.9"
PPO = "--hidden 4 --rollout-steps 16 --minibatch-size 32"
C51 = (
    "--agent c51 --hidden 6 --atoms 5 --batch-size 16 --train-every 16 --learning-starts 64 --target-every 5 "
    "--replay-size 256 --greedy-envs 0 --save-replay"
)
COMMANDS = {
    "ppo-2048": f"parenv train 2048 {COMMON} {PPO} --net mlp --num-envs 4 --steps 320",
    "ppo-drive": (
        f"parenv train drive {COMMON} {PPO} --env-arg map=intersection --env-arg num_agents=4 --num-envs 1 --steps 320"
    ),
    "ppo-flappy-example": "examples/train_flappy.py --agent ppo --gap 120 --num-envs 2 --steps 256 --eval-games 1",
    "c51-flappy-prioritized": f"parenv train flappy {COMMON} {C51} --prioritized --n-step 3 --num-envs 4 --steps 400",
    "c51-2048-graphs": f"parenv train 2048 {COMMON} {C51} --graphs --v-max 50 --num-envs 4 --steps 400",
    "gail-cartpole": (
        f"parenv train CartPole-v1 {COMMON} --agent gail {PPO} --discriminator-hidden 4 --discriminator-batch-size 16 "
        "--demos demos.safetensors --clone-updates 5 --backend serial --num-envs 4 --steps 320"
    ),
}
ENV_IDS = {"2048": "parenv/2048-v0", "flappy": "parenv/FlappyBird-v0", "drive": "parenv/Drive-v0"}
PYTHON_JOB = {"env": "CartPole-v1", "num_envs": 4, "backend": "serial", "env_args": [], "train_args": []}
"""Describes the envs of the run that is started from Python, whose settings.json has no job."""
FURTHER_STEPS = 60
"""A resumed run goes on for at least this many steps, which is a single update of PPO."""


def read_settings(run: Path) -> dict[str, Any]:
    """Return the contents of the run's settings.json."""
    return json.loads((run / "settings.json").read_text("utf-8"))


def read_metrics(run: Path) -> list[dict[str, float]]:
    """Return the records in the run's metrics.jsonl."""
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text("utf-8").splitlines()]


def make_envs(job: dict[str, Any]) -> Any:
    """Make the training envs that a job in settings.json describes."""
    from parenv import make_vec

    pairs = (pair.split("=", 1) for pair in job["env_args"] + job["train_args"])
    arguments = {key: ast.literal_eval(value) for key, value in pairs}
    return make_vec(ENV_IDS.get(job["env"], job["env"]), job["num_envs"], job["backend"], **arguments)


@contextlib.contextmanager
def reopened(run: Path, **changes: Any) -> Iterator[Any]:
    """Reopen a run from Python, with a new agent that has the run's settings."""
    from parenv import agents

    settings = read_settings(run)
    algorithm = getattr(agents, settings["agent"].upper())
    demonstrations = [run / "demonstrations.safetensors"] if settings["agent"] == "gail" else []
    with make_envs(settings["job"] or PYTHON_JOB) as envs:
        agent = algorithm(envs, *demonstrations, agents.load(run).config, seed=3, device="cpu")
        yield agents.Run.reopen(agent, run, **changes)


def resume(run: Path) -> None:
    """Train a run a little further: with `Run.reopen` if Python started it, and otherwise with the command."""
    steps = read_metrics(run)[-1]["steps"] + FURTHER_STEPS
    if read_settings(run)["job"] is None:
        with reopened(run, steps=steps) as training:
            training.train()
    else:
        run_program(f"parenv train --resume {run} --steps {steps}")


def _train_from_python(run: Path) -> None:
    from parenv.agents import PPO, PPOConfig, Run, RunConfig, record

    config = PPOConfig(hidden=(4,), rollout_steps=16, minibatch_size=32, learning_rate=0.02, gamma=0.9)
    with make_envs(PYTHON_JOB) as envs:
        agent = PPO(envs, config, seed=3, device="cpu")
        Run(agent, RunConfig(steps=320, window=2, display="none"), run).train()
        record(agent, envs, episodes=4).save("demos.safetensors")


def _policy_outputs(run: Path) -> dict[str, np.ndarray]:
    from parenv.agents import load

    settings = read_settings(run)
    observations = []
    masks = []
    with make_envs(settings["job"] or PYTHON_JOB) as envs:
        envs.reset(seed=0)
        envs.action_space.seed(0)
        for _ in range(64):
            obs, _, _, _, info = envs.step(envs.action_space.sample())
            observations.append(obs.copy())
            masks.append(info.get("action_mask"))
    inputs = {"obs": np.concatenate(observations[::4])}
    if masks[0] is not None:
        inputs["action_mask"] = np.concatenate(masks[::4])
    elif inputs["obs"].shape[1] < 16:  # A barely trained policy needs unusual observations to vary its action.
        noise = np.random.default_rng(0).normal(size=inputs["obs"].shape) * 3 * inputs["obs"].std(axis=0)
        inputs["obs"] += noise.astype(np.float32)
    policy = load(run)
    outputs = {"actions": policy.act(**inputs)}
    if len(np.unique(outputs["actions"], axis=0)) < 2:
        raise SystemExit(f"error: {run} always takes the same action, which would prove little; change its settings")
    if settings["agent"] == "c51":
        outputs["probs"] = policy.return_distributions(inputs["obs"])[1]
    return inputs | outputs


def _store_expectations(folder: Path) -> None:
    np.savez(folder / "outputs.npz", **_policy_outputs(folder / "run"))
    for picture in [*folder.glob("run/*.png"), *folder.glob("run/*.gif")]:
        picture.unlink()
    copy = shutil.copytree(folder / "run", Path(f"{folder.name}-resumed"))
    resume(copy)
    (folder / "resumed").mkdir()
    for name in ("policy.safetensors", "metrics.jsonl"):
        shutil.copy(copy / name, folder / "resumed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of the release")
    parser.add_argument("version", help="the release's version, which names the archive")
    args = parser.parse_args()
    checkout = args.checkout.resolve()
    use_checkout(checkout)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        _train_from_python(Path("ppo-cartpole-python/run"))
        for name, command in COMMANDS.items():
            run_program(f"{command} --out {name}/run", checkout)
        with tarfile.open(SNAPSHOT / f"runs-{args.version}.tar.xz", "w:xz") as archive:
            for name in ("ppo-cartpole-python", *COMMANDS):
                _store_expectations(Path(name))
                archive.add(name)


if __name__ == "__main__":
    main()
