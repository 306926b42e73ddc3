"""What each of two ranks runs for `test_distributed.py`. It keeps what it finds in the folder that it is given."""

import os
import signal
import sys
import threading
from functools import partial
from pathlib import Path

import pytest
import torch

import parenv
from parenv.agents import C51, GAIL, PPO, PPOConfig, Run
from tests.agents.runs.small import quiet, small
from tests.toys import Counter

RANK, FOLDER = int(os.environ.get("RANK", 0)), Path(sys.argv[-1])
WHOLE_BATCH = {"rollout_steps": 16, "epochs": 1, "minibatch_size": 10**6, "hidden": (16,), "max_grad_norm": 1e9}
CASES = {
    "fused, discrete": ("CartPole-v1", None),
    "fused, continuous": ("Pendulum-v1", None),
    "autograd": ("CartPole-v1", lambda space: torch.nn.Linear(4, 8)),
}


def one_update(case, count, rollout=None):
    """Update once, on its own rollout or the given one. Adam's first moment is then a tenth of the gradient."""
    env, network = CASES[case]
    agent = PPO(parenv.make_vec(env, count, "serial"), PPOConfig(**WHOLE_BATCH), seed=0, network=network)
    ((group, buffer),) = agent.buffers.items()
    agent.choose_path()
    agent.reset(0)
    agent.collector.collect()
    if rollout:
        buffer.load_parts([[tensor.numpy() for tensor in part] for part in rollout])
    kept = [torch.tensor(array) for array in buffer.as_arrays()]
    agent.update_policy(group)
    grads = [10 * state["exp_avg"] for state in agent.optimizers[group].state.values()]
    return {"rollout": kept, "grads": grads, "policy": agent.policy.state_dict()}


def weights(agent):
    networks = [agent.policy, *(agent.discriminators.values() if isinstance(agent, GAIL) else ())]
    return [tensor.clone() for network in networks for tensor in network.state_dict().values()]


def learning():
    envs = parenv.make_vec("CartPole-v1", 8, "serial")
    return PPO(envs, seed=0).learn(steps=40_000).mean_return


def seeds():
    agent = PPO(parenv.SerialVecEnv([Counter] * (2 + RANK)), PPOConfig(rollout_steps=4), seed=10 * (1 + RANK))
    return agent.learn(steps=1).steps, agent.envs.np_random_seed


def imitation():
    agent = small("gail", seed=None)
    agent.clone(3)
    assert agent.policy.models[0].encoder.frozen
    agent.policy.models[0].encoder.frozen = not RANK  # This is as if rank 0 alone has loaded a clone
    agent.learn(steps=300)
    return weights(agent)


def lopsided():
    """Rank 1 has fewer samples than there are minibatches."""
    agent = small("ppo", count=1 if RANK else 16, settings={"minibatch_size": 2, "rollout_steps": 4})
    agent.learn(steps=100)
    return weights(agent)


def stopping():
    """Rank 1 alone asks for a pause, and then for the end."""
    agent, seen, episodes = small("ppo", "CartPole-v1", backend="serial"), [], []

    def ask(progress):
        seen.append(progress.steps)
        if RANK and len(seen) == 2:
            run.pause()
            threading.Timer(0.2, run.resume).start()
        if RANK and len(seen) == 5:
            run.stop()

    run = Run(agent, quiet(minutes=10), FOLDER / "stopped", on_update=ask, on_episode=episodes.append)
    run.train()
    with pytest.raises(FileExistsError, match="already holds a run"):
        Run(agent, quiet(minutes=10), FOLDER / "stopped")
    return run.status, seen, [(each.row, each.total_reward) for each in episodes], weights(agent)


def resuming():
    run = Run.reopen(agent := small("ppo"), FOLDER / "begun alone", steps=500)
    first = run.progress.steps
    return first, run.train().steps, weights(agent), agent.envs.reset()[0].tolist()


def refusals():
    make = partial(parenv.make_vec, "CartPole-v1", 2, "serial")
    with pytest.raises(ValueError, match="C51 cannot share"):
        C51(make())
    with pytest.raises(ValueError, match="leave graphs off"):
        PPO(make(), PPOConfig(graphs=True))
    with pytest.raises(ValueError, match="epochs is 1 on rank 0 and 2 on rank 1"):
        PPO(make(), PPOConfig(epochs=1 + RANK))
    return RANK and all(kind(make(), distributed=False).learn(steps=1).steps for kind in (C51, PPO))


def failing():
    def die(progress):
        if RANK and progress.steps > 200:
            os.kill(os.getpid(), signal.SIGKILL)

    def terminate(number, frame):
        """torchrun's SIGTERM is fatal until the run has failed. After that, it would race the printing of the error."""
        if run.status != "failed":
            os._exit(1)

    run = Run(small("ppo"), quiet(minutes=10), FOLDER / "failed", on_update=die)
    signal.signal(signal.SIGTERM, terminate)
    run.train()


if __name__ == "__main__":
    found = {case: one_update(case, 3 + 2 * RANK) for case in CASES}
    found |= {part.__name__: part() for part in (learning, seeds, imitation, lopsided, stopping, resuming, refusals)}
    torch.save(found, FOLDER / f"{RANK}.pt")
    torch.distributed.barrier()
    failing()
