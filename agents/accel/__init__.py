"""Faster substitutes for parts of the reference algorithms. `chooser.py` decides which of them run."""
