"""Games in which each agent is shown a cue at its first turn, and is asked for it at its last.

An observation is the cue (one-hot, at first only), whether it is asked for now, the number of turns that the agent has
had, and a random number that stays the same for the agent's whole episode. The last two are for the tests to read.
"""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

CUES = 3
PASS = CUES
ASKED, TURN, TAG = CUES, CUES + 1, CUES + 2
OBSERVATIONS = spaces.Box(0, 10, (CUES + 3,))
ACTIONS = spaces.Discrete(CUES + 1)


class Guest:
    """This is one agent's episode. Without memory, it answers correctly half of the time at best."""

    def __init__(self, random):
        self.cue = int(random.integers(CUES))
        self.ruled_out = (self.cue + random.integers(1, CUES)) % CUES
        self.last_turn = int(random.integers(2, 5))
        self.tag = random.random()
        self.turn = 0

    def observe(self):
        obs = np.zeros(CUES + 3, np.float32)
        obs[[self.cue, ASKED, TURN, TAG]] = self.turn == 0, self.turn == self.last_turn, self.turn, self.tag
        return obs

    def info(self):
        actions = np.arange(CUES + 1)
        is_asked = self.turn == self.last_turn
        return {"action_mask": (actions < CUES) & (actions != self.ruled_out) if is_asked else actions == PASS}

    def act(self, action):
        assert self.info()["action_mask"][action]
        self.turn += 1
        return float(action == self.cue)

    @property
    def has_answered(self):
        return self.turn > self.last_turn


class Alone(gymnasium.Env):
    """One guest plays."""

    observation_space, action_space = OBSERVATIONS, ACTIONS

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.guest = Guest(self.np_random)
        return self.guest.observe(), self.guest.info()

    def step(self, action):
        reward = self.guest.act(action)
        return self.guest.observe(), reward, self.guest.has_answered, False, self.guest.info()


class _Party:
    metadata = {"name": "memory_v0"}  # noqa: RUF012
    render_mode = None
    random = np.random.default_rng(0)

    def observation_space(self, agent):
        return OBSERVATIONS

    def action_space(self, agent):
        return ACTIONS


class TakingTurns(_Party, AECEnv):
    """Three guests move in a random order, so each waits for a varying time. The game ends when all have answered."""

    possible_agents = ("red_0", "red_1", "blue_0")

    def reset(self, seed=None, options=None):
        self.random = self.random if seed is None else np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.guests = {agent: Guest(self.random) for agent in self.agents}
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0.0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self._choose_next()

    def observe(self, agent):
        return self.guests[agent].observe()

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            self._was_dead_step(action)
            return
        self._cumulative_rewards[agent] = 0.0
        self._clear_rewards()
        self.rewards[agent] = self.guests[agent].act(action)
        self._accumulate_rewards()
        self._choose_next()

    def _choose_next(self):
        self.infos = {agent: guest.info() for agent, guest in self.guests.items()}
        if playing := [agent for agent, guest in self.guests.items() if not guest.has_answered]:
            self.agent_selection = playing[self.random.integers(len(playing))]
        else:
            self.terminations = {agent: agent != "blue_0" for agent in self.agents}
            self.truncations = {agent: agent == "blue_0" for agent in self.agents}


class ComingAndGoing(_Party, ParallelEnv):
    """Guests arrive at random and leave when they have answered, so their rows pass to new ones."""

    metadata = {"name": "memory_v0", "max_agents": 7}  # noqa: RUF012
    ARRIVALS = 12

    def reset(self, seed=None, options=None):
        self.random = self.random if seed is None else np.random.default_rng(seed)
        self.guests = {"guest_0": Guest(self.random)}
        self.agents, self.arrived = list(self.guests), 1
        return {"guest_0": self.guests["guest_0"].observe()}, {"guest_0": self.guests["guest_0"].info()}

    def step(self, actions):
        rewards = {agent: self.guests[agent].act(actions[agent]) for agent in self.agents}
        guests = {agent: self.guests[agent] for agent in self.agents}
        is_empty = all(guest.has_answered for guest in guests.values())
        if self.arrived < self.ARRIVALS and (is_empty or self.random.random() < 0.7):
            guests[f"guest_{self.arrived}"] = Guest(self.random)
            self.arrived += 1
        self.guests, self.agents = guests, [agent for agent, guest in guests.items() if not guest.has_answered]
        return (
            {agent: guest.observe() for agent, guest in guests.items()},
            dict.fromkeys(guests, 0.0) | rewards,
            {agent: guest.has_answered and guest.tag < 0.7 for agent, guest in guests.items()},
            {agent: guest.has_answered and guest.tag >= 0.7 for agent, guest in guests.items()},
            {agent: guest.info() for agent, guest in guests.items()},
        )
