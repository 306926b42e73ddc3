"""Runs workers in processes on this machine. `child.py` is the worker's side, and `transport.py` is the parent's."""
