"""Each agent's episode in the batch is what it would be in the env alone, and the rows keep their contract."""

import sys
import zlib
from collections import defaultdict
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate
from mpe2 import simple_adversary_v3, simple_speaker_listener_v4, simple_spread_v4
from pettingzoo import AECEnv
from pettingzoo.butterfly.knights_archers_zombies import knights_archers_zombies
from pettingzoo.classic.connect_four import connect_four
from pettingzoo.classic.rlcard_envs import leduc_holdem
from pettingzoo.classic.tictactoe import tictactoe

from benchmarks.crowds import CROWDS
from parenv import SerialVecEnv, WorkerError
from tests.helpers import BACKENDS, FORKED, every_backend, on
from tests.toys import Counter, Village

ENVS = {
    "spread": (partial(simple_spread_v4.parallel_env, max_cycles=6), None, 16),
    "adversary": (partial(simple_adversary_v3.parallel_env, max_cycles=6), None, 16),
    "speaker_listener": (partial(simple_speaker_listener_v4.parallel_env, max_cycles=6), None, 16),
    "spread_in_turns": (partial(simple_spread_v4.env, max_cycles=3), None, 24),
    "zombies": (partial(knights_archers_zombies.parallel_env, max_cycles=20, spawn_delay=2), None, 45),
    "connect_four": (connect_four.env, None, 60),
    "tictactoe": (tictactoe.env, None, 30),
    "leduc": (leduc_holdem.env, None, 30),
    "names_return": (partial(Village, "abcd"), None, 60),
    "names_grow": (Village, 8, 60),
}


def flat(observation):
    parts = [observation[key] for key in sorted(observation)] if isinstance(observation, dict) else [observation]
    return tuple(np.concatenate([np.ravel(part).astype(np.float32) for part in parts]).tolist())


def choose(space, observation, mask):
    """A legal action that depends only on what the agent sees."""
    legal = np.flatnonzero(mask)
    return legal[zlib.crc32(repr(flat(observation)).encode()) % len(legal)]


def mask_of(space, observation, info):
    holder = observation if isinstance(observation, dict) and "action_mask" in observation else info
    return tuple(np.asarray(holder.get("action_mask", np.ones(space.n)), bool).tolist())


def alone(env, seed, episodes):
    """By agent: (observation, reward, terminated, truncated, mask) at each of its turns and ends."""
    turns, living = defaultdict(list), set()

    def note(agent, observation, reward, terminated, truncated, info):
        over, space = terminated or truncated, env.action_space(agent)
        mask = (True,) * space.n if over else mask_of(space, observation, info)
        turns[agent].append((flat(observation), float(reward) * (agent in living), terminated, truncated, mask))
        (living.discard if over else living.add)(agent)
        return None if over else choose(space, observation, mask)

    for episode in range(episodes):
        result = env.reset(seed=None if episode else seed)
        if isinstance(env, AECEnv):
            living.update(env.agents)
            for agent in env.agent_iter():
                env.step(note(agent, *env.last()))
            continue
        actions = {agent: note(agent, result[0][agent], 0, False, False, result[1][agent]) for agent in env.agents}
        while env.agents:
            result = env.step({agent: actions[agent] for agent in env.agents})
            actions = {agent: note(agent, *(part[agent] for part in result)) for agent in result[0]}
    return turns


class RowTracker:
    """Follows each row, checking the contract, and keeps what `alone` would."""

    def __init__(self, envs):
        self.envs = envs
        self.num_slots = envs.num_envs // envs.num_worlds
        self.turns = [defaultdict(list) for _ in range(envs.num_worlds)]
        self.episodes = np.zeros(envs.num_worlds, int)
        self.last = {}

    def see(self, rows, observations, rewards, terminated, truncated, info):
        """Returns the actions for `rows`."""
        envs, ids, actions = self.envs, self.envs.agent_ids, {}
        several = len(envs.groups) > 1
        assert info["active"].tolist() == envs.active[rows].tolist()
        for name, group in envs.groups.items():
            places = np.flatnonzero(np.isin(rows, group.rows))
            batch = iterate(
                batch_space(group.observation_space, len(places)), observations[name] if several else observations
            )
            masks, actions[name] = info["action_mask"][name] if several else info["action_mask"], []
            for place, observation, mask in zip(places, batch, masks, strict=True):
                row, active = rows[place], info["active"][place]
                turn = (flat(observation), rewards[place], terminated[place], truncated[place], tuple(mask.tolist()))
                self._check(row, ids[row], active, turn)
                actions[name].append(choose(group.action_space, observation, mask) if active else 99)
        worlds = rows[:: self.num_slots] // self.num_slots
        self.episodes[worlds] += ~info["active"].reshape(len(worlds), -1).any(axis=1)
        return actions if several else actions[name]

    def _check(self, row, agent, active, turn):
        observation, reward, terminated, truncated, mask = turn
        over, holder = terminated or truncated, self.last.get(row)
        assert active or all(mask)
        assert not (active and over)
        if holder is None:
            assert reward == 0
        else:
            assert agent == holder[0]
        if agent is None:
            assert not any([*observation, active, over])
        elif active or over:
            self.turns[row // self.num_slots][agent].append(turn)
        elif holder is not None:
            assert (observation, reward) == (holder[1], 0)
        self.last[row] = None if over or agent is None else (agent, observation)

    def compare(self, factory):
        assert self.episodes.min() >= 2
        for world, turns in enumerate(self.turns):
            expected = alone(factory(), 5 + world, self.episodes[world] + 1)
            finished = alone(factory(), 5 + world, self.episodes[world])
            assert turns.keys() >= finished.keys()
            for agent, actual in turns.items():
                assert len(actual) >= len(finished[agent])
                assert actual == expected[agent][: len(actual)]


def start(envs):
    observer, (observations, info) = RowTracker(envs), envs.reset(seed=5)
    nothing = np.zeros(envs.num_envs, bool)
    return observer, observer.see(np.arange(envs.num_envs), observations, nothing * 0.0, nothing, nothing, info)


@on({**BACKENDS, "subproc": FORKED})
@pytest.mark.parametrize("name", ENVS)
def test_each_agents_trajectory_is_the_envs_own(backend, name):
    factory, max_agents, steps = ENVS[name]
    with backend([factory] * 3, max_agents=max_agents) as envs:
        observer, actions = start(envs)
        for _ in range(steps):
            actions = observer.see(np.arange(envs.num_envs), *envs.step(actions))
    observer.compare(factory)


@on({name: BACKENDS[name] for name in ("subproc", "ray")})
@pytest.mark.parametrize("name", ["adversary", "connect_four", "names_grow"])
def test_first_ready_gives_the_same_trajectories(backend, name):
    factory, max_agents, _ = ENVS[name]
    with backend([factory] * 4, max_agents=max_agents, num_workers=3) as envs:
        observer, actions = start(envs)
        envs.send(actions)
        while observer.episodes.min() < 2:
            result = envs.recv()
            envs.send(observer.see(result[4]["rows"], *result), result[4]["rows"])
    observer.compare(factory)


def test_the_loser_of_a_turn_based_game_gets_the_final_reward():
    with SerialVecEnv([tictactoe.env]) as envs:
        envs.reset()
        for move, cell in enumerate([0, 3, 1, 4, 2]):
            assert envs.active.tolist() == [move % 2 == 0, move % 2 == 1]
            _, rewards, terminated, _, _ = envs.step([cell, cell])
        assert (rewards.tolist(), terminated.tolist(), envs.active.any()) == ([1, -1], [True, True], False)


def test_groups_are_named_and_batched_without_padding():
    with SerialVecEnv([simple_adversary_v3.parallel_env] * 2) as envs:
        observations, _ = envs.reset(seed=0)
        assert {name: group.rows.tolist() for name, group in envs.groups.items()} == {
            "adversary": [0, 3],
            "agent": [1, 2, 4, 5],
        }
        assert {name: batch.shape for name, batch in observations.items()} == {"adversary": (2, 8), "agent": (4, 10)}
        assert observations in envs.observation_space
        assert envs.step(envs.action_space.sample())[1].shape == (6,)
        assert (envs.num_envs, envs.num_worlds, envs.agent_ids[:3]) == (6, 2, ["adversary_0", "agent_0", "agent_1"])
        with pytest.raises(ValueError, match=r"a batch for each of \['adversary', 'agent'\]"):
            envs.step(np.zeros(6, int))


@every_backend
def test_seeds_masks_state_and_calls_count_worlds(backend):
    reference = simple_spread_v4.parallel_env()
    reference.reset(seed=9)
    with backend([simple_spread_v4.parallel_env] * 2) as envs:
        before = envs.reset(seed=[1, 2])[0]
        after = envs.reset(seed=[None, 9], options={"reset_mask": np.array([False, True])})[0]
        np.testing.assert_array_equal(after[:3], before[:3])
        np.testing.assert_array_equal(envs.state()[1], reference.state())
        assert envs.state([1])[0] in envs.state_space
        envs.set_attr("max_cycles", [1, 5])
        assert envs.get_attr("possible_agents") == (reference.possible_agents,) * 2
        assert envs.step(np.zeros(6, int))[3].tolist() == [True] * 3 + [False] * 3


def test_other_infos_are_batched_by_row_and_a_gymnasium_envs_gain_no_key():
    with SerialVecEnv([partial(Village, "ab")] * 2) as envs:
        info = envs.reset(seed=0)[1]
        assert (info["name"].tolist(), info["_name"].tolist()) == (["a", None] * 2, [True, False] * 2)
    with SerialVecEnv([partial(Counter, length=1)]) as envs:
        assert (envs.reset()[1], envs.active[0]) == ({}, True)
        assert (envs.step([0])[4], envs.active[0]) == ({}, False)


class Scripted(Village):
    """Agents "a" and "b", whose first step gives what `script(observations)` says."""

    def __init__(self, script):
        super().__init__("ab")
        self.script = script

    def reset(self, seed=None, options=None):
        self.agents = ["a", "b"]
        return dict.fromkeys("ab", np.ones(3, np.float32)), {}

    def step(self, actions):
        self.agents, observations, terminations = self.script(dict.fromkeys("abc", np.full(3, 2, np.float32)))
        return observations, {}, terminations, {}, {}


@pytest.mark.parametrize(
    ("script", "terminated", "truncated", "active"),
    [
        (lambda seen: (["a"], {"a": seen["a"]}, {}), [0, 0], [0, 1], [1, 0]),
        (lambda seen: ([], seen, {"a": True}), [1, 0], [0, 1], [0, 0]),
        (lambda seen: (["a", "b"], seen, {"__all__": True}), [0, 0], [1, 1], [0, 0]),
    ],
    ids=["vanishes", "world ends", "__all__"],
)
def test_an_agent_that_leaves_without_a_flag_is_truncated(script, terminated, truncated, active):
    with SerialVecEnv([partial(Scripted, script)]) as envs:
        envs.reset()
        result = envs.step([0, 0])
        assert (result[2].tolist(), result[3].tolist(), envs.active.tolist()) == (terminated, truncated, active)
        assert result[0].all()


def test_an_agent_that_is_reported_dead_again_does_not_live_again():
    with SerialVecEnv([partial(Scripted, lambda seen: (["a"], seen, {"b": True}))]) as envs:
        envs.reset()
        assert [envs.step([0, 0])[2].tolist() for _ in range(3)] == [[False, True], [False, False], [False, False]]
        assert envs.agent_ids == ["a", None]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (lambda seen: (["a", "c"], seen, {"b": True}), "no row left for agent 'c'.*max_agents"),
        (lambda seen: (["a", "b"], {"a": seen["a"]}, {}), "no observation for agent 'b'"),
        (lambda seen: (["a", "b"], seen | {"b": np.ones(1)}, {}), r"agent 'b' an observation of shape \(1,\)"),
    ],
)
def test_an_envs_mistake_names_the_world_and_the_agent(script, message):
    with FORKED([partial(Village, "ab"), partial(Scripted, script)]) as envs:
        envs.reset()
        with pytest.raises(WorkerError, match=f"env 1 .*{message}"):
            envs.step([1] * 4)


def test_an_action_of_the_wrong_shape_names_the_world_and_the_agent():
    with SerialVecEnv([partial(simple_spread_v4.parallel_env, continuous_actions=True)] * 2) as envs:
        envs.reset()
        with pytest.raises(ValueError, match=r"agent 'agent_1' in env 1 .*Box\(5,\)"):
            envs.step([np.zeros(5)] * 4 + [np.zeros(4), np.zeros(5)])
        with pytest.raises(ValueError, match=r"shape \(6, 4\).*agent 'agent_0' in env 0"):
            envs.step(np.zeros((6, 4)))


def test_multi_discrete_masks_are_joined():
    class Masked(Village):
        ACTIONS = spaces.MultiDiscrete([2, 3])

        def _infos(self, agents):
            return {agent: {"action_mask": (np.array([1, 0]), np.array([0, 1, 1]))} for agent in agents}

    with SerialVecEnv([partial(Masked, "a")]) as envs:
        assert envs.reset()[1]["action_mask"].tolist() == [[True, False, False, True, True]]


@pytest.mark.parametrize(
    ("env_fns", "options", "message"),
    [
        ([Village], {}, "pass max_agents"),
        ([partial(Village, "ab")], {"autoreset_mode": "SameStep"}, "leave autoreset_mode out"),
        ([partial(Village, "ab"), partial(Village, "abc")], {}, "env 1 has the agents"),
        ([partial(Village, "ab"), Counter], {}, "env 1 has the agents of a Gymnasium env"),
    ],
)
def test_worlds_that_cannot_be_batched_are_refused(env_fns, options, message):
    with pytest.raises((ValueError, WorkerError), match=message):
        SerialVecEnv(env_fns, **options)


@pytest.mark.parametrize("ignored", [np.nan, None, [1, 2]])
def test_an_inactive_rows_action_may_be_anything(ignored):
    with SerialVecEnv([tictactoe.env]) as envs:
        envs.reset()
        assert not envs.step([4, ignored])[4]["action_mask"][1, 4]
        with pytest.raises(ValueError, match="action"):
            envs.step([0, ignored])


def test_an_attribute_is_read_where_it_was_written_through_any_wrappers():
    with SerialVecEnv([simple_spread_v4.parallel_env, simple_spread_v4.parallel_env]) as envs:
        envs.set_attr("max_cycles", [3, 4])
        envs.set_attr("_level", 7)
        assert (envs.get_attr("max_cycles"), envs.get_attr("_level")) == ((3, 4), (7, 7))
        assert [env.unwrapped.max_cycles for env in envs.envs] == [3, 4]
        with pytest.raises(AttributeError, match="absent"):
            envs.get_attr("absent")


def test_the_nested_mask_of_a_multi_discrete_grid_is_joined_end_to_end():
    class Grid(Village):
        ACTIONS = spaces.MultiDiscrete([[2, 2], [1, 3]])

        def _infos(self, agents):
            mask = tuple(tuple(np.eye(n, dtype=np.int8)[-1] for n in row) for row in self.ACTIONS.nvec)
            return {agent: {"action_mask": mask} for agent in agents}

    with SerialVecEnv([partial(Grid, "a")]) as envs:
        assert envs.reset()[1]["action_mask"][0].tolist() == [0, 1, 0, 1, 1, 0, 0, 1]


@pytest.mark.parametrize("kind", ["turns", "deaths", "births"])
def test_the_work_of_a_step_grows_no_faster_than_the_agents(kind):
    def operations(count):
        """Count the lines that run, and the comparisons of agents' names."""
        total = 0

        def trace(*_):
            nonlocal total
            total += 1
            return trace

        with SerialVecEnv([partial(CROWDS[kind], count, Name)], max_agents=2 * count) as envs:
            envs.reset()
            earlier = sys.gettrace()
            sys.settrace(trace)
            envs.step(np.zeros(envs.num_envs, int))
            sys.settrace(earlier)
        return total

    class Name(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            return str.__eq__(self, other)

    assert operations(500) < 11 * operations(50)


@pytest.mark.parametrize(
    ("options", "names", "message"),
    [({"max_agents": 10**9}, "ab", "max_agents asks for 1,000,000,000"), ({}, range(10**12), "possible_agents asks")],
)
def test_an_absurd_number_of_agents_is_refused_before_their_rows_are_made(options, names, message):
    class Endless(Village):
        possible_agents = names

    with pytest.raises(ValueError, match=message):
        SerialVecEnv([Endless], **options)


class Relay(gymnasium.Env):
    """An RLlib-style env. Agents a and b take turns, both are paid on every step, and "__all__" ends the fourth."""

    possible_agents = ("a", "b")
    observation_spaces = dict.fromkeys("ab", spaces.Discrete(9))
    action_spaces = dict.fromkeys("ab", spaces.Discrete(2))

    def get_observation_space(self, agent):
        return self.observation_spaces[agent]

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return {"a": 0}, {}

    def step(self, actions):
        assert list(actions) == ["ab"[self.time % 2]]
        self.time += 1
        rewards = {"a": 1.0, "b": 10.0}
        return {"ab"[self.time % 2]: self.time}, rewards, {"__all__": self.time == 4}, {"__all__": False}, {}


@on({"serial": SerialVecEnv, "subproc": FORKED})
def test_rllib_style_agents_act_when_they_observe_and_gather_their_rewards_in_between(backend):
    with backend([Relay]) as envs:
        assert envs.reset()[1]["active"].tolist() == [True, False]
        steps = [envs.step([0, 0]) for _ in range(5)]
        assert envs.get_attr("time") == (0,)
    assert [step[1].tolist() for step in steps] == [[0, 0], [2, 0], [0, 20], [2, 10], [0, 0]]
    assert [step[4]["active"].tolist() for step in steps] == [[0, 1], [1, 0], [0, 1], [0, 0], [1, 0]]
    assert [step[2].tolist() for step in steps] == [[0, 0]] * 3 + [[1, 1], [0, 0]]


def test_a_plain_env_with_dictionaries_by_agent_is_told_how_to_say_so():
    class Plain(gymnasium.Env):
        observation_space, action_space, _agent_ids = spaces.Discrete(9), spaces.Discrete(2), frozenset("ab")
        reset, step = Relay.reset, Relay.step

    with SerialVecEnv([Plain]) as envs, pytest.raises(WorkerError, match=r'metadata\["multi_agent"\] = True'):
        envs.reset()
    Plain.metadata = {"multi_agent": True}
    with SerialVecEnv([Plain]) as envs:
        envs.reset(), envs.step([0, 0])
        assert envs.agent_ids == ["a", "b"]
