"""Each agent beats random play on each bundled env, in a short run with the settings that the command would use."""

from functools import cache
from types import SimpleNamespace

import pytest

import parenv
from benchmarks.drivers import follow_road
from parenv.agents import Job, RandomPlayer, evaluate, record

GAMES = {
    # The env's arguments, the info that scores an episode, and the margin by which an agent must beat random play.
    "2048": ({}, "score", 1000),
    "flappy": ({"max_pipes": 10}, "score", 1),
    "drive": ({"num_agents": 8, "horizon": 150}, "route_completion", 0.1),
}


def trained(job, steps):
    with parenv.make_vec(job.target, job.num_envs, **job.training_args) as envs:
        demos = [demonstrations(job.env)] if job.agent == "gail" else []
        agent = job.algorithm(envs, *demos, job.config(envs), seed=0, device="cpu")
        if demos:
            agent.clone(300)
        agent.learn(steps=steps)
    return agent.policy


@cache
def demonstrations(env):
    job = Job(env=env, env_args=GAMES[env][0])
    if env == "drive":
        teacher = SimpleNamespace(act=lambda obs, action_mask=None: follow_road(obs, 2, 9, 0.3).clip(-1, 1))
    else:
        teacher = trained(job.with_preset(), 800_000)
    with parenv.make_vec(job.target, 20, **job.env_args) as envs:
        return record(teacher, envs, 100 if env == "2048" else 20)


@pytest.mark.parametrize(
    ("env", "agent", "changes", "steps"),
    [
        ("2048", "ppo", {}, 400_000),
        ("2048", "c51", {}, 150_000),
        ("2048", "c51", {"net": "afterstates"}, 100_000),
        ("2048", "gail", {}, 200_000),
        ("flappy", "ppo", {}, 400_000),
        ("flappy", "c51", {}, 500_000),
        ("flappy", "gail", {}, 1_000_000),
        ("drive", "ppo", {}, 400_000),
        ("drive", "c51", {}, 150_000),
        ("drive", "gail", {}, 100_000),
    ],
    ids=str,
)
def test_an_agent_beats_random_play(env, agent, changes, steps):
    env_args, score, margin = GAMES[env]
    job = Job(env=env, agent=agent, env_args=env_args, changes=changes).with_preset()
    policy = trained(job, steps)
    with parenv.make_vec(job.target, 32, **job.env_args) as envs:
        ours, random = (evaluate(player, envs, 32).infos[score].mean() for player in (policy, RandomPlayer(envs, 0)))
    assert ours > random + margin
