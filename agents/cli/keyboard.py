"""A person plays a game whose metadata has "keys", and "idle_action" if it does not wait for them."""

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
"""After a game, keys are ignored for so long, lest a late one start the next."""


class Person:
    def __init__(self, window: Window, envs: VecEnv) -> None:
        self._window, self._envs = window, envs
        self._keys, self._idle = envs.metadata["keys"], envs.metadata.get("idle_action")
        self._typed: deque[int] = deque()

    def games(self, seed: int | None) -> Iterator[PlayStep]:
        """Until they leave, which truncates the game that they are in."""
        envs, yes = self._envs, np.ones(1, bool)
        observations, info = envs.reset(seed=seed)
        rewards, terminated, truncated, starting = np.zeros(1), ~yes, ~yes, True
        while True:
            self._window.show(picture(envs))
            over = bool(terminated[0] or truncated[0])
            try:
                action = self._rest() if over else self._move(info, wait=starting or self._idle is None)
            except KeyboardInterrupt:
                action = None
            going, actions = yes & (action is not None and not over), np.array([action or 0])
            yield PlayStep(observations, rewards, terminated, info, going, ~going, yes, actions)
            if action is None:
                return
            (observations, rewards, terminated, truncated, info), starting = envs.step(actions), over

    def _move(self, info: dict[str, Any], wait: bool) -> int | None:
        """None if they have left."""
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

    def _rest(self) -> int | None:
        """Leave the end of a game in view until a key is pressed."""
        for _ in range(PAUSE_POLLS):
            self._window.keys(POLLS_PER_SECOND)
        self._typed.clear()
        return self._move({}, wait=True)

    def _listen(self, per_second: float) -> None:
        self._typed += [self._keys[key] for key in self._window.keys(per_second) if key in self._keys]
