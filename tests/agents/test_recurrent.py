"""Recurrent PPO and GAIL. The reference is torch's own LSTM or GRU, run over one agent's episode at a time."""

from collections import defaultdict

import numpy as np
import pytest
import torch

import parenv
from parenv.agents import GAIL, PPO, GAILConfig, Player, PPOConfig, check_agent, evaluate, load, record
from tests.agents.memory_games import ASKED, CUES, PASS, TAG, TURN, Alone, ComingAndGoing, TakingTurns

SMALL = {"hidden": (32,), "rnn_size": 24, "rollout_steps": 16, "share_trunk": True}
LEARNING = SMALL | {"learning_rate": 1e-2, "gamma": 0.8}
GAMES = pytest.mark.parametrize("game", [Alone, TakingTurns, ComingAndGoing])


class Episodes:
    """This gathers each agent's observations by the tag and the turn in them, and so without the rows' flags."""

    def __init__(self, model):
        self.model = model
        self.seen = defaultdict(dict)

    def add(self, obs):
        self.seen[float(obs[TAG])][int(obs[TURN])] = torch.as_tensor(obs).clone()

    @torch.no_grad()
    def run(self, obs, turns):
        """Return the actor's state after the first `turns` observations of the agent that observes `obs`."""
        if not turns:
            return torch.zeros(self.model.memory.state_size), None
        episode = torch.stack([self.seen[float(obs[TAG])][turn] for turn in range(turns)])
        features = self.model.trunk(self.model.encoder([episode]))
        hidden, state = self.model.memory.rnn(features)
        state = torch.cat(state, dim=1) if isinstance(state, tuple) else state
        return state[0], torch.cat([features[-1], hidden[-1]])


def unchanging(rnn, **more):
    return PPOConfig(**SMALL | {"rnn": rnn, "learning_rate": 0.0, "normalize_observations": False} | more)


@GAMES
@pytest.mark.parametrize(("rnn", "first_ready"), [("lstm", False), ("gru", False), ("lstm", True)])
def test_each_agents_states_in_training_are_those_of_a_plain_loop_over_its_episode(game, rnn, first_ready):
    with parenv.make_vec(game, 4, "thread", num_workers=2) as envs:
        agent = PPO(envs, unchanging(rnn, rollout_steps=5, first_ready=first_ready), seed=0)
        (buffer,) = agent.buffers.values()
        episodes, compared, truncations = Episodes(buffer.model), 0, 0
        for _ in agent.train(steps=300):
            for step, row in (buffer.active | buffer.truncated).nonzero().tolist():
                episodes.add(obs := buffer.obs[0][entry := buffer.entry[step, row]])
                torch.testing.assert_close(buffer.state[entry], episodes.run(obs, int(obs[TURN]))[0])
                value = buffer.model.critic(episodes.run(obs, int(obs[TURN]) + 1)[1])
                torch.testing.assert_close(buffer.value[step, row], value[0])
                compared += 1
                truncations += int(buffer.truncated[step, row])
    assert compared > 300
    assert truncations or game is Alone


@GAMES
@pytest.mark.parametrize(("rnn", "share_trunk", "length"), [("lstm", False, 32), ("gru", True, 2)])
def test_minibatches_of_sequences_give_the_values_and_probabilities_of_the_rollout(game, rnn, share_trunk, length):
    batches = []

    class Watching(PPO):
        def loss(self, model, batch):
            log_prob, _, value = model.evaluate_actions(batch.obs, batch.mask, batch.action)
            torch.testing.assert_close((log_prob, value), (batch.log_prob, batch.value))
            batches.append(batch)
            return super().loss(model, batch)

    with parenv.make_vec(game, 4, "serial") as envs:
        config = unchanging(rnn, share_trunk=share_trunk, sequence_length=length, minibatch_size=20)
        Watching(envs, config, seed=0).learn(steps=400)
    lengths = []
    for batch in batches:
        obs, _, starts = batch.obs
        follows = ~starts[1:]
        assert (obs[1:, TAG] == obs[:-1, TAG])[follows].all()
        assert (obs[1:, TURN] == obs[:-1, TURN] + 1)[follows].all()
        lengths += (starts.cumsum(0) - 1).bincount().tolist()
    assert max(lengths) == min(length, 5)


@GAMES
@pytest.mark.parametrize("first_ready", [False, True])
def test_a_players_states_are_those_of_a_plain_loop(game, first_ready):
    with parenv.make_vec(game, 4, "thread", num_workers=2) as envs:
        policy = PPO(envs, unchanging("lstm"), seed=0).policy
        ((name, model),) = policy.by_group().items()
        player, episodes, compared = Player(policy, envs, deterministic=False, seed=0), Episodes(model), 0
        obs, info = envs.reset(seed=0)
        decision, rows = player.reset(obs, info), np.arange(envs.num_envs)
        for _ in range(60):
            for index in np.flatnonzero(envs.active[rows]):
                episodes.add(obs[index])
                state, features = episodes.run(obs[index], int(obs[index, TURN]) + 1)
                torch.testing.assert_close(player.state[name][rows[index]], state)
                assert decision.values[index] == pytest.approx(model.critic(features).item(), abs=1e-5)
                compared += 1
            envs.send(decision.actions, rows)
            result = envs.recv() if first_ready else envs.step_wait()
            obs, rows = result[0], result[4].get("rows", rows)
            decision = player.step(*result)
    assert compared > 50


@pytest.mark.parametrize(("game", "rnn"), [(TakingTurns, "lstm"), (ComingAndGoing, "gru")])
def test_memory_solves_a_game_that_an_mlp_cannot(game, rnn, tmp_path):
    with parenv.make_vec(game, 32, "serial") as envs:
        scores = {}
        for kind in (None, rnn):
            agent = PPO(envs, PPOConfig(**LEARNING, rnn=kind), seed=0)
            agent.learn(steps=20_000)
            agent.policy.save(tmp_path / str(kind))
            scores[kind] = evaluate(load(tmp_path / str(kind)), envs, 100).mean
    assert scores[None] < 0.65
    assert scores[rnn] > 0.97


class Remembering:
    """This expert keeps each agent's cue by its tag."""

    def __init__(self):
        self.cues = {}

    def act(self, obs, action_mask=None):
        self.cues |= {row[TAG]: row[:CUES].argmax() for row in obs if row[:CUES].any()}
        return np.array([self.cues.get(row[TAG], PASS) if row[ASKED] else PASS for row in obs])


@pytest.mark.parametrize("length", [32, 3])
def test_recurrent_gail_clones_an_expert_that_remembers_and_is_recorded_with_its_memory(length):
    with parenv.make_vec(TakingTurns, 8, "serial") as envs:
        config = GAILConfig(**SMALL, rnn="gru", sequence_length=length, learning_rate=1e-4)
        agent = GAIL(envs, record(Remembering(), envs, 100), config, seed=0)
        agent.clone(300)
        assert "discriminator" in agent.learn(steps=500).losses
        (recorded,) = record(agent, envs, 50).groups.values()
    assert recorded.returns.mean() > 0.95


def test_a_recurrent_run_repeats_loads_and_resumes_within_its_episodes():
    config = PPOConfig(**SMALL, rnn="lstm", epochs=1)
    check_agent(lambda envs, **options: PPO(envs, config, **options), steps=1500)


def test_a_central_critic_has_a_memory_of_its_own_and_is_not_needed_for_playing():
    from mpe2 import simple_spread_v4

    with parenv.make_vec(simple_spread_v4.parallel_env, 2, "serial", max_cycles=5) as envs:
        agent = PPO(envs, PPOConfig(rnn="gru", rnn_size=8, central_critic=True, rollout_steps=8), seed=0)
        (model,) = agent.policy.by_group().values()
        before = model.critic_memory.rnn.weight_hh_l0.clone()
        agent.learn(steps=100)
        assert not torch.equal(model.critic_memory.rnn.weight_hh_l0, before)
        assert len(evaluate(agent, envs, 2).returns) == 6
        assert np.isnan(Player(agent, envs).reset(*envs.reset(seed=0)).values).all()


def test_what_a_recurrent_policy_cannot_do_is_refused_with_what_to_use():
    with pytest.raises(ValueError, match="leave graphs off"):
        PPOConfig(rnn="lstm", graphs=True)
    with pytest.raises(ValueError, match="use net='mlp'"):
        PPOConfig(rnn="lstm", net="afterstates")
    with parenv.make_vec(Alone, 2, "serial") as envs:
        policy, obs = PPO(envs, PPOConfig(rnn="gru")).policy, envs.reset(seed=0)[0]
    with pytest.raises(TypeError, match=r"Player\(policy, envs\)"):
        policy.act(obs)
    with pytest.raises(ValueError, match=r"shape \(1, 128\), not \(2, 128\)"):
        policy.decide(obs[:1], state=policy.decide(obs).state)


def test_an_envs_own_info_named_rows_does_not_move_a_players_states():
    class Counting(Alone):
        def step(self, action):
            *result, info = super().step(action)
            return *result, info | {"rows": 1}

    states = []
    for game in (Alone, Counting):
        with parenv.make_vec(game, 3, "serial") as envs:
            player = Player(PPO(envs, unchanging("gru"), seed=0), envs)
            player.step(*envs.step(player.reset(*envs.reset(seed=0)).actions))
            states.append(player.state)
    torch.testing.assert_close(*states)
