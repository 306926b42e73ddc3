"""C51's projection, and short seeded runs in which it must learn."""

import os
import signal
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import parenv
from parenv.agents import C51, PPO, C51Config, PPOConfig, evaluate, load
from parenv.agents.c51.losses import mass_beyond, project
from tests.agents.cues import CUES, Cue
from tests.helpers import FORKED
from tests.toys import Counter, Village, returning
from tests.zoo import speaker_listener, tictactoe

QUICK = {"batch_size": 64, "learning_starts": 100, "target_every": 20, "learning_rate": 3e-3, "replay_size": 5000}
PLAIN = {"double": False, "dueling": False, "n_step": 1}


def quick(**changes):
    return C51Config(**QUICK | {"hidden": (32,)} | changes)


def slow_projection(masses, returns, support):
    """Each atom takes from each return in proportion to a triangle one spacing wide on either side."""
    spacing, result = support[1] - support[0], np.zeros(len(support))
    for mass, value in zip(masses, returns, strict=True):
        for index, atom in enumerate(support):
            result[index] += mass * max(0, 1 - abs(min(max(value, support[0]), support[-1]) - atom) / spacing)
    return result


@given(
    st.sampled_from([2, 5, 51]),
    st.one_of(st.floats(-30, 30), st.integers(-60, 60).map(lambda atoms: 0.4 * atoms)),  # Between atoms and on them.
    st.sampled_from([0.0, 0.5, 0.99, 1.0]),
    st.integers(0, 100),
)
def test_the_projection_equals_a_loop_over_atoms_and_keeps_all_the_mass(atoms, reward, discount, seed):
    support = torch.linspace(-10, 10, atoms)
    masses = torch.from_numpy(np.random.default_rng(seed).dirichlet(np.ones(atoms), 2)).float()
    returns = torch.tensor([[reward], [-reward]]) + discount * support
    projected = project(masses, returns, support)
    for row in range(2):
        expected = slow_projection(masses[row].tolist(), returns[row].tolist(), support.tolist())
        np.testing.assert_allclose(projected[row], expected, atol=1e-5)
    np.testing.assert_allclose(projected.sum(dim=1), 1, atol=1e-6)
    assert projected.min() >= 0


def test_mass_on_an_edge_is_not_beyond_it():
    masses, returns = torch.tensor([[0.1, 0.2, 0.3, 0.4]]), torch.tensor([[-0.5, 0.0, 3.0, 3.1]])
    assert mass_beyond(masses, returns, torch.arange(4.0)).tolist() == pytest.approx([0.1, 0.4])


class Chain(gymnasium.Env):
    """Three states. Action 0 pays 4 on a fair coin. Action 1 pays 1, but in the last state 8 one time in 8."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        draw, self.state = self.np_random.random(), self.state + 1
        reward = 4.0 * (draw < 0.5) if action == 0 else 1.0 if self.state < 3 else 8.0 * (draw < 1 / 8)
        return self.state, reward, self.state == 3, False, {}


@pytest.mark.parametrize("options", [PLAIN, {"n_step": 1, "prioritized": True}], ids=["plain", "with every option"])
def test_it_learns_a_chains_distribution_of_returns(options):
    config = quick(gamma=0.5, v_min=0, v_max=10, atoms=11, epsilon_end=1, batch_size=256, replay_size=40_000, **options)
    agent = C51(parenv.SerialVecEnv([Chain] * 32), config, seed=0, device="cpu")
    agent.learn(steps=30_000)
    support, learned = agent.policy.return_distributions(np.array([0, 2]))
    assert support.tolist() == list(range(11))
    # Greedy play tosses the coin each time, for 4a + 2b + c with three fair bits. The long shot is worth only 1.
    expected = np.zeros((2, 2, 11))
    expected[0, 0, :8], expected[0, 1, 1:5] = 1 / 8, 1 / 4
    expected[1, 0, [0, 4]], expected[1, 1, [0, 8]] = 1 / 2, (7 / 8, 1 / 8)
    np.testing.assert_allclose(learned, expected, atol=0.04)
    assert agent.act(np.arange(3)).tolist() == [0, 0, 0]


@pytest.mark.parametrize(("ending", "value"), [("terminated", 1), ("truncated", 2)])
def test_truncation_bootstraps_and_termination_does_not(ending, value):
    def end(env, result):
        return 0, 1.0, ending == "terminated", ending == "truncated", {}

    space = spaces.Discrete(1)
    envs = parenv.SerialVecEnv([partial(Counter, end, space=space)] * 16)
    agent = C51(envs, quick(gamma=0.5, v_min=0, v_max=10, train_every=8), seed=0)
    agent.learn(steps=2500)
    support, masses = agent.policy.return_distributions([0])
    np.testing.assert_allclose(masses @ support, value, atol=0.1)


class Locked(gymnasium.Env):
    """In the second state, action 1 would pay 5, but is legal one time in ten. The observation does not say when."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mask = None
        return 0, {"action_mask": np.ones(2, bool)}

    def step(self, action):
        if self.mask is None:
            self.mask = np.array([True, self.np_random.random() < 0.1])
            return 1, 0.0, False, False, {"action_mask": self.mask}
        assert self.mask[action]
        return 1, 5.0 * action, True, False, {}


@pytest.mark.parametrize("double", [False, True])
def test_masks_hold_in_acting_and_in_the_targets(double):
    config = quick(gamma=1, v_min=0, v_max=5, epsilon_end=0.5, n_step=1, double=double, train_every=16)
    agent = C51(parenv.SerialVecEnv([Locked] * 32), config, seed=0)
    agent.learn(steps=6000)
    support, masses = agent.policy.return_distributions(np.arange(2))
    np.testing.assert_allclose(masses @ support, [[0.5, 0.5], [0, 5]], atol=0.25)
    assert agent.act(np.ones(2, int), [[1, 1], [1, 0]]).tolist() == [1, 0]


def test_a_replay_that_exceeds_a_jobs_memory_limit_names_it(monkeypatch):
    envs = parenv.make_vec("CartPole-v1", 2, "serial")
    monkeypatch.setattr("parenv.cgroups.memory_limits", lambda: [(64 * 2**20, 60 * 2**20)])
    with pytest.raises(MemoryError, match=r"4\.0 MiB is free under the container's or job's memory limit of 64\.0 MiB"):
        C51(envs, C51Config(replay_size=10**6))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", ["discrete", "multi_discrete", "multi_binary", "dict", "image"])
def test_every_kind_of_space_learns_and_is_saved_whole(name, device, tmp_path):
    envs = parenv.SerialVecEnv([partial(Cue, *CUES[name][:4])] * 32)
    agent = C51(envs, quick(v_min=-1, v_max=1, batch_size=32, train_every=8, prioritized=True), seed=0, device=device)
    agent.learn(steps=1200)
    agent.policy.save(tmp_path)
    assert evaluate(load(tmp_path), envs, 64).mean == 1  # Ignoring the cue gives 0.5 at best.


def test_it_learns_flappy_bird():
    envs = parenv.make_vec("parenv/FlappyBird-v0", 256)
    agent = C51(envs, seed=0, device="cpu")
    agent.learn(steps=1_500_000)  # At half of this, a third of the seeds have yet to pass a pipe reliably.
    assert evaluate(agent, parenv.make_vec("parenv/FlappyBird-v0", 50, max_pipes=20), 50).infos["score"].mean() > 3


def test_turn_based_players_learn_to_beat_a_random_one():
    config = quick(v_min=-1, v_max=1, hidden=(128,), n_step=1, epsilon_end=0.3, train_every=16, replay_size=20_000)
    agent = C51(parenv.SerialVecEnv([tictactoe] * 32), config, seed=0, device="cpu")
    agent.learn(steps=16_000)
    game, random, wins = tictactoe(), np.random.default_rng(0), 0
    for _ in range(200):
        game.reset()
        while not game.terminations["player_1"]:
            seen = game.observe(game.agent_selection)
            ours = agent.act({key: part[None] for key, part in seen.items()})[0]
            game.step(
                ours if game.agent_selection == "player_1" else random.choice(np.flatnonzero(seen["action_mask"]))
            )
        wins += game.rewards["player_1"] == 1
    assert wins > 160  # A random first player wins 117.


@pytest.mark.parametrize("make", [speaker_listener, Village])
def test_groups_and_agents_who_come_and_go_are_learned_from(make, tmp_path):
    envs = parenv.SerialVecEnv([make] * 4, **({"max_agents": 8} if make is Village else {}))
    agent = C51(envs, quick(v_min=-40, v_max=20, gamma=0.5, train_every=8), seed=0)
    losses = [progress.losses for progress in agent.train(steps=2000) if progress.losses]
    for name in envs.groups:
        key = f"{name}/cross_entropy" if len(envs.groups) > 1 else "cross_entropy"
        own = [each[key] for each in losses if key in each]
        assert own[-1] < own[0] - 0.5
    agent.policy.save(tmp_path)
    observations, info = envs.reset(seed=0)
    np.testing.assert_equal(*(each.act(observations, info.get("action_mask")) for each in (agent, load(tmp_path))))


@pytest.mark.filterwarnings("ignore:restart")
def test_a_transition_that_a_restart_truncated_is_not_stored():
    with FORKED([Counter] * 4, on_error="restart") as envs:
        agent = C51(envs, quick(learning_starts=10**6), seed=0)
        for progress in agent.train(steps=400):
            if not envs.restarts and progress.steps > 100:
                os.kill(envs.worker_pids[0], signal.SIGKILL)
        assert envs.restarts == 1
    batch = agent.learners["agent"].replay.sample(5000, 1, 1.0)
    assert (batch.next_obs[0] - batch.obs[0]).unique(dim=0).tolist() == [[1, 0]]
    assert batch.reward.unique().tolist() == [1]


def test_the_schedule_the_update_rate_and_the_greedy_evaluations_are_as_set():
    envs, eval_envs = (parenv.SerialVecEnv([partial(Counter, length=length)] * 4) for length in (1000, 7))
    config = quick(epsilon_start=0.1, epsilon_steps=900, train_every=20, eval_every=500, v_max=100)
    agent, epsilons, evaluations = C51(envs, config, seed=0, eval_envs=eval_envs), {}, []
    for progress in agent.train(steps=1200):
        epsilons[progress.steps] = agent.epsilon
        if not evaluations or progress.evaluation is not evaluations[-1][1]:
            evaluations.append((progress.steps, progress.evaluation))
    for steps, epsilon in epsilons.items():
        assert epsilon == pytest.approx(max(0.1 - 1e-4 * steps, 0.01), abs=0.007)
    assert [(steps, result and result.mean) for steps, result in evaluations[1:]] == [(496, 7), (996, 7)]
    *_, last_but_one, _ = epsilons  # The updates that the last steps make due would go with the next ones.
    assert agent.state_dict()["learners"]["agent"]["updates"] == (4 + last_but_one - 100) // 20
    assert "evaluation 7.00" in str(progress)


def test_a_seed_repeats_and_a_state_carries_over():
    agents = [C51(parenv.make_vec("CartPole-v1", 4, "serial"), quick(v_max=100), seed=seed) for seed in (0, 0, 1)]
    for agent in agents:
        agent.learn(steps=500)
    first, same, other = (agent.state_dict() for agent in agents)
    torch.testing.assert_close(first["policy"], same["policy"], rtol=0, atol=0)
    assert not torch.equal(first["policy"]["models.0.output.weight"], other["policy"]["models.0.output.weight"])
    agents[2].load_state_dict(first)
    restored = agents[2].state_dict()
    for part in ("policy", "learners"):
        torch.testing.assert_close(restored[part], first[part], rtol=0, atol=0)
    assert restored["random"] == first["random"]


@pytest.mark.parametrize(("reward", "hint"), [(1.0, "raise v_max"), (-1.0, "lower v_min"), (0.01, None)])
def test_it_warns_once_when_the_support_is_too_small(reward, hint, recwarn):
    envs = parenv.SerialVecEnv([partial(Counter, returning(1, reward))] * 8)
    C51(envs, quick(v_min=-2, v_max=2, train_every=4, batch_size=16), seed=0).learn(steps=1500)
    assert [hint in str(w.message) for w in recwarn if "beyond the support" in str(w.message)] == [True] * bool(hint)


@pytest.mark.parametrize(
    ("env", "changes", "error", "message"),
    [
        ("Pendulum-v1", {}, ValueError, "C51 needs discrete actions.*use PPO"),
        (
            "CartPole-v1",
            {"replay_size": 10**12},
            MemoryError,
            r"1,000,000,000,000 needs [\d,.]+ GiB.*lower replay_size",
        ),
        ("CartPole-v1", {"replay_size": 3}, ValueError, "make it at least 8"),
        ("FrozenLake-v1", {"stacked_frames": True}, ValueError, "stacked_frames needs one Box"),
        ("CartPole-v1", {"v_min": 200}, ValueError, "up to a larger v_max"),
        ("CartPole-v1", {"anneal": "no"}, ValueError, "anneal must be"),
        ("CartPole-v1", {"learning_starts": np.inf}, ValueError, "learning_starts must be"),
        ("CartPole-v1", {"atoms": 1}, ValueError, "at least 2"),
        ("CartPole-v1", {"train_every": 0}, ValueError, "train_every must be a positive"),
        ("CartPole-v1", {"nstep": 2}, TypeError, "C51 has no setting 'nstep'; did you mean 'n_step'"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(env, changes, error, message):
    with pytest.raises(error, match=message):
        C51(parenv.make_vec(env, 2, "serial"), C51Config.tuned(env, **changes))


def test_other_mistakes_come_with_a_hint():
    envs = parenv.make_vec("CartPole-v1", 2, "serial")
    with pytest.raises(TypeError, match="as a C51Config"):
        C51(envs, PPOConfig())
    with pytest.raises(ValueError, match="a second vector env"):
        C51(envs, eval_envs=envs)
    with pytest.raises(TypeError, match="only C51 predicts"):
        PPO(envs).policy.return_distributions(np.zeros((1, 4)))
    with pytest.raises(FloatingPointError, match="a reward that is NaN"):
        C51(parenv.SerialVecEnv([partial(Counter, returning(1, np.nan))])).learn(steps=10)


def test_an_evaluation_ends_though_the_greedy_episodes_never_would():
    envs, eval_envs = (parenv.make_vec("CliffWalking-v1", 2, "serial") for _ in "12")
    config = C51Config(eval_every=50, eval_episodes=2, eval_max_steps=9)  # The goal is 13 steps away.
    assert C51(envs, config, seed=0, eval_envs=eval_envs).learn(steps=60).evaluation.lengths.tolist() == [9, 9]


def test_every_report_after_the_first_update_has_losses():
    reports = C51(parenv.make_vec("CartPole-v1", 1, "serial"), quick(train_every=100), seed=0).train(steps=400)
    assert {"clipped" in progress.losses for progress in reports if progress.steps > 250} == {True}


def test_envs_from_factories_get_their_tuned_settings():
    assert C51(parenv.SerialVecEnv([lambda: gymnasium.make("Acrobot-v1")])).config.v_min == -100


def test_flattened_frames_are_not_taken_for_a_stack():
    envs = gymnasium.wrappers.vector.FlattenObservation(parenv.make_vec("parenv/FlappyBird-v0", 2, obs_type="pixels"))
    (learner,) = C51(envs, quick(replay_size=100)).learners.values()
    assert learner.replay._depth == 1


def test_a_state_with_another_support_is_refused():
    envs = parenv.make_vec("CartPole-v1", 1, "serial")
    with pytest.raises(ValueError, match=r"support is \(0.0, 100.0\).*give it that v_min"):
        C51(envs, C51Config()).load_state_dict(C51(envs).state_dict())


def test_its_settings_for_acrobot_find_the_goal_early_in_a_long_budget():
    agent = C51(parenv.make_vec("Acrobot-v1", 32, "serial"), seed=0, device="cpu")
    early = next(progress for progress in agent.train(steps=500_000) if progress.steps > 30_000)
    assert early.mean_return > -450  # Random play scores -499.
