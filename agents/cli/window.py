"""A window that shows frames and reads keys."""

import os
import sys
from typing import Self

import numpy as np

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame


def has_display() -> bool:
    """Tell whether there is a display to open a window on."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


class Window:
    """`Window` is a pygame window, which closes at the end of a `with` block."""

    def __init__(self, title: str) -> None:
        try:
            pygame.display.init()
        except pygame.error as error:
            raise OSError(f"cannot open a window ({error}); run this where there is a display") from None
        pygame.display.set_caption(title)
        self.closed = False
        """True once the user has closed the window or pressed Escape."""
        self._clock = pygame.time.Clock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pygame.display.quit()

    def show(self, frame: np.ndarray) -> None:
        """Draw a frame [height, width, channels]."""
        surface = pygame.surfarray.make_surface(frame[..., :3].swapaxes(0, 1))
        screen = pygame.display.get_surface() or pygame.display.set_mode(surface.get_size())
        screen.blit(surface, (0, 0))
        pygame.display.flip()

    def keys(self, per_second: float) -> list[str]:
        """Wait until the next frame is due, and return the names of the keys that were pressed since the last."""
        self._clock.tick(per_second)
        events = pygame.event.get()
        pressed = [pygame.key.name(event.key) for event in events if event.type == pygame.KEYDOWN]
        self.closed |= "escape" in pressed or any(event.type == pygame.QUIT for event in events)
        if any(event.type == pygame.WINDOWEXPOSED for event in events):
            pygame.display.flip()
        return pressed
