"""Flappy Bird, registered as "parenv/FlappyBird-v0"."""

from parenv.envs.flappy.rules import first_pipe_distance

__all__ = ["first_pipe_distance"]
