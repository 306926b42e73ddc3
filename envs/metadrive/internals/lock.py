"""Takes MetaDrive's one engine for each process, and releases it with MetaDrive's globals as they were."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar
from unittest import mock

import direct.task.Task
from metadrive.component.pgblock.intersection import InterSection
from metadrive.component.pgblock.roundabout import Roundabout
from metadrive.component.pgblock.t_intersection import TInterSection
from metadrive.engine.base_engine import BaseEngine
from metadrive.engine.engine_utils import engine_initialized

from parenv.envs.metadrive.internals.shortcuts import leave_out_wheel_nodes
from parenv.errors import OnePerProcessError


class EngineLock:
    """Holds the process's engine for one of MetaDrive's envs, from now until `close`."""

    _holder: ClassVar[int | None] = None
    """The id of the env that holds the engine."""

    def __init__(self, env: Any, headless_wheels: bool) -> None:
        self.env = env
        self._pid = os.getpid()
        self._exit_stack = stack = ExitStack()
        stack.enter_context(mock.patch.object(EngineLock, "_holder", id(env)))
        # It would download 3-D assets that a headless run never opens, and with several workers hang if that failed.
        stack.enter_context(mock.patch.object(BaseEngine, "try_pull_asset", staticmethod(lambda: None)))
        # Panda would swallow Ctrl-C during each step, and run only on the main thread.
        stack.enter_context(mock.patch.object(direct.task.Task, "signal", None))
        for block in (Roundabout, InterSection, TInterSection):  # a fixed map changes these for all later maps
            stack.enter_context(mock.patch.object(block, "EXIT_PART_LENGTH", block.EXIT_PART_LENGTH))
        if headless_wheels:
            stack.enter_context(leave_out_wheel_nodes())
        stack.callback(env.close)

    @staticmethod
    def holds(env: Any) -> bool:
        """Return whether a lock has been taken for this one of MetaDrive's envs."""
        return EngineLock._holder == id(env)

    @staticmethod
    def check_free() -> None:
        """Raise `OnePerProcessError` if another env holds the engine."""
        if EngineLock._holder:
            gc.collect()  # the holder may have been dropped
        if EngineLock._holder or engine_initialized():
            raise OnePerProcessError(
                "MetaDrive has one engine for each process, and another env holds this one's; close that env first, "
                "or give each a process of its own with SubprocVecEnv or make_vec's default backend"
            )

    def before_closing(self, cleanup: Callable[[], None]) -> None:
        """Register a function that `close` calls before it closes MetaDrive's env."""
        self._exit_stack.callback(cleanup)

    @contextmanager
    def closing_on_error(self) -> Iterator[None]:
        """Release the engine if the block raises, since there would be no env left to close."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Close MetaDrive's env and release the engine. In a forked child, this does nothing."""
        if os.getpid() == self._pid:
            self._exit_stack.close()
