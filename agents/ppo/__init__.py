"""Proximal policy optimisation. Start at `agent.py`, which shows a whole update."""
