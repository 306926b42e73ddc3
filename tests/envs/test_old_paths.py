"""Paths that are not public, but that stored specs and the first release's examples name."""

import importlib
import pkgutil
import sys

import pytest

from parenv.envs import drive, metadrive


def test_the_old_path_to_the_endings_warns_and_gives_the_public_names(monkeypatch):
    monkeypatch.delitem(sys.modules, "parenv.envs.driving.endings", raising=False)
    with pytest.warns(DeprecationWarning, match="import its names from parenv.envs.drive"):
        endings = importlib.import_module("parenv.envs.driving.endings")
    assert endings.ending_rates is drive.ending_rates is metadrive.ending_rates
    assert endings.CRASHES is drive.CRASHES is metadrive.CRASHES


@pytest.mark.parametrize(
    "name",
    [
        "game2048.env:Game2048Env",
        "game2048.env:make_vector_env",
        "game2048.env:line_moves",
        "flappy.env:FlappyBirdEnv",
        "flappy.env:make_vector_env",
        "games.batch:GameEnv",
        "games.batch:make_vector_env",
        "games.rules:Rules",
        "drive.making:refuse_single_env",
        "drive.making:make_vector_env",
        "metadrive:single_env",
        "metadrive:parallel_env",
    ],
)
def test_an_entry_point_of_the_first_release_resolves(name):
    assert callable(pkgutil.resolve_name(f"parenv.envs.{name}"))
