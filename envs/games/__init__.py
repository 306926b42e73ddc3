"""Write a game's rules for one world, in Python, and get a compiled batch of any number."""

from parenv.envs.games.register import register_game
from parenv.envs.games.rng import random_below, random_float
from parenv.envs.games.rules import rule

__all__ = ["random_below", "random_float", "register_game", "rule"]
