"""Infos as arrays: from the dictionaries that envs return to the one that a vector env does."""
