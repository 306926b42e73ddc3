"""Turns the info dictionaries that envs return into the dictionary of arrays that a vector env returns."""
