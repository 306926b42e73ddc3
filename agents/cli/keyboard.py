"""Playing a game at the keyboard."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from parenv.agents.cli.window import Window
from parenv.agents.evaluation import PlayStep
from parenv.agents.io.video import picture
from parenv.vector import VecEnv

POLLS_PER_SECOND = 60
PAUSE_POLLS = 30
"""After a game, keys are ignored for this many polls, so that a late one does not start the next game."""


class KeyboardPlayer:
    """This lets a person play a game whose metadata has "keys", and "idle_action" if it does not wait for a key."""

    def __init__(self, window: Window, envs: VecEnv) -> None:
        self._window = window
        self._envs = envs
        self._keys = envs.metadata["keys"]
        self._idle = envs.metadata.get("idle_action")
        self._typed: deque[int] = deque()

    def games(self, seed: int | None) -> Iterator[PlayStep]:
        """Yield time steps until the person leaves, which truncates the current episode."""
        envs = self._envs
        true = np.ones(1, bool)
        observations, info = envs.reset(seed=seed)
        rewards, terminated, truncated = np.zeros(1), ~true, ~true
        starting = True
        while True:
            self._window.show(picture(envs))
            done = bool(terminated[0] or truncated[0])
            try:
                wait = starting or self._idle is None
                action = self._wait_after_game() if done else self._next_action(info, wait)
            except KeyboardInterrupt:
                action = None
            active = true & (action is not None and not done)
            actions = np.array([action or 0])
            yield PlayStep(observations, rewards, terminated, info, active, ~active, true, actions)
            if action is None:
                return
            observations, rewards, terminated, truncated, info = envs.step(actions)
            starting = done

    def _next_action(self, info: dict[str, Any], wait: bool) -> int | None:
        """Return the next legal action that is typed, or the idle one if not `wait`, or None if the person has left."""
        legal = info["action_mask"][0] if "action_mask" in info else None
        while not self._window.closed:
            while self._typed:
                action = self._typed.popleft()
                if legal is None or legal[action]:
                    return action
            self._listen(POLLS_PER_SECOND if wait else self._envs.metadata["render_fps"])
            if not (wait or self._typed or self._window.closed):
                return self._idle
        return None

    def _wait_after_game(self) -> int | None:
        """Leave the end of a game in view until a key is pressed."""
        for _ in range(PAUSE_POLLS):
            self._window.keys(POLLS_PER_SECOND)
        self._typed.clear()
        return self._next_action({}, wait=True)

    def _listen(self, per_second: float) -> None:
        self._typed += [self._keys[key] for key in self._window.keys(per_second) if key in self._keys]
