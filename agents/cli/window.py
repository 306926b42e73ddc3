"""A window that shows pictures and reads keys."""

import os
import sys
from typing import Self

import numpy as np

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame


def has_display() -> bool:
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


class Window:
    def __init__(self, title: str) -> None:
        try:
            pygame.display.init()
        except pygame.error as error:
            raise OSError(f"cannot open a window ({error}); run this where there is a display") from None
        pygame.display.set_caption(title)
        self.closed = False
        """The person has closed it, or pressed Escape."""
        self._clock = pygame.time.Clock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pygame.display.quit()

    def show(self, picture: np.ndarray) -> None:
        surface = pygame.surfarray.make_surface(picture[..., :3].swapaxes(0, 1))
        screen = pygame.display.get_surface() or pygame.display.set_mode(surface.get_size())
        screen.blit(surface, (0, 0))
        pygame.display.flip()

    def keys(self, per_second: float) -> list[str]:
        """Wait out the frame, and give the names of the keys that were pressed in it."""
        self._clock.tick(per_second)
        events = pygame.event.get()
        pressed = [pygame.key.name(event.key) for event in events if event.type == pygame.KEYDOWN]
        self.closed |= "escape" in pressed or any(event.type == pygame.QUIT for event in events)
        if any(event.type == pygame.WINDOWEXPOSED for event in events):
            pygame.display.flip()
        return pressed
