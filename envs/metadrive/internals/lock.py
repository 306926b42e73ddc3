"""MetaDrive's one engine for each process: taking it, and giving it back as it was."""

import gc
import os
from collections.abc import Callable
from contextlib import ExitStack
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


class Claim:
    """Holds the process's engine for one of MetaDrive's envs, from now until `close`."""

    _taken: ClassVar[bool] = False

    def __init__(self, env: Any, unseen_wheels: bool) -> None:
        self.env, self._pid = env, os.getpid()
        self._undo = undo = ExitStack()
        undo.enter_context(mock.patch.object(Claim, "_taken", True))
        # It would download 3-D assets that a headless run never opens, and with several workers hang if that failed.
        undo.enter_context(mock.patch.object(BaseEngine, "try_pull_asset", staticmethod(lambda: None)))
        # Panda would swallow Ctrl-C during each step, and run only on the main thread.
        undo.enter_context(mock.patch.object(direct.task.Task, "signal", None))
        for block in (Roundabout, InterSection, TInterSection):  # a fixed map changes these for all later maps
            undo.enter_context(mock.patch.object(block, "EXIT_PART_LENGTH", block.EXIT_PART_LENGTH))
        if unseen_wheels:
            undo.enter_context(leave_out_wheel_nodes())
        undo.callback(env.close)

    @staticmethod
    def check_free() -> None:
        if Claim._taken:
            gc.collect()  # the holder may have been dropped
        if Claim._taken or engine_initialized():
            raise OnePerProcessError(
                "MetaDrive has one engine for each process, and another env holds this one's; close that env first, "
                "or give each a process of its own with SubprocVecEnv or make_vec's default backend"
            )

    def before_closing(self, tidy: Callable[[], None]) -> None:
        self._undo.callback(tidy)

    def close(self) -> None:
        if os.getpid() == self._pid:
            self._undo.close()
