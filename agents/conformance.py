"""A conformance check for authors of algorithms."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from parenv.agents.agent import Agent
from parenv.agents.evaluation import evaluate
from parenv.agents.policy import load
from parenv.agents.progress import Progress
from parenv.agents.runs.config import RunConfig
from parenv.agents.runs.run import Run
from parenv.make import make_vec

GAMES = partial(make_vec, "parenv/2048-v0", 16)


def check_agent(
    make_agent: Callable[..., Agent], make_envs: Callable[[], VectorEnv] = GAMES, steps: int = 5000
) -> None:
    """Train an algorithm briefly, and raise `AssertionError` at the first way in which it breaks `Agent`'s contract.

    It checks that training changes the weights, that a seed repeats a run, that the saved policy gives the same legal
    actions, and that a resumed run goes on as the run itself would have.

    Args:
        make_agent: The algorithm's class, or a function that is called as `make_agent(envs, seed=..., device="cpu")`.
        make_envs: A function that makes a vector env that suits it. The default has discrete actions, with masks.
        steps: The length of each run, which must be enough for several updates.
    """
    config = RunConfig(steps=steps, save_replay=True, display="none")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def new_agent() -> Agent:
            stack.callback((envs := make_envs()).close)
            return make_agent(envs, seed=0, device="cpu")

        agent, twin = new_agent(), new_agent()
        first_weights = [each.clone() for each in agent.policy.parameters()]
        Run(agent, config, folder / "whole").train()
        with _requiring("training must change the policy's weights; train the models of self.policy, for enough steps"):
            assert not all(map(torch.equal, first_weights, agent.policy.parameters()))
        twin.learn(steps=steps)
        with _requiring("a seed must repeat a run; draw random numbers from self.generator"):
            _assert_same_weights(agent, twin)

        with _requiring("the saved policy must act as the agent does; keep all that acting needs in the model"):
            obs, info = agent.envs.reset(seed=0)
            mask: Any = info.get("action_mask")
            saved = load(folder / "whole", network=agent._network)
            if saved.is_recurrent:
                actions, own = (each.decide(obs, mask).actions for each in (saved, agent.policy))
            else:
                actions, own = saved.act(obs, mask), agent.act(obs, mask)
            np.testing.assert_equal(actions, own)
        with _requiring("the model's greedy actions must be in the action space, and legal"):
            assert agent.envs.action_space.contains(actions)
            assert np.ndim(mask) != 2 or np.ndim(actions) != 1 or mask[np.arange(len(mask)), actions][mask.any(1)].all()
        evaluate(agent, agent.envs, episodes=1, max_steps=100)

        def stop_halfway(progress: Progress) -> None:
            if progress.fraction_done >= 0.5 and not (folder / "copy").exists():
                run.stop()

        run = Run(new_agent(), config, folder / "halves", on_update=stop_halfway)
        with _requiring("a run must have several updates; give check_agent more steps"):
            assert run.train().fraction_done < 1
        shutil.copytree(folder / "halves", folder / "copy")
        resumed = Run.reopen(new_agent(), folder / "copy")
        resumed.train()
        run.train()
        with _requiring("a resumed run must go on exactly; put all its state in training_state or replay_state"):
            _assert_same_weights(resumed.agent, run.agent)


def _assert_same_weights(one: Agent, other: Agent) -> None:
    torch.testing.assert_close(one.policy.state_dict(), other.policy.state_dict(), rtol=0, atol=0)


@contextmanager
def _requiring(rule: str) -> Iterator[None]:
    try:
        yield
    except AssertionError as error:
        raise AssertionError(rule) from error
