"""Policy mappings, frozen policies, the pool of past checkpoints, and matches."""

import json
from copy import deepcopy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from mpe2 import simple_tag_v4
from pettingzoo import ParallelEnv
from pettingzoo.classic import tictactoe_v3

import parenv
from parenv.agents import C51, PPO, PPOConfig, RandomPlayer, Run, RunConfig, evaluate, head_to_head, load
from tests.agents.memory_games import ComingAndGoing, TakingTurns
from tests.agents.test_spaces import QUICK_C51

QUICK = {"rollout_steps": 8, "learning_rate": 1e-2, "hidden": (16,)}


def colour(agent):
    return agent.partition("_")[0]


class Bids(ParallelEnv):
    """All agents see the same, and bid once. The infos give back each agent's bid.

    Red earns 1 for bidding 0, and blue for bidding 2. In a `contest`, each earns its bid less the mean bid.
    """

    metadata = {"name": "bids_v0"}  # noqa: RUF012
    render_mode = None

    def __init__(self, contest=False, agents=("red_0", "blue_0", "red_1")):
        self.contest, self.possible_agents = contest, list(agents)

    def observation_space(self, agent):
        return spaces.Discrete(1)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.agents, mean = [], np.mean(list(actions.values()))
        wanted = {"red": 0, "blue": 2}
        rewards = {
            key: bid - mean if self.contest else float(bid == wanted[colour(key)]) for key, bid in actions.items()
        }
        infos = {agent: {"bid": int(bid)} for agent, bid in actions.items()}
        return dict.fromkeys(actions, 0), rewards, dict.fromkeys(actions, True), dict.fromkeys(actions, False), infos


def contest(num_envs=8):
    return parenv.make_vec(Bids, num_envs, "serial", contest=True, agents=("red_0", "blue_0"))


def set_bid(policy, bid):
    for model in policy.by_group().values():
        model.actor.weight.data.zero_()
        model.actor.bias.data.copy_(50.0 * (torch.arange(3) == bid))
    return policy


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        (PPO, PPOConfig(**QUICK)),
        (PPO, PPOConfig(**QUICK, first_ready=True, rnn="gru")),
        (C51, QUICK_C51),
    ],
)
def test_agents_with_the_same_spaces_learn_their_own_policies_and_load_without_the_function(kind, config, tmp_path):
    with parenv.make_vec(Bids, 8, "thread", num_workers=2) as envs:
        agent = kind(envs, config, seed=0, policy_mapping=colour)
        assert agent.learn(steps=3000).returns.keys() == {"red", "blue"}
        agent.policy.save(tmp_path)
        policy = load(tmp_path)
        result = evaluate(policy, envs, 8)
    assert {name: own.tolist() for name, own in result.by_policy.items()} == {"red": [1] * 16, "blue": [1] * 8}
    assert policy.decide(np.zeros(6, int)).actions.tolist() == [0, 2, 0] * 2
    assert policy.part("blue").decide(np.zeros(5, int)).actions.tolist() == [2] * 5
    with pytest.raises(ValueError, match="whole worlds of 3 rows"):
        policy.decide(np.zeros(5, int))


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (ComingAndGoing, {"policy_mapping": colour}, "leave out max_agents"),
        (simple_tag_v4.parallel_env, {"policy_mapping": lambda _: "all"}, "different spaces"),
        (Bids, {"policy_mapping": {"red_0": "red"}}, "a function"),
        (Bids, {"policy_mapping": {"red_0": "red"}.get}, "gives blue_0 None"),
        (Bids, {"policy_mapping": colour, "frozen": {"bleu": None}}, "'blue'"),
        (Bids, {"policy_mapping": colour, "frozen": {"blue": print}}, "a trained Policy"),
        ("CartPole-v1", {"config": PPOConfig(pool_size=2)}, "at least two agents"),
    ],
)
def test_a_mistake_in_who_plays_whom_is_refused_before_training(env, options, message):
    with parenv.make_vec(env, 1, "serial") as envs, pytest.raises((ValueError, TypeError), match=message):
        PPO(envs, **options)


@pytest.mark.parametrize("first_ready", [False, True])
def test_a_frozen_policy_plays_its_own_rows_and_is_left_out_of_the_mean_return(first_ready):
    with parenv.make_vec(Bids, 4, "thread", num_workers=2) as envs:
        blue = set_bid(PPO(envs).policy, 1)
        config = PPOConfig(**QUICK, first_ready=first_ready)
        progress = PPO(envs, config, seed=0, policy_mapping=colour, frozen={"blue": blue}).learn(steps=2500)
        assert progress.returns["blue"] == 0
        assert progress.mean_return == progress.returns["red"] > 0.9
        winning = PPO(envs, config, seed=0, policy_mapping=colour, frozen={"blue": set_bid(blue, 2)})
        assert winning.learn(steps=200).returns["blue"] == 1


@pytest.mark.parametrize("kind", [PPO, C51])
def test_frozen_prey_from_another_run_keep_their_weights_and_normalisers_through_a_resume(kind, tmp_path):
    with parenv.make_vec(simple_tag_v4.parallel_env, 2, "serial", max_cycles=5) as envs:
        first = kind(envs, kind.config_class(**{"learning_starts": 10} if kind is C51 else {}), seed=0)
        first.learn(steps=300)
        first.policy.save(tmp_path / "first")
        prey = deepcopy(first.policy.by_group()["agent"].state_dict())
        assert prey["encoder.parts.0.moments.count"] > 0

        def predators():
            return PPO(envs, PPOConfig(**QUICK), seed=1, frozen={"agent": tmp_path / "first"})

        Run(predators(), RunConfig(steps=200, display="none"), tmp_path / "second").train()
        Run.reopen(predators(), tmp_path / "second", steps=400).train()
        saved = load(tmp_path / "second")
        torch.testing.assert_close(saved.frozen["agent"].models[0].state_dict(), prey, rtol=0, atol=0)
        assert evaluate(saved, envs, 2).by_policy.keys() == {"adversary", "agent"}
        with pytest.raises(ValueError, match=r"\['agent'\] frozen"):
            Run.reopen(PPO(envs, PPOConfig(**QUICK)), tmp_path / "second")
    record = json.loads((tmp_path / "second" / "metrics.jsonl").read_text().splitlines()[-1])
    assert {"return/adversary", "return/agent"} <= record.keys()


def test_a_frozen_recurrent_policy_remembers():
    with parenv.make_vec(TakingTurns, 32, "serial") as envs:
        config = PPOConfig(hidden=(32,), rnn="gru", rnn_size=24, rollout_steps=16, learning_rate=1e-2, gamma=0.8)
        (teacher := PPO(envs, config, seed=0)).learn(steps=15_000)
        agent = PPO(envs, PPOConfig(**QUICK), seed=0, policy_mapping=colour, frozen={"red": teacher})
        returns = agent.learn(steps=3000).returns
    assert returns["red"] > 0.9 > 0.7 > returns["blue"]


@pytest.mark.parametrize("first_ready", [False, True])
def test_the_pool_plays_its_share_of_games_on_either_side_and_is_not_learned_from(first_ready, tmp_path):
    episodes = []
    with parenv.make_vec(Bids, 16, "thread", num_workers=2, contest=True, agents=("red_0", "blue_0")) as envs:
        settings = {"pool_size": 1, "pool_every": 10**9, "pool_fraction": 0.75, "first_ready": first_ready}
        agent = PPO(envs, PPOConfig(**QUICK | {"learning_rate": 0.0}, **settings), seed=0)
        set_bid(agent.policy, 0)
        agent.pool.refresh()
        set_bid(agent.policy, 2)
        Run(agent, RunConfig(steps=2000, display="none"), tmp_path, on_episode=episodes.append).train()
        agent.learn(steps=1)  # The run's last match has reset the buffer.
    (buffer,) = agent.buffers.values()
    assert (
        set(buffer.action[buffer.entry[buffer.valid]].flatten().tolist())
        == {each.info["bid"] for each in episodes}
        == {2}
    )
    won = np.bincount([each.row % 2 for each in episodes if each.total_reward == 1])
    even_games = sum(each.total_reward == 0 for each in episodes) / 2
    assert won / (won.sum() + even_games) == pytest.approx([0.375, 0.375], abs=0.05)


def test_the_pool_fills_to_its_size_and_comes_back_from_a_checkpoint(tmp_path):
    with parenv.make_vec(tictactoe_v3.env, 4, "serial") as envs:
        config = PPOConfig(**QUICK, pool_size=3, pool_every=60, rnn="lstm", rnn_size=4, eval_every=300)
        agent, resumed = (PPO(envs, config, seed=0) for _ in range(2))
        Run(agent, RunConfig(steps=600, display="none"), tmp_path).train()
        Run.reopen(resumed, tmp_path)
    weights = [[policy.state_dict() for policy in each.pool.policies] for each in (agent, resumed)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert len({float(each["models.0.actor.bias"][0]) for each in weights[0]}) == 3


def test_a_match_plays_each_side_equally_and_counts_the_results():
    with contest(3) as envs:
        high, low = (set_bid(PPO(envs).policy, bid) for bid in (2, 1))
        match = head_to_head(high, low, envs, 10)
        assert (match.wins, match.draws, match.losses, match.margin) == (10, 0, 0, 1.0)
        assert np.bincount(match.teams).tolist() == [5, 5]
        assert head_to_head(low, low, envs, 4).draws == 4
    with parenv.make_vec(Bids, 2, "serial") as envs:
        match = head_to_head(high, set_bid(low, 0), envs, 4, teams=colour)
    assert match.returns.tolist() == match.opponent_returns.tolist() == [1, 1, 0, 0]  # It plays blue first.


def test_agents_whose_ids_differ_only_in_a_number_are_a_team():
    with parenv.make_vec(Bids, 2, "serial", contest=True, agents=("red_0", "red_1", "blue_0")) as envs:
        high, low = (set_bid(PPO(envs).policy, bid) for bid in (2, 0))
        assert head_to_head(high, low, envs, 2).returns == pytest.approx([4 / 3, 2 / 3])


def test_random_players_of_tic_tac_toe_win_as_often_as_is_known():
    with parenv.make_vec(tictactoe_v3.env, 16, "serial") as envs:
        match = head_to_head(RandomPlayer(envs, 0), RandomPlayer(envs, 1), envs, 1200)
    assert len(match.returns) == 1200
    wins = [(match.returns[match.teams == team] == 1).mean() for team in (0, 1)]
    assert wins == pytest.approx([737 / 1260, 121 / 420], abs=0.06)


@pytest.mark.parametrize("has_eval_envs", [False, True])
def test_a_zero_sum_runs_best_checkpoint_is_the_one_that_beats_the_others(has_eval_envs, tmp_path):
    def play_better_and_then_worse(progress):
        set_bid(agent.policy, 0 if progress.steps < 1000 else 2 if 2000 < progress.steps < 3000 else 1)

    with contest() as envs, contest() as others:
        config = PPOConfig(**QUICK | {"learning_rate": 0.0}, eval_every=400)
        agent = PPO(envs, config, seed=0, eval_envs=others if has_eval_envs else None)
        settings = RunConfig(steps=20_000, patience=1500, display="none")
        run = Run(agent, settings, tmp_path, on_update=play_better_and_then_worse)
        progress = run.train()
        assert (run.status, run.measure) == ("plateaued", "rating")
        assert 3500 < progress.steps < 4500
        assert progress.rating == 1
        Run.reopen(PPO(envs, config, seed=0), tmp_path, steps=6000, patience=None).train()
    assert load(tmp_path / "best.safetensors").act(np.zeros(1, int)) == 2
    assert load(tmp_path).act(np.zeros(1, int)) == 1


@pytest.mark.parametrize("pool_size", [0, 2])
def test_a_game_that_is_not_zero_sum_is_judged_by_its_returns(pool_size, tmp_path):
    with parenv.make_vec(Bids, 8, "serial") as envs:
        run = Run(
            PPO(envs, PPOConfig(**QUICK, pool_size=pool_size), seed=0), RunConfig(steps=1000, display="none"), tmp_path
        )
        assert (run.train().rating, run.measure) == (None, "mean_return")


def test_evaluations_pick_the_best_checkpoint_and_decide_when_to_stop(tmp_path):
    def peak_between_two_evaluations(progress):
        set_bid(agent.policy, 0 if 700 < progress.steps < 800 else 2 if 850 < progress.steps < 1500 else 1)

    with parenv.make_vec(Bids, 4, "serial") as envs, parenv.make_vec(Bids, 2, "serial") as others:
        agent = PPO(envs, PPOConfig(**QUICK | {"learning_rate": 0.0}, eval_every=400), seed=0, eval_envs=others)
        settings = RunConfig(steps=20_000, patience=1000, display="none")
        run = Run(agent, settings, tmp_path, on_update=peak_between_two_evaluations)
        assert run.train().steps // 400 == 5
    assert (run.status, run.measure) == ("plateaued", "evaluation")
    assert load(tmp_path / "best.safetensors").act(np.zeros(1, int)) == 0
