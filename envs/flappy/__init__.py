"""Flappy Bird, registered as "parenv/FlappyBird-v0"."""
