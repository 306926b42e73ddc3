"""PettingZoo envs that need pygame or mpe2. They are imported on use, so that the other tests run without those."""

import pytest


def tictactoe():
    pytest.importorskip("pygame")
    from pettingzoo.classic.tictactoe.tictactoe import raw_env

    return raw_env()


def speaker_listener(**options):
    pytest.importorskip("mpe2")
    from mpe2 import simple_speaker_listener_v4

    return simple_speaker_listener_v4.parallel_env(**options)
